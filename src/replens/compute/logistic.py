"""L2-penalised logistic regression, for several values of C and several folds at once."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from replens.compute.blocks import as_tensor, empty, spans
from replens.compute.design import DesignMatrix
from replens.compute.lbfgs import Point, minimize
from replens.compute.memory import block_bytes, cached_values, resident_bytes
from replens.compute.products import MANY_ROWS, product, rounded_products

_PATH_TOLERANCE, _FINAL_TOLERANCE = 1.5e-3, 1e-5
_EASY_STRENGTH = 1e-3


class Logistic:
    """Minimises `C * (weighted sum of cross-entropies) + |slopes|^2 / 2`, as scikit-learn does.

    Targets are class codes, for a softmax, or a 0/1 matrix, for one sigmoid a label. `sample` limits the rows, and
    each row of `weights` says how much of those one fit learns from. The fits share every matrix product. A solution
    has the shape (fits, outputs, columns + 1), with the intercept last.
    """

    def __init__(
        self,
        design: DesignMatrix,
        targets: np.ndarray,
        sample: np.ndarray | None = None,
        weights: np.ndarray | None = None,
    ) -> None:
        self._design, self._multilabel = design, targets.ndim == 2
        self._sample = np.arange(len(targets)) if sample is None else sample
        self._rows = design.rows if len(self._sample) == len(targets) else design.rows[self._sample]
        count, columns = self._rows.shape
        self._weights = as_tensor(np.ones((1, count)) if weights is None else weights, design.device)[:, None]
        if self._multilabel:
            self._targets = as_tensor(targets[self._sample].T, design.device)
        else:
            self._targets = as_tensor(targets[None, self._sample], design.device, torch.int64)
        outputs = targets.shape[1] if self._multilabel else int(targets.max()) + 1
        self._shape = fits, outputs, _ = len(self._weights), outputs, columns + 1
        step = min(block_bytes(design.device) // (16 * columns), 2 * cached_values(design.device) // (fits * outputs))
        if design.triangular and count > 512 and design.device.type == "cpu":
            step = 256  # short blocks skip most of the zeros
        # A stride that is a power of two would crowd a few lines of the cache.
        self._spans, self._held = spans(count, max(256, step) // 32 * 32 + 16), []
        if design.device.type == "cpu" and 8 * count * columns <= resident_bytes(design.device):
            # With few outputs the products wait for memory, and they read it almost twice as fast by columns.
            self._held = [empty(block.shape, design.device).copy_(block) for block in map(self._block, self._spans)]
        self._axes = torch.nn.functional.pad(design.axes, (0, 1))  # the intercept has no part in them
        self.converged = True

    def path(self, strengths: Sequence[float]) -> Iterator[Tensor]:
        """The solution for each C, which must ascend. Each starts from the line through the two before, in log C."""
        # A weak penalty is reached in fewer steps by way of stronger ones than from zero.
        lead_in = [strengths[0] / 10**i for i in range(int(np.log10(strengths[0] / _EASY_STRENGTH)), 0, -1)]
        steps = [*lead_in, *strengths]
        earlier = latest = self._intercepts_alone()
        for i, strength in enumerate(steps):
            start = latest
            if i >= 2:
                before, last = np.diff(np.log(steps[i - 2 : i + 1]))
                start = torch.lerp(earlier, latest, 1 + min(1.0, float(last / before)))
            earlier, latest = latest, self._minimum(strength, start, _PATH_TOLERANCE)
            if i >= len(lead_in):
                yield latest

    def solve(self, strength: float, start: Tensor | None = None) -> Tensor:
        """The solution for one C, more precisely than `path` gives it."""
        start = next(self.path([strength])) if start is None else start
        # With many rows a step is costly, and single rows matter less.
        return self._minimum(strength, start, _FINAL_TOLERANCE * (10 if len(self._sample) > MANY_ROWS else 1))

    def held_out(self, solution: Tensor, folds: np.ndarray) -> np.ndarray:
        """The probabilities of the rows that some fit left out, each from the fit that is its fold's number."""
        rows = np.flatnonzero(folds < len(solution))
        own = solution.new_empty(len(rows), self._shape[1])
        for fold, fitted in enumerate(solution):
            at = np.flatnonzero(folds[rows] == fold)
            own[at] = product(self._rows[rows[at]], fitted[:, :-1]).add_(fitted[:, -1])
        return (own.sigmoid() if self._multilabel else own.softmax(1)).cpu().numpy()

    def _intercepts_alone(self) -> Tensor:
        solution = self._weights.new_zeros(self._shape)
        weights, intercepts = self._weights[:, 0], solution[..., -1]
        if self._multilabel:
            intercepts.copy_((weights @ self._targets.T / weights.sum(1, keepdim=True)).logit(1e-5))
        else:
            intercepts.index_add_(1, self._targets[0], weights).clamp_min_(1e-3).log_()
        return solution

    def _minimum(self, strength: float, start: Tensor, tolerance: float) -> Tensor:
        # scikit-learn fits two classes with one vector w. Here they get w/2 and -w/2, which halves the penalty.
        two_classes = self._shape[1] == 2 and not self._multilabel
        evaluate = partial(self._evaluate, penalty=(2 if two_classes else 1) / strength)
        with rounded_products(self._design.device, len(self._sample)):
            solution, converged = minimize(evaluate, start.flatten(), tolerance, floor=0.01 * len(self._sample))
        self.converged &= converged
        return solution.view(self._shape)

    def _block(self, span: slice) -> Tensor:
        """Some rows, transposed, without any columns that are zero in all of them."""
        used = self._sample[span.stop - 1] + 1 if self._design.triangular else None
        return self._rows[span][:, :used].T

    def _evaluate(self, at: Tensor, penalty: float) -> Point:
        fits, outputs, width = self._shape
        solution = at.view(-1, width)
        slopes, intercepts = solution[:, :-1].contiguous(), solution[:, -1:]
        value = slopes.square().sum().double() * (penalty / 2)
        gradient = solution * penalty
        gradient[:, -1] = 0
        curvature = at.new_zeros(fits, outputs)
        for span, block in zip(self._spans, self._held or map(self._block, self._spans), strict=True):
            used, weights = len(block), self._weights[..., span]
            logits = product(slopes[:, :used], block.T).add_(intercepts).view(fits, outputs, -1)
            losses, residuals = (_sigmoid if self._multilabel else _softmax)(logits, self._targets[:, span])
            value += losses.mul_(weights).sum()
            weighted = residuals * weights
            # The size of a residual is p or 1 - p, and the curvature is their product.
            sizes = residuals.abs_()
            curvature += (sizes.addcmul_(sizes, sizes, value=-1) @ weights.mT)[..., 0]
            weighted = weighted.view(fits * outputs, -1)
            few = self._held and len(weighted) < 32  # outputs, which oneDNN then takes faster on the right
            gradient[:, :used] += product(block, weighted).T if few else product(weighted, block)
            gradient[:, -1] += weighted.sum(1)
        return Point(at, float(value), gradient.view(-1), partial(self._precondition, curvature.view(-1, 1), penalty))

    def _precondition(self, curvature: Tensor, penalty: float, vectors: Tensor) -> Tensor:
        """Solve with the Hessian that each output would have if all rows were equally uncertain about it."""
        vectors = vectors.view(len(vectors), len(curvature), -1)
        curvature = curvature + 1e-3 * curvature.mean().clamp_min(1e-12)
        along = (curvature * self._design.variances).add_(penalty).reciprocal_()
        beyond = along[:, :1]  # the other directions are taken to vary like the weakest axis
        parts = product(vectors.flatten(0, 1), self._axes).view(len(vectors), *along.shape).mul_(along - beyond)
        solved = product(parts.flatten(0, 1), self._axes.T).view_as(vectors).addcmul_(vectors, beyond)
        solved[..., -1:] = vectors[..., -1:] / curvature
        return solved.flatten(1)


def _softmax(logits: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's loss, and its derivative by each logit. Overwrites `logits`."""
    classes = classes.expand(len(logits), 1, -1)
    own = logits.sub_(logits.amax(1, keepdim=True)).gather(1, classes)
    # The floor keeps probabilities out of the subnormal range, where products are many times slower.
    odds = logits.clamp_min_(-40).exp_()
    # Summing the rivals apart keeps the loss and gradient of confident rows from rounding to zero.
    rivals = odds.scatter_(1, classes, 0).sum(1, keepdim=True)
    own_odds = own.exp()
    losses = (own_odds - 1).add_(rivals).log1p_().sub_(own)
    return losses, odds.scatter_(1, classes, -rivals).div_(own_odds.add_(rivals))


def _sigmoid(logits: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
    """As `_softmax`, for independent labels."""
    signs = 1 - 2 * present
    odds = logits.mul_(signs).clamp_(-40, 80).exp_()
    total = odds + 1
    return total.log(), odds.div_(total).mul_(signs)
