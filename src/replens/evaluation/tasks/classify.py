"""One class for each image."""

import re

import numpy as np
import pandas as pd

from replens.core import registry
from replens.core.errors import InputError, listing
from replens.evaluation.target import Target, Task, as_numbers, as_texts, sole_column

_IMBALANCE = 0.1
_ABSENCE = re.compile(r"(no|non|not|false|neg|negative|absent|none|normal|healthy|benign|control|good|ok)([\W_].*)?")


@registry.tasks.register("classify")
class Classify(Task):
    """One class for each image."""

    probes = ("linear", "knn", "kmeans")
    metrics = (
        *("top1", "balanced", "top5", "auroc", "ap", "f1", "log_loss", "kappa"),
        *("sensitivity", "specificity", "calibration_error"),
    )
    has_classes = True

    def read(self, columns: pd.DataFrame, name: str) -> Target:
        column = sole_column(columns, self.name)
        cells = column.dropna()
        if nearly_all_distinct(cells):
            raise InputError(
                f"{name!r} has {cells.nunique():,} different values among {len(cells):,} images "
                f"({listing(cells.unique(), 3)}), so they cannot be classes. Name another column with --label "
                "(label= in Python), or predict numbers with --task regress (task='regress')."
            )
        return read_classes(self, column, name)

    def default_metric(self, target: Target, benchmark: bool) -> str:
        commonest = np.bincount(target.values[target.known]).max() / target.known.sum()
        imbalanced = commonest - 1 / len(target.names) > _IMBALANCE + 1e-9
        return "balanced" if imbalanced and not benchmark else "top1"


def nearly_all_distinct(cells: pd.Series) -> bool:
    """Whether there are too many values for them to be classes. Two images of each is still a classification."""
    return len(cells) >= 12 and cells.nunique() > 0.6 * len(cells)


def read_classes(task: Task, column: pd.Series, name: str) -> Target:
    codes, names = pd.factorize(as_texts(column))
    if len(names) < 2:
        raise InputError(f"Every image has the {name} {names[0]!r}, but two or more classes are needed.")
    grades = _grades(column, names)
    order = np.argsort(np.array(names, str) if grades is None else grades, kind="stable")
    values = np.where(codes < 0, -1, np.argsort(order)[codes])
    names = [names[position] for position in order]
    positive = _positive(names, values, grades is not None) if len(names) == 2 else None
    return Target(task, name, values, values >= 0, tuple(names), positive, ordered=grades is not None)


def _grades(column: pd.Series, names: pd.Index) -> np.ndarray | None:
    """Each class's place on a scale: its category's, its value, or the one number in a name like `grade 2`."""
    if isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered:
        return pd.unique(column.dropna().cat.codes)
    texts = pd.Series(names)
    for candidate in (texts, texts.str.extract(r"^\D*(\d+)\D*$")[0]):
        numbers = as_numbers(candidate)
        if not np.isnan(numbers).any() and len(set(numbers)) == len(numbers):
            return numbers
    return None


def _positive(names: list[str], values: np.ndarray, ordered: bool) -> int:
    """The class opposite `no`, `normal` and the like; else the higher grade; else the rarer class."""
    absent = [bool(_ABSENCE.fullmatch(name.lower())) for name in names]
    if absent[0] != absent[1]:
        return absent.index(False)
    return int(ordered or np.sum(values == 1) <= np.sum(values == 0))
