"""The linear probe for numbers."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MultiOutputMixin, RegressorMixin

from replens.compute.blocks import Matrix, as_tensor
from replens.compute.design import Standardised
from replens.compute.memory import Device, backing_off, solver_device
from replens.compute.ridge import Ridge
from replens.compute.splits import stratified_sample
from replens.probes.affine import Affine
from replens.probes.inputs import candidates, checked_groups, checked_numbers, checked_seed, positive, training_rows
from replens.probes.selection import Scoring, choose, squared_error_rating, unvalidated

DEFAULT_ALPHAS = (0.1, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1e3, 3e3, 1e4, 3e4, 1e5, 1e6)
_HELD_OUT_ROWS = 50_000


class RidgeProbe(MultiOutputMixin, RegressorMixin, Affine):
    """Ridge regression on standardised features, for one target or several, as a scikit-learn regressor.

    Args:
        alpha: As in scikit-learn. A number, a list to choose from, or None for `DEFAULT_ALPHAS`. The choice predicts
            each training image with its own group left out.
        scoring: `(truth, numbers) -> (value, influence)`, which chooses alpha. None is minus the mean squared error.
        device, random_state: As for `LinearProbe`.

    Attributes:
        alpha_: The value used.
        coef_, intercept_, held_out_, cv_score_: As for `LinearProbe`.

    Example:
        >>> RidgeProbe(alpha=1e-6).fit([[0], [1], [2]], [1, 3, 5]).predict([[3]]).round(2).tolist()
        [7.0]
    """

    _stored = ("alpha_",)

    def __init__(
        self,
        alpha: float | Sequence[float] | None = None,
        scoring: Scoring | None = None,
        device: Device = None,
        random_state: int = 0,
    ) -> None:
        self.alpha = alpha
        self.scoring = scoring
        self.device = device
        self.random_state = random_state

    @backing_off
    def fit(self, X: Matrix, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Learn from features and a number, or a row of numbers, for each image."""
        alphas = candidates("alpha", DEFAULT_ALPHAS if self.alpha is None else self.alpha, positive)
        seed, device = checked_seed(self.random_state), solver_device(self.device)
        x = Standardised(training_rows(self, X), device)
        numbers, group_codes = checked_numbers(y, x.shape[0]), checked_groups(groups, x.shape[0])
        mean = numbers.mean(0)
        rows = stratified_sample(None, group_codes, _HELD_OUT_ROWS, seed)
        ridge = Ridge(x, as_tensor((numbers - mean).reshape(len(numbers), -1), device), rows, group_codes)
        self.alpha_, self.cv_score_, self.notes_ = alphas[len(alphas) // 2], np.nan, []
        self.held_out_: tuple[np.ndarray, np.ndarray] | None = None
        if self.alpha is None or np.ndim(self.alpha):
            if group_codes.any():
                outputs = ridge.held_out(alphas).cpu().numpy().reshape(len(alphas), -1, *mean.shape)
                ratings = [squared_error_rating(numbers[rows], each + mean, self.scoring) for each in outputs]
                best = choose(ratings)
                self.alpha_, self.cv_score_ = alphas[best], float(ratings[best].value)
                self.held_out_ = rows, outputs[best] + mean
            else:
                self.notes_.append(unvalidated("alpha", self.alpha_))
        coef, offset = x.in_original_units(ridge.slopes(self.alpha_))
        self.coef_ = coef.cpu().numpy().reshape(*mean.shape, -1)
        self.intercept_ = mean + offset.cpu().numpy().reshape(mean.shape)
        return self

    def predict(self, X: Matrix) -> np.ndarray:
        """A number, or a row of numbers, for each row."""
        return self._affine(X).reshape(-1, *self.intercept_.shape)
