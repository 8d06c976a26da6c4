"""Checking a whole study before any work, and laying out what it will do."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from replens.analyses import Analysis, Fit, Trial
from replens.analyses.data_check import reading, seen_in_pretraining
from replens.core import registry
from replens.core.errors import InputError, UnreadableImageError, check_names, listing, within
from replens.core.progress import say
from replens.evaluation import ProbeSpec
from replens.extraction import Need
from replens.models import Model
from replens.study.opening import OpenStudy, final_names, say_how_loaded
from replens.study.spec import AnalysisSpec, DatasetSpec, SourceSpec, Study, Table
from replens.study.trials import make_trial


@dataclass(frozen=True)
class Step:
    """One analysis on one dataset."""

    name: str
    title: str | None
    analysis: Analysis
    models: list[str]

    def narrowed(self, trial: Trial) -> Trial:
        """The trial with only this step's models, in its order."""
        checkpoints = [model for model in trial.checkpoints if model.name in self.models]
        return replace(trial, checkpoints=sorted(checkpoints, key=lambda model: self.models.index(model.name)))

    def obstacle(self, trial: Trial) -> str | None:
        own = self.narrowed(trial)
        return self.analysis.obstacle(own) if own.checkpoints else "none of its models is in the study"

    def fits(self, trial: Trial) -> list[Fit]:
        return self.analysis.fits(self.narrowed(trial))

    def needs(self, trial: Trial) -> list[Need]:
        """All the features that it reads, those of its probes included."""
        probed = [need for fit in self.fits(trial) for need in fit.needs()]
        return probed + self.analysis.needs(self.narrowed(trial))


@dataclass(frozen=True)
class Plan:
    """The work on one dataset. Until its images are decoded, its trial knows copies only by their bytes."""

    spec: DatasetSpec
    trial: Trial
    steps: list[Step]

    def clean_needs(self) -> list[Need]:
        """The features of unaltered images, which one pass gives to all the analyses."""
        steps = [step for step in self.steps if not step.obstacle(self.trial)]
        return [need for step in steps for need in step.needs(self.trial) if not need.inputs.views]


def plan_study(opened: OpenStudy) -> tuple[OpenStudy, list[Plan]]:
    """The study with its analyses filled in, and its plans. Says how the data and the weights were read."""
    opened = replace(opened, study=_with_analyses(opened.study))
    plans = make_plans(opened)
    for plan in plans:
        _say_how_read(plan.trial)
    for spec, series in opened.models:
        say_how_loaded(str(spec.name), series[-1].card)
    return opened, plans


def _with_analyses(study: Study) -> Study:
    """The study with `default` or `all` spelt out, the data check added, and every option checked and filled in."""
    named = {name: spec for name, spec in study.analyses.items() if name not in ("default", "all")}
    specs = {}
    if len(named) < len(study.analyses):
        for entry in sorted(registry.analyses.entries(), key=lambda entry: entry.properties.get("order", 500)):
            if "all" in study.analyses or entry.name in named or entry.properties.get("default", not entry.built_in):
                specs[entry.name] = AnalysisSpec(kind=entry.name, optional=True)
    specs.update(named)
    kinds = {spec.kind for spec in specs.values()}
    if "site" not in kinds and any(data.site for data in study.datasets):
        specs["site"] = AnalysisSpec(kind="site", optional=True)
    if "data" not in kinds:
        specs["data"] = AnalysisSpec(kind="data")
    for name, table in study.probes.items():
        ProbeSpec.parse(name, table)
    filled = {name: spec.model_copy(update=dict(_analysis(name, spec, {}))) for name, spec in specs.items()}
    return study.model_copy(update={"analyses": filled})


def make_plans(opened: OpenStudy) -> list[Plan]:
    """A plan for each dataset. Every option, column, layer and view is resolved here, so mistakes cost no work."""
    study, plans, obstacles = opened.study, [], {}
    for spec, dataset in opened.datasets:
        trial = make_trial(opened, spec, dataset)
        steps = []
        for step in _steps(opened, spec):
            if obstacle := step.obstacle(trial):
                obstacles[step.name] = f"The analysis {step.name!r} cannot run on {dataset.name}: {obstacle}."
            else:
                _check_features(step, trial, study.skip_unreadable)
                steps.append(step)
        refuse_seen_labels(trial)
        for model in trial.checkpoints:
            _refuse_broken_features(trial, model)
        plans.append(Plan(spec, trial, steps))
    planned = {step.name for plan in plans for step in plan.steps}
    for name, obstacle in obstacles.items():
        if name not in planned and not study.analyses[name].optional:
            raise InputError(obstacle)
    return plans


def _say_how_read(trial: Trial) -> None:
    dataset = trial.dataset
    say(f"{dataset.name}, as read:")
    for what, how in reading(trial).items():
        say(f"  {what:<8} {how}")
    for reason, names in {
        "listed but not found": dataset.missing,
        "of a kind that is not read": dataset.unread,
    }.items():
        if names:
            say(f"  left out {len(names):,} {reason}: {listing(names, 3)}")
    for note in dataset.notes:
        say(f"  {note}")


def refuse_seen_labels(trial: Trial) -> None:
    """A few shared images are usual between datasets, and get a note in the data check; most of them is a mistake."""
    for model, rows in seen_in_pretraining(trial).items():
        if len(rows) > len(trial.split.test) / 2:
            raise InputError(
                f"{model.name} was pretrained on the labels of {len(rows):,} of the {len(trial.split.test):,} images "
                f"that would test it in {trial.dataset.name}. Give the dataset a train and a test split, and pretrain "
                "again: only the training split is then used."
            )


def _steps(opened: OpenStudy, data: DatasetSpec) -> list[Step]:
    study = opened.study
    models, datasets = [spec for spec, _ in opened.models], [spec for spec, _ in opened.datasets]
    with within(f"the dataset {data.name}"):
        check_names("analysis", data.analyses, study.analyses)
    steps = []
    for name, spec in study.analyses.items():
        if spec.datasets is not None and data.name not in _named(spec.datasets, datasets, study.datasets, "dataset"):
            continue
        analysis = _analysis(name, spec, data.analyses.get(name, {}))
        for wanted in analysis.named_models():
            for final in _named([wanted], models, study.models, "model"):
                if final != wanted:
                    raise InputError(f"In the analysis {name!r}: call the model {wanted!r} by its name, {final!r}.")
        everyone = [str(model.name) for model in models if not model.extra]
        chosen = everyone if spec.models is None else _named(spec.models, models, study.models, "model")
        steps.append(Step(name, spec.title, analysis, chosen))
    return steps


def _analysis(name: str, spec: AnalysisSpec, overrides: Table) -> Analysis:
    kind: type[Analysis] = registry.analyses[spec.kind]
    options = (spec.model_extra or {}) | overrides
    with within(f"the analysis {name!r}"):
        check_names("key", options, [*kind.model_fields, *AnalysisSpec.model_fields])
    return kind.parse(options, f"the analysis {name!r}")


def _named(wanted: list[str], opened: Sequence[SourceSpec], declared: Sequence[SourceSpec], kind: str) -> list[str]:
    """The final names of those wanted. One that the study holds but skips is passed over."""
    names = final_names(opened)
    check_names(f"{kind} of this study", wanted, [*names, *(spec.known_as for spec in declared if spec.skip)])
    return list(dict.fromkeys(names[name] for name in wanted if name in names))


def _check_features(step: Step, trial: Trial, skip_unreadable: bool) -> None:
    """Resolve every layer and stored id that the step will use."""
    for fit in step.fits(trial):
        for layer in {fit.layer, *fit.probe.layers}:
            trial.cache.identity(fit.model, layer)
    for need in step.needs(trial):
        if need.model.stored is None:
            need.model.resolve(need.layer)
        elif not (skip_unreadable and _lacks_only_unreadable(need)):
            trial.cache.read(need)


def _lacks_only_unreadable(need: Need) -> bool:
    """Features that were extracted without the unreadable images suit a run that leaves them out too."""
    dataset, rows = need.inputs.dataset, need.inputs.rows
    absent = rows[~pd.Index(dataset.ids[rows]).isin(getattr(need.model.stored, "ids", []))]
    for row in absent:
        try:
            dataset.images.open(row)
        except UnreadableImageError:
            continue
        return False
    return len(absent) > 0


def _refuse_broken_features(trial: Trial, model: Model) -> None:
    if model.stored is None:
        return
    broken = pd.Index(model.stored.ids[~np.isfinite(model.stored).all(axis=1)]).intersection(trial.dataset.ids)
    if len(broken):
        raise InputError(
            f"{model.name} holds NaN or infinity for {listing(broken, 3)}. Extract those images again, or remove them "
            f"from {trial.dataset.name}."
        )
