"""The linear probe: logistic regression on standardised features, with C chosen on inner folds."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.special import softmax
from torch import Tensor

from replens.compute.blocks import Matrix
from replens.compute.design import DesignMatrix
from replens.compute.logistic import Logistic
from replens.compute.memory import Device, backing_off, solver_device
from replens.compute.splits import stratified_folds, stratified_sample
from replens.core import registry
from replens.core.features import Rows
from replens.probes.affine import Affine
from replens.probes.base import ClassWeight, Probe
from replens.probes.inputs import candidates, checked_seed, positive
from replens.probes.selection import VALIDATION_ROWS, Rating, Scoring, can_validate, choose, unvalidated

DEFAULT_CS = (1e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1, 0.3, 1.0, 10.0, 100.0)
_FOLDS = 5

# (targets, probabilities) of the held-out images -> their rating
Judge = Callable[[np.ndarray, np.ndarray], Rating]


class Sweep(Affine):
    """The fit of `LinearProbe`, whose targets are class codes, and of `MultilabelProbe`, whose are a 0/1 matrix."""

    C: float | Sequence[float] | None
    random_state: int

    @backing_off
    @torch.inference_mode()
    def _fit(
        self, x: Rows, targets: np.ndarray, strata: np.ndarray, groups: np.ndarray, weights: np.ndarray, judge: Judge
    ) -> None:
        strengths = candidates("C", DEFAULT_CS if self.C is None else self.C, positive)
        seed = checked_seed(self.random_state)
        design = DesignMatrix(x, solver_device(self.device))
        self.C_ = min(strengths, key=lambda strength: abs(math.log(strength)))
        self.cv_score_ = math.nan
        self.held_out_: tuple[np.ndarray, np.ndarray] | None = None
        start = None
        if self.C is None or np.ndim(self.C):
            sample, folds = _inner_folds(strata, groups, seed)
            if can_validate(strata[sample], folds):
                fits = _folds_needed(folds, groups[sample])
                inner = Logistic(design, targets, sample, (folds != np.arange(fits)[:, None]) * weights[sample])
                rows = sample[folds < fits]
                ratings, outputs, starts = [], [], []
                for solution in inner.path(strengths):
                    outputs.append(inner.held_out(solution, folds))
                    ratings.append(judge(targets[rows], outputs[-1]))
                    starts.append(solution.mean(0, keepdim=True))
                    if self.C is None and _overfitting(ratings):
                        break
                best = choose(ratings)
                self.C_, self.cv_score_, start = strengths[best], float(ratings[best].value), starts[best]
                self.held_out_ = rows, outputs[best]
            else:
                self.notes_.append(unvalidated("C", self.C_))
        problem = Logistic(design, targets, None, weights[None])
        solution = problem.solve(self.C_, start)
        if not problem.converged:
            self.notes_.append(f"The solver stopped before it converged at C = {self.C_:g}. Try a smaller C.")
        coef, intercept = design.in_original_units(solution[0])
        self.coef_, self.intercept_ = coef.cpu().numpy(), intercept.cpu().numpy()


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
        judge = partial(self._rating, weights=weights, scoring=self.scoring)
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


def _inner_folds(strata: np.ndarray, groups: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows that choose C, and the fold of each."""
    sample = stratified_sample(strata, None, max(_FOLDS * VALIDATION_ROWS, 20 * (int(strata.max()) + 1)), seed)
    return sample, stratified_folds(strata[sample], groups[sample], _FOLDS, seed)


def _folds_needed(folds: np.ndarray, groups: np.ndarray) -> int:
    """Large data needs only a fold or two to hold out enough images, unless its groups are few and so unlike."""
    enough = VALIDATION_ROWS if len(np.unique(groups)) >= 100 * _FOLDS else len(folds)
    return int(np.searchsorted(np.bincount(folds).cumsum()[:-1], 0.95 * enough)) + 1


def _overfitting(ratings: list[Rating]) -> bool:
    """Whether the last two values of C both did worse than an earlier one. Larger ones are the slowest to fit."""
    best = ratings[choose(ratings)]
    return len(ratings) > 2 and all(
        each.loss > 1.01 * best.loss and not each.value > best.value for each in ratings[-2:]
    )
