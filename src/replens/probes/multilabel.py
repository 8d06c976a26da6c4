"""The linear probe for images that have several labels at once."""

from collections.abc import Sequence
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from replens.compute.blocks import Matrix
from replens.compute.memory import Device
from replens.core.errors import InputError
from replens.probes.inputs import checked_groups, checked_numbers, training_rows
from replens.probes.linear import Sweep
from replens.probes.selection import Scoring, squared_error_rating


class MultilabelProbe(Sweep):
    """One logistic regression for each label, all solved together with one C.

    The arguments and attributes are `LinearProbe`'s. Without `scoring`, the Brier score chooses C.

    Example:
        >>> MultilabelProbe(C=10).fit([[0, 1], [1, 0], [1, 1]], [[0, 1], [1, 0], [1, 1]]).predict([[2, 2]]).tolist()
        [[1, 1]]
    """

    _stored = ("C_",)

    def __init__(
        self,
        C: float | Sequence[float] | None = None,
        scoring: Scoring | None = None,
        device: Device = None,
        random_state: int = 0,
    ) -> None:
        self.C = C
        self.scoring = scoring
        self.device = device
        self.random_state = random_state

    def fit(self, X: Matrix, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Learn from features and a 0/1 matrix with a column for each label."""
        x = training_rows(self, X)
        count = x.shape[0]
        present = checked_numbers(y, count).astype(np.float32)
        if present.ndim != 2 or not np.isin(present, (0, 1)).all():
            raise InputError("Multi-label targets must be a matrix of 0 and 1, with a column for each label.")
        self.notes_ = []
        judge = partial(squared_error_rating, scoring=self.scoring)
        self._fit(x, present, _rarest_label(present), checked_groups(groups, count), np.ones(count), judge)
        return self

    def predict_proba(self, X: Matrix) -> np.ndarray:
        """Each row's probability of having each label."""
        return expit(self._affine(X))

    def predict(self, X: Matrix) -> np.ndarray:
        """1 for each label that is more likely than not, and otherwise 0."""
        return (self._affine(X) > 0).astype(np.int64)


def _rarest_label(present: np.ndarray) -> np.ndarray:
    """Strata that spread rare labels over the folds. Rows with no label make one more."""
    rarity = present / present.sum(0).clip(min=1)
    return np.where(present.any(1), rarity.argmax(1), present.shape[1])
