"""A probe's settings, and the estimator that they give for a task."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import Annotated, Self

import numpy as np
from pydantic import ConfigDict, Field, PositiveInt
from sklearn.base import BaseEstimator

from replens.core import registry
from replens.core.errors import InputError, check_names, within
from replens.core.options import Options
from replens.core.results import PROBE_TITLES
from replens.evaluation.metric import Metric
from replens.evaluation.target import Target
from replens.probes.multilabel import MultilabelProbe
from replens.probes.ridge import RidgeProbe
from replens.probes.sgd import PLAIN_RECIPE, VISSL_RECIPE, SGDRecipe

STREAMED = "sgd"
"""The one kind that trains on fresh augmentations, and so on a stream rather than on cached features."""
RETRIEVAL = "retrieval"
"""The kind that fits nothing, and ranks images by cosine."""

_LINEAR: dict[str, Callable[..., BaseEstimator]] = {"multilabel": MultilabelProbe, "regress": RidgeProbe}
_RECIPES = {"vissl": (VISSL_RECIPE, "crop_flip"), "plain": (PLAIN_RECIPE, "simclr")}
_CLUSTERING_REPEATS = 3


class _Table(Options):
    """The keys of a probe's table that are not its estimator's own."""

    model_config = ConfigDict(extra="allow")

    kind: str | None = None
    layers: Annotated[list[str], Field(min_length=1)] = Field(default=[""])
    tune_on_test: bool = False
    repeats: PositiveInt | None = None


@dataclass(frozen=True, eq=False)
class ProbeSpec:
    """A probe as a study names it. The kind `linear` is a logistic or a ridge regression, as the task needs."""

    name: str
    kind: str
    options: dict[str, object] = field(default_factory=dict)
    layers: tuple[str, ...] = ("",)
    """The last is the one scored, unless an analysis asks for another. The SGD probe trains on all at once."""
    tune_on_test: bool = False
    """Let the test labels choose k, or the class of each cluster. Only for repeating published numbers."""
    repeats: int | None = None

    @classmethod
    def parse(cls, name: str, table: dict[str, object] | None = None) -> Self:
        """The probe that a study's table describes, checked before any work."""
        where = f"the probe {name!r}"
        given = _Table.parse(table or {}, where)
        options = dict(given.model_extra or {})
        spec = cls(name, given.kind or name, options, tuple(given.layers), given.tune_on_test, given.repeats)
        with within(where):
            check_names("key", options, [*spec._option_names(), *_Table.model_fields])
            if spec.tune_on_test and spec.kind not in ("knn", "kmeans"):
                raise InputError("only knn and kmeans have tune_on_test.")
            try:
                spec._rehearse()
            except (ValueError, TypeError) as error:
                raise InputError(str(error)) from None
        return spec

    @property
    def title(self) -> str:
        return PROBE_TITLES.get(self.name, self.name)

    @property
    def protocol(self) -> str:
        if self.tune_on_test:
            return "tuned on test"
        return "" if self.kind == self.name else self.kind

    @property
    def built_in(self) -> bool:
        return not self._registered or registry.probes.entry(self.kind).built_in

    @property
    def clusters(self) -> bool:
        """Whether it finds clusters, which are scored by how well they match the classes."""
        return self._registered and hasattr(registry.probes[self.kind], "assign")

    def supports(self, target: Target) -> bool:
        if self.kind == RETRIEVAL or target.task.name == "retrieve":
            return self.kind == RETRIEVAL and target.task.name == "retrieve"
        return target.task.has_classes or self.kind == "linear"

    def row_name(self, metric: Metric | str) -> str:
        """What the results table calls this probe's score, such as `linear_auroc`."""
        name = metric if isinstance(metric, str) else metric.name
        return f"{self.name}_accuracy" if self.clusters and name == "top1" else f"{self.name}_{name}"

    def seeds(self, study_seeds: list[int]) -> list[int]:
        """The seeds to fit with. Clustering is repeated even under one seed, because its seeds matter."""
        seeded = self._registered and registry.probes.entry(self.kind).properties.get("seeded")
        if not (seeded or self.kind == STREAMED):
            return study_seeds[:1]
        count = self.repeats or (_CLUSTERING_REPEATS if self.clusters and len(study_seeds) == 1 else len(study_seeds))
        return [*study_seeds, *range(max(study_seeds) + 1, max(study_seeds) + count)][:count]

    def estimator(self, task: str, **defaults: object) -> BaseEstimator:
        """A new estimator with this probe's options, and with those of `defaults` that it takes."""
        make = _LINEAR[task] if self.kind == "linear" and task in _LINEAR else registry.probes[self.kind]
        takes = inspect.signature(make).parameters
        for key in self.options:
            if key not in takes:
                raise InputError(f"The probe {self.name!r} has no option {key!r} in the task {task!r}. Remove it.")
        return make(**{name: value for name, value in defaults.items() if name in takes} | self.options)

    def recipe(self) -> tuple[SGDRecipe, str]:
        """The SGD probe's recipe and the name of the view that it trains on."""
        options = dict(self.options)
        name = str(options.pop("recipe", "vissl"))
        check_names("recipe", [name], _RECIPES)
        recipe, view = _RECIPES[name]
        view = str(options.pop("view", view))
        return replace(recipe, **options), view  # type: ignore[arg-type]

    @property
    def _registered(self) -> bool:
        return self.kind not in (STREAMED, RETRIEVAL)

    def _option_names(self) -> list[str]:
        if self.kind == STREAMED:
            return ["recipe", "view", *(each.name for each in fields(SGDRecipe))]
        names = list(inspect.signature(registry.probes[self.kind]).parameters) if self._registered else []
        return [*names, "alpha"] if self.kind == "linear" else names

    def _rehearse(self) -> None:
        """An estimator checks its settings only when it is fitted."""
        if self.kind == STREAMED:
            registry.views.entry(self.recipe()[1].partition(":")[0])
        elif self.built_in and self.options:
            task = "regress" if "alpha" in self.options else "classify"
            self.estimator(task, device="cpu").fit(np.eye(4, dtype=np.float32), [0, 1, 0, 1])
