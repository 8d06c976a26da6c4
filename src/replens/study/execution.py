"""Doing what a study asks, from top to bottom. A model or an analysis that fails costs only itself."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from replens.analyses import Fit, Trial
from replens.analyses.findings import Failure
from replens.core.errors import ReplensError
from replens.core.progress import progress, say
from replens.core.results import Results, results_table
from replens.extraction import Need, Ranks, fill
from replens.study import pretraining
from replens.study.assembly import DatasetResults, assemble
from replens.study.estimate import Timer, Work, dataset_work
from replens.study.opening import OpenStudy, open_study
from replens.study.plan import Plan, make_plans, plan_study, refuse_seen_labels
from replens.study.search import Search
from replens.study.trials import make_trial


def execute(opened: OpenStudy) -> Results:
    """Check the study, pretrain what it asks for, and run every analysis on each dataset."""
    ranks = Ranks()
    opened, plans = plan_study(opened)
    if pretraining.pretrained_models(opened.study):
        pretraining.train(opened.study)
        opened = open_study(opened.study, opened.base)
        plans = make_plans(opened)
    outcomes = []
    for plan in plans:
        outcomes.append(_run_dataset(opened, plan, ranks))
    if not any(each.trial.checkpoints for each in outcomes):
        reasons = [f"{failure.what}: {failure.why}" for each in outcomes for failure in each.failures]
        raise ReplensError("\n  ".join(["Every model failed, so no results were written.", *reasons]))
    return Results(results_table([]), pd.DataFrame(), {}) if ranks.rank else assemble(opened, outcomes)


def pending_work(opened: OpenStudy) -> list[Work]:
    """A dry run: check the study, and time a little of each kind of work that is not in the cache."""
    opened, plans = plan_study(opened)
    timer, work = Timer(), []
    for spec, series in opened.models:
        if spec.objective:
            work.append(timer.pretraining(plans[0].trial, series[0], pretraining.remaining_images(opened.study, spec)))
    for plan in plans:
        work += Search(plan.trial, Ranks()).work(timer) if opened.study.search else dataset_work(plan, timer)
    return [each for each in work if each.passes or each.fits]


def _run_dataset(opened: OpenStudy, plan: Plan, ranks: Ranks) -> DatasetResults:
    # The first pass also finds the copies and the unreadable files that the split depends on.
    study, failures = opened.study, list[Failure]()
    clean = [] if study.search else plan.clean_needs()
    working = _extract(plan.trial, clean, ranks, failures, study.skip_unreadable, survey=True).checkpoints
    trial = replace(make_trial(opened, plan.spec, plan.trial.dataset, decoded=True), checkpoints=working)
    refuse_seen_labels(trial)

    findings = {}
    if study.search:
        trial, findings["search"] = Search(trial, ranks).run(opened, plan, study.search.minutes)
        failures += findings["search"].failures
        trial = _extract(trial, replace(plan, trial=trial).clean_needs(), ranks, failures)

    for step in plan.steps:
        try:
            if step.obstacle(trial):
                continue
            ready = _extract(trial, step.needs(trial), ranks, failures)
            if step.obstacle(ready):
                continue
            _fit_probes(step.fits(ready), ranks, f"{trial.dataset.name}: probes for {step.name}")
            if ranks.rank == 0:
                found = step.analysis.run(step.narrowed(ready))
                findings[step.name] = replace(found, title=step.title or found.title)
                failures += found.failures
        except OSError:
            raise
        except Exception as error:
            failures.append(Failure.of(f"The analysis {step.name!r}", error))
    return DatasetResults(trial, findings, failures)


def _extract(
    trial: Trial,
    needs: Sequence[Need],
    ranks: Ranks,
    failures: list[Failure],
    skip_unreadable: bool = False,
    survey: bool = False,
) -> Trial:
    """Fill the cache. Returns the trial without the models that failed, which are added to `failures`."""
    errors: dict[str, Exception] = {}
    for dataset in dict.fromkeys([trial.dataset, *(need.inputs.dataset for need in needs)]):
        rows = np.arange(len(dataset)) if survey and dataset is trial.dataset else None
        errors |= fill(trial.cache, dataset, needs, survey=rows, skip_unreadable=skip_unreadable, ranks=ranks).failed
    working = []
    for model in trial.checkpoints:
        if error := errors.get(model.card.fingerprint):
            name = model.name if model.epoch is None else f"{model.name} at {model.unit} {model.epoch}"
            failures.append(Failure.of(name, error))
            say(f"{name} failed on {trial.dataset.name}.")
        else:
            working.append(model)
    return replace(trial, checkpoints=working)


def _fit_probes(fits: list[Fit], ranks: Ranks, title: str) -> None:
    """Put the probes' outputs in the cache, where the analysis finds them. Ranks take them from one queue."""
    fits = [fit for fit in fits if fit.probe.built_in]
    if ranks.size == 1:  # ranks must all hold the same list, however far the others have come
        fits = [fit for fit in fits if not fit.is_remembered()]
    with progress(title, len(fits)) as advance:
        for fit in ranks.claim(fits):
            with suppress(Exception):  # the analysis meets it again, and reports it
                fit.outputs()
            advance(1)
