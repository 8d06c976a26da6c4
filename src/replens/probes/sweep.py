"""Fitting a logistic regression, with C chosen on inner folds."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from replens.compute.design import Design
from replens.compute.logistic import Logistic
from replens.compute.memory import backing_off, solver_device
from replens.compute.splits import stratified_folds, stratified_sample
from replens.core.features import Rows
from replens.probes.affine import Affine
from replens.probes.inputs import candidates, checked_seed, positive
from replens.probes.selection import VALIDATION_ROWS, Trial, can_validate, choose, unvalidated

DEFAULT_CS = (1e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1, 0.3, 1.0, 10.0, 100.0)
_FOLDS = 5

# (targets, probabilities) of the held-out images -> their trial
Judge = Callable[[np.ndarray, np.ndarray], Trial]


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
        design = Design(x, solver_device(self.device))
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
                start = self._tune(inner, folds, rows, strengths, partial(judge, targets[rows]))
            else:
                self.notes_.append(unvalidated("C", self.C_))
        problem = Logistic(design, targets, None, weights[None])
        solution = problem.solve(self.C_, start)
        if not problem.converged:
            self.notes_.append(f"The solver stopped before it converged at C = {self.C_:g}. Try a smaller C.")
        coef, intercept = design.in_original_units(solution[0])
        self.coef_, self.intercept_ = coef.cpu().numpy(), intercept.cpu().numpy()

    def _tune(
        self,
        inner: Logistic,
        folds: np.ndarray,
        rows: np.ndarray,
        strengths: list[float],
        judge: Callable[[np.ndarray], Trial],
    ) -> Tensor:
        """Set `C_`, `cv_score_` and `held_out_`, and return a solution from which the final fit can start."""
        trials, outputs, starts = [], [], []
        for solution in inner.path(strengths):
            outputs.append(inner.held_out(solution, folds))
            trials.append(judge(outputs[-1]))
            starts.append(solution.mean(0, keepdim=True))
            if self.C is None and _overfitting(trials):
                break
        best = choose(trials)
        self.C_, self.cv_score_, self.held_out_ = strengths[best], float(trials[best].value), (rows, outputs[best])
        return starts[best]


def _inner_folds(strata: np.ndarray, groups: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows that choose C, and the fold of each."""
    sample = stratified_sample(strata, None, max(_FOLDS * VALIDATION_ROWS, 20 * (int(strata.max()) + 1)), seed)
    return sample, stratified_folds(strata[sample], groups[sample], _FOLDS, seed)


def _folds_needed(folds: np.ndarray, groups: np.ndarray) -> int:
    """Large data needs only a fold or two to hold out enough images, unless its groups are few and so unlike."""
    enough = VALIDATION_ROWS if len(np.unique(groups)) >= 100 * _FOLDS else len(folds)
    return int(np.searchsorted(np.bincount(folds).cumsum()[:-1], 0.95 * enough)) + 1


def _overfitting(trials: list[Trial]) -> bool:
    """Whether the last two values of C both did worse than an earlier one. Larger ones are the slowest to fit."""
    best = trials[choose(trials)]
    return len(trials) > 2 and all(each.loss > 1.01 * best.loss and not each.value > best.value for each in trials[-2:])
