"""L2-penalised multinomial logistic regression, for several values of C and several folds at once."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from replens.compute.blocks import row_blocks
from replens.compute.design import Design
from replens.compute.lbfgs import Point, minimize

_BLOCK_VALUES = 1 << 20
_PATH_TOLERANCE, _FINAL_TOLERANCE = 1.5e-3, 1e-5
_EASY_STRENGTH = 1e-3


class Logistic:
    """Minimises `C * (sum of cross-entropies) + |slopes|^2 / 2`, as scikit-learn does.

    Weights have the shape (fits, classes, columns + 1), with the intercept last. `sample` limits the rows, and each
    row of the mask `training` says which of those one fit learns from. The fits share every matrix product.
    """

    def __init__(
        self, design: Design, labels: np.ndarray, sample: np.ndarray | None = None, training: np.ndarray | None = None
    ) -> None:
        self._design, self._multilabel = design, labels.ndim == 2
        self._classes = labels.shape[1] if self._multilabel else int(labels.max()) + 1
        whole = sample is None or len(sample) == len(labels)
        self._rows = design.rows if whole else design.rows[sample]
        self._positions = np.arange(len(labels)) if sample is None else sample
        self._labels = torch.as_tensor(labels if whole else labels[sample], device=design.device)
        mask = np.ones((1, len(self._labels))) if training is None else training
        self._training = torch.as_tensor(mask, dtype=torch.float32, device=design.device)
        self.converged = True

    def path(self, strengths: Sequence[float]) -> Iterator[Tensor]:
        """The weights for each C, which must ascend. Each starts from the line through the two before, in log C."""
        # A weak penalty is reached in fewer steps by way of stronger ones than from zero.
        lead_in = [strengths[0] / 10**i for i in range(int(np.log10(strengths[0] / _EASY_STRENGTH)), 0, -1)]
        steps, solved = [*lead_in, *strengths], list[Tensor]()
        for i, strength in enumerate(steps):
            start = solved[-1] if solved else None
            if len(solved) == 2:
                before, last = np.diff(np.log(steps[i - 2 : i + 1]))
                start = torch.lerp(solved[0], solved[1], 1 + min(1.0, float(last / before)))
            solved = [*solved[-1:], self._minimum(strength, start, _PATH_TOLERANCE)]
            if i >= len(lead_in):
                yield solved[-1]

    def solve(self, strength: float, start: Tensor | None = None) -> Tensor:
        """The weights for one C, more precisely than `path` gives them."""
        start = next(self.path([strength])) if start is None else start
        # With many rows a step is costly, and single rows matter less.
        return self._minimum(strength, start, _FINAL_TOLERANCE * (10 if len(self._labels) > 50_000 else 1))

    def _minimum(self, strength: float, start: Tensor | None, tolerance: float) -> Tensor:
        if start is None:
            counts = self._training.new_zeros(len(self._training), self._classes)
            start = counts.new_zeros(*counts.shape, self._rows.shape[1] + 1)
            if self._multilabel:
                start[..., -1] = (self._training @ self._labels / self._training.sum(1, keepdim=True)).logit(1e-5)
            else:
                start[..., -1] = counts.index_add_(1, self._labels, self._training).clamp_min(1e-3).log()
        # scikit-learn fits two classes with one vector w. Here they get w/2 and -w/2, which halves the penalty.
        evaluate = partial(self._evaluate, penalty=(2 if self._classes == 2 and not self._multilabel else 1) / strength)
        point, converged = minimize(evaluate, evaluate(start), tolerance, floor=0.01 * len(self._labels))
        self.converged &= converged
        return point.at

    def logits(self, weights: Tensor, rows: np.ndarray) -> Tensor:
        """One fit's scores, shaped (rows, classes), for these positions in the sample."""
        return torch.addmm(weights[:, -1], self._rows[rows], weights[:, :-1].T)

    def _evaluate(self, weights: Tensor, penalty: float) -> Point:
        fits, classes, width = weights.shape
        slopes, intercepts = weights.view(-1, width)[:, :-1].contiguous(), weights.view(-1, width)[:, -1:]
        value = slopes.square().sum().double() * (penalty / 2)
        slope_gradient, intercept_gradient = slopes * penalty, weights.new_zeros(fits, classes)
        curvature = weights.new_zeros(fits, classes)
        step = max(256, _BLOCK_VALUES // max(width, fits * classes))
        if weights.is_cuda:
            step *= 64
        elif self._design.triangular and len(self._labels) > 512:
            step = 256  # short blocks skip most of the zeros
        for span, block in row_blocks(self._rows, weights.device, rows=step):
            training, labels = self._training[:, None, span], self._labels[span]
            used = slice(self._positions[span.stop - 1] + 1 if self._design.triangular else None)
            logits = torch.addmm(intercepts, slopes[:, used], block[:, used].T).view(fits, classes, -1)
            losses, residuals = (_sigmoid if self._multilabel else _softmax)(logits, labels)
            value += (losses * training).sum()
            size = residuals.abs()
            curvature += ((size - size.square()) * training).sum(2)
            residuals *= training
            slope_gradient[:, used].addmm_(residuals.view(fits * classes, -1), block[:, used])
            intercept_gradient += residuals.sum(2)
        gradient = torch.cat([slope_gradient.view(fits, classes, -1), intercept_gradient[..., None]], 2)
        return Point(weights, value.item(), gradient, partial(self._precondition, curvature.view(-1, 1), penalty))

    def _precondition(self, curvature: Tensor, penalty: float, vector: Tensor) -> Tensor:
        """Solve with the Hessian that each class would have if all rows were equally uncertain about it."""
        design, flat = self._design, vector.view(len(curvature), -1)
        curvature = curvature.clamp_min(0) + 1e-3 * curvature.mean().clamp_min(1e-12)
        beyond = 1 / (curvature * design.rest + penalty)
        along = (flat[:, :-1] @ design.axes.T).mul_(1 / (curvature * design.variances + penalty) - beyond)
        slopes = (flat[:, :-1] * beyond).addmm_(along, design.axes)
        return torch.cat([slopes, flat[:, -1:] / curvature], 1).view(vector.shape)


def _softmax(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    labels = labels.expand(len(logits), 1, -1)
    own = logits.sub_(logits.amax(1, keepdim=True)).gather(1, labels)
    odds = logits.clamp_min_(-40).exp_()
    rivals = odds.scatter_(1, labels, 0).sum(1, keepdim=True)
    return (rivals + own.expm1()).log1p_().sub_(own), odds.scatter_(1, labels, -rivals).div_(rivals + own.exp())


def _sigmoid(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    signs = 1 - 2 * labels.T
    against = logits.mul_(signs).clamp_min_(-40)
    return torch.nn.functional.softplus(against), against.sigmoid_().mul_(signs)
