"""A trial: one dataset with its target and split, and the models to be judged on it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from replens.compute.splits import stratified_sample
from replens.core.dataset import Dataset
from replens.core.errors import InputError, listing
from replens.core.features import Features
from replens.evaluation import Metric, ProbeSpec, Split, Target
from replens.extraction.cache import FeatureCache
from replens.extraction.inputs import Inputs, Need
from replens.measures.copies import Copies
from replens.models import Model
from replens.views import View, get_view

_MOST_VALUES = 1_000


@dataclass(frozen=True, eq=False)
class Trial:
    """What an analysis is given. Arrays of rows hold positions in the dataset.

    Example:
        >>> rows = trial.sample(1000)
        >>> features = trial.features(trial.models[0], rows)
    """

    dataset: Dataset
    target: Target
    metric: Metric
    """The one that decides."""
    split: Split
    measured: np.ndarray
    """The rows that measures see: the test images, or all where there are none, each copy once."""
    pixels: np.ndarray
    """The key of each image's pixels; 0 for an unreadable image."""
    copies: Copies
    checkpoints: list[Model]
    """Every model, a series with each of its members."""
    cache: FeatureCache
    probes: dict[str, ProbeSpec]
    """Those that the study changes or adds."""
    seeds: list[int]
    """The first fixes samples and views; seeded probes repeat under each."""
    image_size: int
    """Of the canvas that views act on."""
    layers: dict[str, str] = field(default_factory=dict)
    """By model name, the layer that takes the place of its default features."""
    site: str | None = None
    imagenet_c: Path | None = None
    """Released corrupted files, which take the place of generated ones."""

    @cached_property
    def models(self) -> list[Model]:
        """One for each name: a series stands here as the last checkpoint of its first run."""
        named: dict[str, list[Model]] = {}
        for model in self.checkpoints:
            named.setdefault(model.name, []).append(model)
        return [max(series, key=lambda model: (-(model.replicate or 0), model.epoch or 0)) for series in named.values()]

    @property
    def networks(self) -> list[Model]:
        """The models that can be shown new images, which stored features cannot."""
        return [model for model in self.models if model.stored is None]

    @property
    def labelled(self) -> bool:
        return bool(self.split.folds)

    @property
    def classifies(self) -> bool:
        return self.labelled and self.target.task.name == "classify"

    def first_draw(self) -> Self:
        """The trial with one draw of the folds, for work that does not decide the verdict."""
        return replace(self, split=self.split.first())

    def lacks(
        self, *, labels: bool = False, classes: bool = False, models: int = 1, networks: bool = False
    ) -> str | None:
        """Which of these requirements is not met."""
        if (labels or classes) and not self.labelled:
            columns = [name for name in self.dataset.table if name not in ("id", "label", "split")]
            by_column = f"name a column with --label (label=) among {listing(columns)}"
            return f"it needs labels of two or more classes; {by_column if columns else 'put each class in a folder'}"
        if classes and not self.classifies:
            return f"it needs one class for each image, but the task is {self.target.task.name}"
        if len(self.networks if networks else self.models) < models:
            return f"it needs {models} or more models" + (" that are not stored features" if networks else "")
        return None

    def check_categorical(self, role: str, column: str) -> None:
        count = self.dataset.categories(column).nunique()
        if count > _MOST_VALUES:
            raise InputError(f"The {role} {column!r} has {count:,} values; the limit is {_MOST_VALUES:,}. Bin it.")

    def probe(self, name: str | None = None) -> ProbeSpec:
        """The study's probe of this name; by default the one that decides the task."""
        name = name or self.target.task.probes[0]
        return self.probes[name] if name in self.probes else ProbeSpec.parse(name, {})

    def need(self, model: Model, rows: np.ndarray, layer: str = "") -> Need:
        """A request for the model's features of these rows, for `Analysis.needs`."""
        return Need(model, layer or self.layers.get(model.name, ""), Inputs(self.dataset, rows))

    def features(self, model: Model, rows: np.ndarray, layer: str = "") -> Features:
        """Features that `Analysis.needs` asked for."""
        return self.cache.read(self.need(model, rows, layer))

    def sample(self, size: int, stride: int | None = None) -> np.ndarray:
        """At most about `size` of the rows that measures see, or every `stride`-th of them in class order."""
        strata = self.target.strata[self.measured]
        if stride:
            return np.sort(self.measured[np.argsort(strata, kind="stable")][::stride])
        return self.measured[stratified_sample(strata, None, size, self.seeds[0])]

    def view(self, spec: str | Callable[..., object]) -> View:
        return get_view(spec, self.image_size, self.seeds[0])

    def canvas(self, model: Model, rows: np.ndarray) -> Inputs:
        """The unaltered canvas that views act on."""
        return self.cache.canvas_inputs(model, self.dataset, rows, self.image_size)
