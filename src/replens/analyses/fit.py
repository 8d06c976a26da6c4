"""One probe on one layer of one model: the features that it reads, and its out-of-sample outputs."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from replens.analyses.describe import Heading
from replens.analyses.streamed import pending_passes, streamed_outputs
from replens.analyses.trial import Trial
from replens.core.errors import InputError
from replens.core.section import Record
from replens.evaluation import STREAMED, Metric, Outputs, ProbeSpec, evaluate, get_metric, is_evaluated, over_seeds
from replens.extraction.inputs import Inputs, Need
from replens.models import Model


@dataclass(frozen=True, eq=False)
class Fit:
    """A probe fitted on every fold of a trial. Make these with `fits_of`."""

    trial: Trial
    model: Model
    probe: ProbeSpec
    layer: str
    seeds: list[int]
    trained_on: Inputs
    """An input for each row that the split uses."""
    tested_on: Inputs | None = None
    """Altered images that take the place of the test images."""
    rows: np.ndarray | None = None
    """The row that each of `tested_on` shows."""
    view: str | np.ndarray = ""
    """What the results call the test images' view, or each one's."""

    def on_canvas(self, rows: np.ndarray, altered: Inputs | None = None, view: str | np.ndarray = "canvas") -> Self:
        """The probe fitted on the unaltered canvas, and scored on these rows: on that canvas too, unless `altered`."""
        trial = self.trial.first_draw()
        trained_on = trial.canvas(self.model, trial.split.used)
        tested_on = altered or trial.canvas(self.model, rows)
        return replace(self, trial=trial, trained_on=trained_on, tested_on=tested_on, rows=rows, view=view)

    @property
    def metrics(self) -> list[Metric]:
        """The deciding metric first. Classes are always scored by plain accuracy too, and clusters only by that."""
        if self.probe.clusters:
            return [get_metric("top1")]
        if self.trial.classifies and self.trial.metric.name != "top1":
            return [self.trial.metric, get_metric("top1")]
        return [self.trial.metric]

    @property
    def columns(self) -> Record:
        """What its rows in the results table share."""
        return {"target": self.trial.target.name, "layer": self.layer, "protocol": self.probe.protocol}

    @property
    def heading(self) -> Heading:
        return Heading(self.probe, self.metrics[0], self.trial.target.name)

    @property
    def training_need(self) -> Need:
        return Need(self.model, self.layer, self.trained_on)

    def needs(self) -> list[Need]:
        """The cached features that it reads."""
        if self.probe.kind == STREAMED:
            return []
        return [Need(self.model, self.layer, inputs) for inputs in (self.trained_on, self.tested_on) if inputs]

    def is_remembered(self) -> bool:
        """Whether the cache holds its outputs."""
        if self.probe.kind == STREAMED:
            return not pending_passes(self)
        return all(is_evaluated(self.probe, seed=seed, **self._settings()) for seed in self.seeds)

    def outputs(self) -> Outputs:
        """Each test image's answer from the probe of its own fold, under each seed."""
        if self.probe.kind == STREAMED:
            return over_seeds({seed: streamed_outputs(self, seed) for seed in self.seeds})
        cache = self.trial.cache
        features, *altered = map(cache.read, self.needs())
        settings = self._settings()
        settings.update(tested=altered[0] if altered else None, device=cache.device)
        return over_seeds({seed: evaluate(self.probe, features, seed=seed, **settings) for seed in self.seeds})

    def _settings(self) -> Record:
        """The arguments by which `evaluate` finds its outputs in the cache."""
        trial = self.trial
        key, *altered = map(trial.cache.key, self.needs())
        keys = {"key": key, "tested_key": altered[0] if altered else None}
        return keys | {"target": trial.target, "split": trial.split, "metric": self.metrics[0], "rows": self.rows}


def fits_of(
    trial: Trial, probe: str | ProbeSpec | None = None, models: Iterable[Model] | None = None, layer: str | None = None
) -> list[Fit]:
    """A probe on each model. Stored features sit out where a network is needed.

    Args:
        trial: The dataset, target and split.
        probe: By default the one that decides the task.
        models: By default all of the trial's.
        layer: By default the probe's own, or else the model's.

    Example:
        >>> accuracies = [fit.outputs().correct.mean() for fit in fits_of(trial, "knn")]
    """
    if not isinstance(probe, ProbeSpec):
        probe = trial.probe(probe)
    if not probe.supports(trial.target):
        raise InputError(f"The probe {probe.name!r} does not suit the task {trial.target.task.name!r}.")
    streamed = probe.kind == STREAMED
    if probe.clusters or streamed:
        trial = trial.first_draw()
    inputs, fits = Inputs(trial.dataset, trial.split.used), []
    for model in trial.models if models is None else models:
        own = layer or probe.layers[-1] or trial.layers.get(model.name, "")
        if model.stored is None or not (own or streamed):
            fits.append(Fit(trial, model, probe, own, probe.seeds(trial.seeds), inputs))
    return fits
