"""What is predicted, and the kind of task that predicting it is."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
import pandas as pd

from replens.core import registry
from replens.core.errors import InputError

if TYPE_CHECKING:
    from replens.evaluation.metric import Metric


@dataclass(frozen=True, eq=False)
class Target:
    """The truth about each image."""

    task: "Task"
    name: str
    values: np.ndarray
    """Class codes (-1 where missing), a 0/1 matrix with a column for each label, or numbers."""
    known: np.ndarray
    """Whether each image has a target. The others sit out."""
    names: tuple[str, ...] = ()
    """The classes or labels."""
    positive: int | None = None
    """Of two classes, the one that is to be detected."""
    ordered: bool = False
    """Whether the classes are grades, in rising order."""

    def take(self, rows: np.ndarray | slice) -> Self:
        """The target of some of the images."""
        return replace(self, values=self.values[rows], known=self.known[rows])

    def check_varies(self) -> None:
        """Refuse images that all have one target, on which most metrics have no value."""
        if (self.values == self.values[0]).all():
            raise InputError(f"All of these images have the same {self.name}, so the metric is undefined on them.")

    @cached_property
    def strata(self) -> np.ndarray:
        """A code for each image, which splits keep in proportion; -1 where the target is missing."""
        strata = np.full(len(self.known), -1)
        strata[self.known] = self.task.strata(self.values[self.known])
        return strata


@dataclass(frozen=True)
class Task:
    """A kind of target: how it is read and stratified, and which probes and metrics suit it."""

    name: str
    probes: ClassVar[tuple[str, ...]] = ("linear",)
    """The default probes. The first decides."""
    metrics: ClassVar[tuple[str, ...]] = ()
    """The metrics worth reporting. The first is the default."""
    has_classes: ClassVar[bool] = False
    """Whether each image has one class."""

    def read(self, columns: pd.DataFrame, name: str) -> Target:
        """The target in these columns, or an InputError that says why they hold none."""
        raise NotImplementedError

    def strata(self, values: np.ndarray) -> np.ndarray:
        return values

    def default_metric(self, target: Target, benchmark: bool) -> str:
        return self.metrics[0]

    def shown(self, target: Target) -> "list[Metric]":
        """The metrics worth reporting on this target, the user's own included."""
        names = [*self.metrics, *(entry.name for entry in registry.metrics.added())]
        metrics = [registry.metrics[name](name) for name in names]
        return [metric for metric in metrics if self.name in metric.tasks and metric.worth_showing(target)]


def sole_column(columns: pd.DataFrame, task: str) -> pd.Series:
    if columns.shape[1] != 1:
        raise InputError(
            f"The task {task!r} takes one column, but {columns.shape[1]} were given: {list(columns)}. "
            "Name one with --label (label= in Python)."
        )
    return columns.iloc[:, 0]


def as_texts(column: pd.Series) -> pd.Series:
    """The column as text, in which 1, 1.0 and "1" are one value. Missing cells stay missing."""
    codes, found = pd.factorize(column)
    texts = [str(int(each)) if isinstance(each, float) and each.is_integer() else str(each) for each in found]
    return pd.Series(np.array([*texts, None], object)[codes])


def as_numbers(column: pd.Series) -> np.ndarray:
    """The column as floats, with NaN for whatever is not a finite number."""
    numbers = pd.to_numeric(column.astype(object), errors="coerce").to_numpy(float, na_value=np.nan)
    return np.where(np.isfinite(numbers), numbers, np.nan)
