"""Which corruption, at which severity, each test image is shown under."""

from dataclasses import dataclass
from functools import lru_cache
from math import ceil

import numpy as np

from replens.analyses.trial import Trial
from replens.core.errors import InputError, listing
from replens.datasets.imagenet_c import gather, load_imagenet_c
from replens.extraction.inputs import Inputs
from replens.stats import spread
from replens.views import AS_STORED

_released = lru_cache(maxsize=1)(load_imagenet_c)


@dataclass(frozen=True, eq=False)
class Conditions:
    """The image `rows[i]` is shown under each of the conditions numbered `assigned[i]`. Every model gets the same."""

    pairs: list[tuple[str, int]]
    """Each condition's corruption and severity."""
    rows: np.ndarray
    assigned: np.ndarray
    inputs: Inputs
    """One for each entry of `assigned`."""

    def of_each_input(self, values: list[str] | list[int]) -> np.ndarray:
        """Values given for each condition, in the shape of `assigned`."""
        return np.array(values, object)[self.assigned]

    @property
    def views(self) -> np.ndarray:
        return self.of_each_input([f"{name}:{severity}" for name, severity in self.pairs])

    @property
    def corruptions(self) -> np.ndarray:
        return self.of_each_input([name for name, _ in self.pairs])

    @property
    def severities(self) -> np.ndarray:
        return self.of_each_input([severity for _, severity in self.pairs])


def assign(trial: Trial, rows: np.ndarray, pairs: list[tuple[str, int]], per_image: int | None) -> Conditions:
    """Spread the conditions evenly over the images; a `per_image` of None shows every image under all."""
    if trial.imagenet_c:
        released = _released(trial.imagenet_c, trial.dataset)
        pairs = [pair for pair in pairs if pair in released]
        if not pairs:
            raise InputError(f"{trial.imagenet_c} holds none of the wanted corruptions, only {listing(released)}.")
    count = min(len(pairs), max(per_image or len(pairs), ceil(len(pairs) / len(rows))))
    if count == len(pairs):
        assigned = np.tile(np.arange(count), (len(rows), 1))
    else:
        levels = len({severity for _, severity in pairs})
        full_grid = len(pairs) == levels * len({name for name, _ in pairs})
        strata = trial.target.strata[rows]
        assigned = spread(len(rows), len(pairs), count, trial.seeds[0], strata, levels=levels if full_grid else 1)
    repeated, numbers = np.repeat(rows, count), assigned.ravel()
    if trial.imagenet_c:
        files = gather([released[pair] for pair in pairs], numbers, trial.dataset.ids[repeated])
        return Conditions(pairs, rows, assigned, Inputs(files, np.arange(len(files)), (AS_STORED,)))
    views = tuple(trial.view(f"{name}:{severity}") for name, severity in pairs)
    return Conditions(pairs, rows, assigned, Inputs(trial.dataset, repeated, views, numbers))
