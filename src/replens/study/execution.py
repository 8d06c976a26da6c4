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
from replens.study.opening import OpenStudy, open_study
from replens.study.plan import Plan, announce, make_plans, refuse_seen_labels, with_analyses
from replens.study.search.final import finalists
from replens.study.trials import make_trial


def execute(opened: OpenStudy) -> tuple[OpenStudy, Results]:
    """The study as it was run, and its results."""
    ranks = Ranks()
    opened = replace(opened, study=with_analyses(opened.study))
    plans = make_plans(opened)
    announce(opened, plans)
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
    if ranks.rank:
        return opened, Results(results_table([]), pd.DataFrame(), {})
    return opened, assemble(opened, outcomes)


def _run_dataset(opened: OpenStudy, plan: Plan, ranks: Ranks) -> DatasetResults:
    # The first pass also finds the copies and the unreadable files that the split depends on.
    study, failures = opened.study, list[Failure]()
    clean = [] if study.search else plan.clean_needs()
    working = _extract(plan.trial, clean, ranks, failures, study.skip_unreadable, survey=True).checkpoints
    trial = replace(make_trial(opened, plan.spec, plan.trial.dataset, decoded=True), checkpoints=working)
    refuse_seen_labels(trial)

    findings = {}
    if study.search:
        trial, findings["search"] = finalists(opened, replace(plan, trial=trial), ranks, study.search.minutes)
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
