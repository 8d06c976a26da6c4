"""From columns of a table to a target, and from the user's wish to the metric that decides."""

import numpy as np
import pandas as pd

from replens.core import registry
from replens.core.errors import InputError, listing
from replens.evaluation.metric import Metric, get_metric
from replens.evaluation.target import Target, as_numbers
from replens.evaluation.tasks.classify import nearly_all_distinct
from replens.evaluation.tasks.multilabel import holds_lists


def read_target(columns: pd.DataFrame, task: str | None = None, name: str = "label") -> Target:
    """Read what is to be predicted.

    Args:
        columns: One column, or a 0/1 column for each label. Cells are text or numbers, and NA where missing.
        task: `classify`, `multilabel`, `regress` or `retrieve`. By default it follows from the values.
        name: What to call the target in results and messages.

    Returns:
        The target, with a row for each row of `columns`.

    Example:
        >>> read_target(pd.DataFrame({"size": ["1.5", "2", None]})).task.name
        'regress'
    """
    if not columns.notna().to_numpy().any():
        raise InputError(f"No image has a value of {name!r}. Name another column with --label (label= in Python).")
    task = task or _evident_task(columns)
    return registry.tasks[task](task).read(columns, name)


def choose_metric(target: Target, name: str | None = None, benchmark: bool = False) -> Metric:
    """The metric that decides.

    Args:
        target: What is predicted.
        name: The metric that the user asked for, or None for the task's default.
        benchmark: Whether the data is a benchmark, which keeps its own protocol however imbalanced it is.

    Returns:
        The metric, checked against the target.

    Example:
        >>> choose_metric(read_target(pd.DataFrame({"y": ["well"] * 9 + ["ill"]}))).name
        'balanced'
    """
    task = target.task
    metric = get_metric(name or task.default_metric(target, benchmark))
    if task.name not in metric.tasks or not metric.decides:
        suited = [each.name for each in map(get_metric, task.metrics) if each.decides]
        other = "" if task.name in metric.tasks else f", or the task {metric.tasks[0]} with --task (task=)"
        raise InputError(
            f"The metric {metric.name!r} cannot decide the task {task.name!r}, as which {target.name!r} was read. "
            f"Choose one of {listing(suited, 10)} with --metric (metric= in Python){other}."
        )
    metric.check(target)
    return metric


def _evident_task(columns: pd.DataFrame) -> str:
    cells = columns.iloc[:, 0].dropna()
    if columns.shape[1] > 1 or holds_lists(cells):
        return "multilabel"
    numbers = as_numbers(cells)
    # A stray word among measurements is for the regression to refuse: it does not turn them into classes.
    if np.any(numbers % 1 > 0) and np.isnan(numbers).mean() < 0.1:
        return "regress"
    return "regress" if not np.isnan(numbers).any() and nearly_all_distinct(cells) else "classify"
