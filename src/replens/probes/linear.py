"""The linear probe: logistic regression on standardised features."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax
from torch import Tensor

from replens.compute.memory import Device
from replens.core import registry
from replens.core.features import Rows
from replens.probes.base import ClassWeight, Probe
from replens.probes.inputs import Matrix
from replens.probes.selection import Scoring
from replens.probes.sweep import Sweep


@registry.probes.register("linear")
class LinearProbe(Probe, Sweep):
    """L2-penalised logistic regression on standardised features, as a scikit-learn classifier.

    Args:
        C: As in scikit-learn. A number, a list to choose from on inner folds, or None for the default list.
        device: Where to compute. None is CUDA where there is one.
        random_state: Seeds the inner folds.
        class_weight: None, "balanced", or a weight for each class, as in scikit-learn.
        scoring: `(truth, probabilities) -> (value, influence)`, which chooses C. None is accuracy.

    Attributes:
        C_: The value used.
        coef_, intercept_: A row for each class, applying to the features as they were given.
        held_out_: Rows of the inner folds, and their probabilities at `C_`. None if C was not tuned.
        cv_score_, cv_accuracy_: The score and the accuracy of those probabilities, or NaN.

    Example:
        >>> LinearProbe(C=1).fit([[0, 1], [1, 0]], ["cat", "dog"]).predict([[0, 2]]).tolist()
        ['cat']
    """

    _stored = ("C_", "classes_", "_positions", "cv_accuracy_")

    def __init__(
        self,
        C: float | Sequence[float] | None = None,
        device: Device = None,
        random_state: int = 0,
        class_weight: ClassWeight = None,
        scoring: Scoring | None = None,
    ) -> None:
        self.C = C
        self.device = device
        self.random_state = random_state
        self.class_weight = class_weight
        self.scoring = scoring

    def fit(self, X: Matrix, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Learn from features and labels. The inner folds keep each of `groups` whole."""
        x, codes, group_codes = self._training_data(X, y, groups)
        weights = self._class_weights(self.class_weight, codes)
        judge = partial(self._trial, weights=weights, scoring=self.scoring)
        self._fit(x, codes, codes, group_codes, weights[codes], judge)
        by_name = np.argsort(self._positions)
        self.coef_, self.intercept_ = self.coef_[by_name], self.intercept_[by_name]
        self.cv_accuracy_ = np.nan
        if self.held_out_ is not None:
            rows, chances = self.held_out_
            self.cv_accuracy_ = float(np.mean(chances.argmax(1) == codes[rows]))
            self.held_out_ = rows, self._by_position(chances)
        return self

    def decision_function(self, X: Matrix) -> np.ndarray:
        """Each class's logit; for two classes, the second's minus the first's."""
        logits = self._affine(X)
        return logits[:, 1] - logits[:, 0] if len(self.classes_) == 2 else logits

    def predict_proba(self, X: Matrix) -> np.ndarray:
        """Each row's probability of each of `classes_`."""
        return softmax(self._affine(X), axis=1)

    def _score_blocks(self, x: Rows) -> Iterator[tuple[slice, Tensor]]:
        for span, logits in self._affine_blocks(x):
            yield span, logits[:, self._positions]
