"""How the test images depend on each other, which decides how much evidence they hold."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from replens.core.errors import InputError

ALPHA = 0.05


@dataclass(frozen=True, eq=False)
class Design:
    """Each test image's group and fold, as integer codes. Folds mean that the scores are cross-validated.

    The independent units are the groups, or the images where there are no groups.
    """

    groups: np.ndarray | None = None
    folds: np.ndarray | None = None

    def take(self, rows: np.ndarray | slice) -> Self:
        """The design of some of the images."""
        groups = None if self.groups is None else np.asarray(self.groups)[rows]
        folds = None if self.folds is None else np.asarray(self.folds)[rows]
        return type(self)(groups, folds)

    def inflation(self, weakness: float = 1.0, counts: bool = False) -> float:
        """The true variance of a score over the variance that independent units would give.

        Under cross-validation image i helps to predict j and j helps to predict i, which can double the variance. It
        does so as far as the probe is swayed by single images: where features are weak, and where folds are few.

        Args:
            weakness: From 0, for features that leave a probe no doubt, to 1 for features that tell it nothing.
            counts: Whether the score counts right answers, which keeps about 2 / pi of the effect.
        """
        if self.folds is None:
            return 1.0
        training_folds = max(len(np.unique(self.folds)) - 1, 1)
        swayed = min(max(weakness, 0.0) + 0.4 / training_folds, 1.0)
        return 1 + swayed * (0.6 if counts else 1.0)

    def totals(self, values: np.ndarray) -> np.ndarray:
        """The sum of per-image values within each unit."""
        return values if self.groups is None else np.bincount(self._units, values)

    def check(self, values: ArrayLike, name: str = "values", *, bounded: bool = True) -> np.ndarray:
        """`values` as floats, given that there is a finite one for each image, within [0, 1] if `bounded`."""
        values = np.asarray(values, np.float64)
        if values.ndim != 1 or not len(values):
            raise InputError(f"Expected {name} for one or more test images as a vector, but got shape {values.shape}.")
        for codes in (self.groups, self.folds):
            if codes is not None and len(codes) != len(values):
                raise InputError(f"The design has {len(codes):,} images, but there are {len(values):,} {name}.")
        low, high = values.min(), values.max()
        if not (0 <= low <= high <= 1 if bounded else -np.inf < low <= high < np.inf):
            expected = "between 0 and 1" if bounded else "finite"
            raise InputError(f"The {name} must be {expected}, but they run from {low:g} to {high:g}.")
        return values

    @cached_property
    def _units(self) -> np.ndarray:
        return np.unique(np.asarray(self.groups), return_inverse=True)[1]
