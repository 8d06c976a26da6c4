"""Standardised features, in the smallest space that holds a linear model's solution."""

import numpy as np
import torch
from torch import Tensor

from replens.compute.blocks import Transformed, as_tensor, cached_spans, empty, uploaded
from replens.compute.products import gram, product
from replens.core.features import Rows

_SAMPLE_VALUES = 1 << 26


class Standardised(Transformed):
    """`x` with zero mean and unit variance in each column. A column in which only rounding varies becomes 0."""

    def __init__(self, x: Rows, device: torch.device) -> None:
        x = uploaded(x, device)
        origin = as_tensor(x[:1], device)[0].double()
        total, squares = origin.new_zeros(2, len(origin))
        blocks = cached_spans(x, device)
        room = empty((blocks[0].stop, len(origin)), device, torch.float64)
        for span in blocks:
            block = room[: span.stop - span.start].copy_(as_tensor(x[span], device)).sub_(origin)
            total += block.sum(0)
            squares += block.square_().sum(0)
        shift = total / x.shape[0]
        deviation = (squares / x.shape[0] - shift.square()).clamp_min(0).sqrt()
        limits = torch.finfo(torch.float32)
        mean = self._mean = (shift + origin).float()
        gain = self._gain = torch.where(deviation > limits.eps * mean.abs() + limits.tiny, 1 / deviation, 0).float()
        super().__init__(x, device, lambda values, device: (as_tensor(values, device) - mean).mul_(gain))
        self.hold()

    def in_original_units(self, slopes: Tensor) -> tuple[Tensor, Tensor]:
        """The float64 coefficients and intercepts on `x` that give what `slopes` give here."""
        coefficients = slopes.double() * self._gain
        return coefficients, -coefficients @ self._mean.double()


class DesignMatrix:
    """`rows` are the standardised features, rotated into a triangle if there are more columns than rows.

    An L2-penalised solution lies in the span of the rows, and the penalty ignores rotations, so nothing is lost.
    `axes` (one a row) and `variances` are the leading principal components, in ascending order. They only steer the
    solver, so estimates from a sample will do.
    """

    def __init__(self, x: Rows, device: torch.device | str = "cpu") -> None:
        self.device = torch.device(device)
        self._standard = Standardised(x, self.device)
        self.triangular = self._standard.held and x.shape[0] <= x.shape[1]
        self.rows: Transformed | Tensor = _triangle(self._standard[:]) if self.triangular else self._standard
        self.axes, self.variances = _spectrum(self.rows)

    def in_original_units(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        """The float64 coefficients and intercepts on `x` of `weights` on `rows`, whose last column is the intercept."""
        slopes = weights[:, :-1]
        if self.triangular:
            slopes = torch.linalg.solve_triangular(self.rows[:], slopes, upper=False, left=False) @ self._standard[:]
        coefficients, offsets = self._standard.in_original_units(slopes)
        return coefficients, weights[:, -1] + offsets


def _triangle(x: Tensor) -> Tensor:
    """Rows with the inner products of `x`'s, of which row `i` is zero beyond column `i`.

    Centred or repeated rows are dependent, so the diagonal is raised by as little as outweighs its rounding.
    """
    products = gram(x).double()
    raised = 1e-7 * (products.diagonal().mean() + 1)
    while True:
        products.diagonal().add_(raised)
        factor, failed = torch.linalg.cholesky_ex(products)
        if not failed:
            return factor.float().contiguous()
        raised *= 4


def _spectrum(x: Transformed | Tensor) -> tuple[Tensor, Tensor]:
    """As many components as cost the solver little beside a pass over the rows, by a randomised sketch."""
    count, columns = x.shape
    rank = min(max(count // 32, 64), 1024, max(1, _SAMPLE_VALUES // (2 * columns)))
    size = max(2 * rank, min(16 * rank, _SAMPLE_VALUES // columns))
    rows = x[np.sort(np.random.default_rng(0).choice(count, size, replace=False))] if size < count else x[:]
    if columns <= 2 * rank:
        basis = torch.eye(columns, device=rows.device)
    else:
        sketch = torch.randn(rank, len(rows), generator=torch.Generator().manual_seed(0)).to(rows.device) @ rows
        basis = torch.linalg.qr(product(product(sketch, rows), rows.T).T).Q
        rows = product(rows, basis.T)
    variances, rotation = torch.linalg.eigh(gram(rows.T).double() / len(rows))
    return (basis @ rotation.float()).T.contiguous(), variances.float().clamp_min(1e-4)
