"""A number for each image."""

import numpy as np
import pandas as pd

from replens.core import registry
from replens.core.errors import InputError, listing
from replens.evaluation.target import Target, Task, as_numbers, sole_column

_BINS = 10


@registry.tasks.register("regress")
class Regress(Task):
    """A number for each image."""

    metrics = ("r2", "mae", "spearman")

    def read(self, columns: pd.DataFrame, name: str) -> Target:
        column = sole_column(columns, self.name)
        numbers = as_numbers(column)
        known = ~np.isnan(numbers)
        words = column[column.notna().to_numpy() & ~known]
        if len(words):
            raise InputError(
                f"A regression needs finite numbers, but {name!r} holds {listing(map(repr, words.unique()))}. "
                "Correct or blank those cells, or pass --task classify (task='classify' in Python)."
            )
        if np.ptp(numbers[known]) == 0:
            raise InputError(f"Every image has the {name} {numbers[known][0]:g}, so there is nothing to predict.")
        return Target(self, name, numbers, known)

    def strata(self, values: np.ndarray) -> np.ndarray:
        """Bins that hold about as many images each."""
        return np.searchsorted(np.sort(values), values) * _BINS // len(values)
