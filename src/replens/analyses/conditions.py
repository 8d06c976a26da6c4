"""Which corruption, at which severity, each test image is shown under."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from math import ceil

import numpy as np
import pandas as pd

from replens.analyses import Trial
from replens.core.errors import InputError, listing
from replens.datasets.imagenet_c import gather, load_imagenet_c
from replens.extraction.inputs import Inputs
from replens.stats import spread
from replens.views import AS_STORED

_released = lru_cache(maxsize=1)(load_imagenet_c)


@dataclass(frozen=True, eq=False)
class Conditions:
    """The image `rows[i]` is shown under each of the conditions numbered `assigned[i]`. Every model gets the same."""

    table: pd.DataFrame
    """Each condition's `corruption`, `family`, `severity` and `view`."""
    rows: np.ndarray
    assigned: np.ndarray
    inputs: Inputs
    """One for each entry of `assigned`."""

    def by(self, column: str) -> Iterator[tuple[str, np.ndarray]]:
        """Each value in a column of the table, and a mask of the entries of `assigned` that have it."""
        for value in self.table[column].unique():
            yield str(value), (self.table[column] == value).to_numpy()[self.assigned]


def assign(
    trial: Trial, rows: np.ndarray, families: dict[str, str], severities: list[int], per_image: int | None
) -> Conditions:
    """Spread the corruptions and severities evenly over the images; a `per_image` of None shows each under all."""
    pairs = [(name, severity) for name in families for severity in severities]
    if trial.imagenet_c:
        released = _released(trial.imagenet_c, trial.dataset)
        pairs = [pair for pair in pairs if pair in released]
        if not pairs:
            raise InputError(f"{trial.imagenet_c} holds none of the wanted corruptions, only {listing(released)}.")
    lines = [(name, families[name], severity, f"{name}:{severity}") for name, severity in pairs]
    table = pd.DataFrame(lines, columns=["corruption", "family", "severity", "view"])
    count = min(len(pairs), max(per_image or len(pairs), ceil(len(pairs) / len(rows))))
    if count == len(pairs):
        assigned = np.tile(np.arange(count), (len(rows), 1))
    else:
        levels = table["severity"].nunique()
        full_grid = len(pairs) == levels * table["corruption"].nunique()
        strata = trial.target.strata[rows]
        assigned = spread(len(rows), len(pairs), count, trial.seeds[0], strata, levels=levels if full_grid else 1)
    repeated, numbers = np.repeat(rows, count), assigned.ravel()
    if trial.imagenet_c:
        files = gather([released[pair] for pair in pairs], numbers, trial.dataset.ids[repeated])
        return Conditions(table, rows, assigned, Inputs(files, np.arange(len(files)), (AS_STORED,)))
    views = tuple(map(trial.view, table["view"]))
    return Conditions(table, rows, assigned, Inputs(trial.dataset, repeated, views, numbers))
