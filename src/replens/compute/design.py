"""Standardised features, in the smallest space that holds a linear model's solution."""

import numpy as np
import torch
from torch import Tensor

from replens.compute.blocks import row_blocks
from replens.compute.prepared import Prepared, cached_rows
from replens.core.features import Rows

_SAMPLE_VALUES = 1 << 26


class Standardised(Prepared):
    """`x` with zero mean and unit variance in each column."""

    def __init__(self, x: Rows, device: torch.device) -> None:
        mean, gain = self._mean, self._gain = _moments(x, device)
        super().__init__(x, lambda block: (block - mean).mul_(gain), device)

    def in_original_units(self, slopes: Tensor) -> tuple[Tensor, Tensor]:
        """The float64 coefficients and intercepts on `x` that give what `slopes` give here."""
        coefficients = slopes.double() * self._gain
        return coefficients, -coefficients @ self._mean.double()


class Design:
    """`rows` are `x` with zero mean and unit variance in each column, rotated if that drops many columns.

    An L2-penalised solution lies in the span of the rows, and the penalty ignores rotations, so nothing is lost.
    `axes` (one a row) and `variances` are the leading principal components, and `rest` the variance beyond them.
    They only steer the solver, so estimates from a sample will do.
    """

    def __init__(self, x: Rows, device: torch.device | str = "cpu") -> None:
        self.device = torch.device(device)
        self._standard = standard = Standardised(x, self.device)
        self.rows: Prepared | Tensor = standard
        self._reflectors = None
        count, columns = x.shape
        if standard.resident is not None and count <= columns:
            self._reflectors = torch.geqrf(standard.resident.T)
            self.rows = self._reflectors[0][:count].T.tril().contiguous()
        self.axes, self.variances, self.rest = _spectrum(self.rows)

    @property
    def triangular(self) -> bool:
        """Whether row `i` is zero beyond column `i`, which halves the work of a product."""
        return self._reflectors is not None

    def in_original_units(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        """The float64 coefficients and intercepts on `x` of `weights` on `rows`, whose last column is the intercept."""
        slopes = weights[:, :-1]
        if self._reflectors is not None:
            padded = torch.nn.functional.pad(slopes, (0, self._standard.shape[1] - slopes.shape[1]))
            slopes = torch.ormqr(*self._reflectors, padded.T).T
        coefficients, offsets = self._standard.in_original_units(slopes)
        return coefficients, weights[:, -1] + offsets


def _moments(x: Rows, device: torch.device) -> tuple[Tensor, Tensor]:
    """Each column's mean and inverse standard deviation; the latter is 0 where only rounding varies."""
    origin, total, squares = None, *torch.zeros(2, x.shape[1], dtype=torch.float64, device=device)
    for _, block in row_blocks(x, device, rows=cached_rows(x)):
        wide = block.double()
        origin = wide[0].clone() if origin is None else origin
        total += wide.sub_(origin).sum(0)
        squares += wide.square_().sum(0)
    shift = total / x.shape[0]
    mean, deviation = shift + origin, (squares / x.shape[0] - shift.square()).clamp_min(0).sqrt()
    limits = torch.finfo(torch.float32)
    return mean.float(), torch.where(deviation > limits.eps * mean.abs() + limits.tiny, 1 / deviation, 0).float()


def _spectrum(x: Prepared | Tensor) -> tuple[Tensor, Tensor, float]:
    """As many components as cost the solver little beside a pass over the rows, by a randomised sketch."""
    count, columns = x.shape
    rank = min(max(count // 32, 64), 1024, max(1, _SAMPLE_VALUES // (2 * columns)))
    size = max(2 * rank, min(16 * rank, _SAMPLE_VALUES // columns))
    rows = x[np.sort(np.random.default_rng(0).choice(count, size, replace=False))] if size < count else x[:]
    if columns <= 2 * rank:
        basis = torch.eye(columns, device=rows.device)
    else:
        sketch = torch.randn(rank, len(rows), generator=torch.Generator().manual_seed(0)).to(rows.device) @ rows
        basis = torch.linalg.qr(((sketch @ rows.T) @ rows).T).Q
        rows = rows @ basis
    variances, rotation = torch.linalg.eigh((rows.T @ rows).double() / len(rows))
    variances = variances.float().clamp_min(1e-4)
    return (basis @ rotation.float()).T.contiguous(), variances, variances[0].item()
