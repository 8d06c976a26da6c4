"""Exact search in which a 16-bit product rules out nearly every pair, and only the rest are scored in float32.

With m the gallery's mean, q.g = (q - m).(g - m) + m.(g - m) + q.m. The last term is the same for all of a query's
pairs, and the others are one product of short vectors, which loses little to rounding. By Cauchy-Schwarz, the loss
is at most the sum of each vector's rounding error times the other's length.
"""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor

from replens.compute.blocks import cached_spans
from replens.compute.cosines import unit_rows
from replens.compute.selection import contenders

_FLOAT32_ERROR = 1e-5  # well above that of a cosine
_SINGLE_COST = 16  # of scoring one pair alone, against scoring it within a matrix product


class Screen:
    """Some of the gallery's rows, ready to be searched."""

    def __init__(self, gallery: Tensor, dtype: torch.dtype) -> None:
        self._gallery, self._dtype = gallery, dtype
        sample = unit_rows(gallery[:: len(gallery) // 256 + 1])
        self._mean = sample.mean(0)
        # One more column carries m.(g - m). Its factors are scaled to lengthen neither vector much, nor overflow.
        self._scale = (sample - self._mean).norm(dim=1).mean() / 3 + 1e-3
        self._coarse = gallery.new_empty(len(gallery), gallery.shape[1] // 8 * 8 + 8, dtype=dtype)
        self._norms = gallery.new_empty(len(gallery))
        self._length, self._error = sample.new_zeros(2)
        for span in cached_spans(gallery, gallery.device):
            unit = unit_rows(gallery[span])
            self._norms[span] = (unit * gallery[span]).sum(1)  # squares could leave the range of floats
            unit -= self._mean
            self._coarse[span], lengths, errors = self._rounded(unit, unit @ self._mean / self._scale)
            self._length, self._error = self._length.maximum(lengths.max()), self._error.maximum(errors.max())
        self._norms.masked_fill_(self._norms == 0, 1)

    def search(
        self, queries: Tensor, k: int, floor: Tensor, exclude: Callable[[Tensor], Tensor]
    ) -> tuple[Tensor, Tensor, Tensor] | None:
        """The row, column and cosine of each pair that may reach both `floor` and its row's best `k`.

        None if so many may that the full product is quicker.
        """
        coarse, lengths, errors = self._rounded(queries - self._mean, self._scale)
        slack = errors * self._length + (lengths + errors) * self._error + _FLOAT32_ERROR
        floor = floor - (queries @ self._mean)[:, None]
        estimates = exclude(coarse @ self._coarse.T)
        if not estimates.is_cpu:  # a GPU may round partial sums too
            slack += torch.finfo(self._dtype).eps * lengths * self._length

        def threshold(reached: Tensor) -> Tensor:
            return self._below(floor.maximum(self._below(reached) - slack) - slack)

        row, column = contenders(estimates, k, threshold)
        if len(row) * _SINGLE_COST > estimates.numel():
            return None
        products = _pair_products(queries.to(self._gallery.dtype), self._gallery, row, column)
        return row, column, (products / self._norms[column]).float()

    def _rounded(self, centred: Tensor, last: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Rows with their last column in 16 bits; their lengths; and the lengths of their rounding errors."""
        exact = torch.nn.functional.pad(centred, (0, self._coarse.shape[1] - centred.shape[1]))
        exact[:, -1] = last
        coarse = exact.to(self._dtype)
        return coarse, exact.norm(dim=1, keepdim=True), exact.sub_(coarse).norm(dim=1, keepdim=True)

    def _below(self, values: Tensor) -> Tensor:
        """Lower by as much as rounding the product's result can move it."""
        return values - values.abs() * (torch.finfo(self._dtype).eps / 2)


def _pair_products(a: Tensor, b: Tensor, row: Tensor, column: Tensor) -> Tensor:
    """`(a @ b.T)[row, column]` for pairs in rising order, without the rest of the product."""
    if not len(row):
        return a.new_empty(0)
    starts = torch.searchsorted(row, torch.arange(len(a) + 1, device=a.device))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse")  # torch announces that its sparse layouts are in beta
        pattern = torch.sparse_csr_tensor(starts, column, a.new_zeros(len(row)), (len(a), len(b)))
        return torch.sparse.sampled_addmm(pattern, a, b.T).values()
