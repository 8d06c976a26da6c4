"""Exact search in which a product of 8-bit integers rules out nearly every pair, and only the rest are scored.

With m the gallery's mean, q.g = (q - m).(g - m) + q.m + g.m - m.m. The product is one of short vectors, which loses
little to rounding: by Cauchy-Schwarz, at most each vector's rounding error times the other's length. An error e times
a length l is at most 32 e^2 + l^2 / 128, with equality where e is a 64th of l, as is usual. So a cosine is at most the
rounded product plus one offset for each of its two rows.
"""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor
from torch.linalg import vector_norm

from replens.compute.blocks import cached_spans, empty
from replens.compute.selection import Best, Tile

WIDEST = 1 << 17  # beyond it, sums could overflow 32 bits
_FLOAT32_ERROR = 1e-5  # well above that of a cosine
_SINGLE_COST = 40  # of scoring one pair alone, against scoring it within a matrix product


class Screen:
    """Some of the gallery's rows, from `first` on, ready to be searched by up to `height` queries at a time."""

    def __init__(self, rows: Tensor, lengths: Tensor, first: int, height: int) -> None:
        self._rows, self._lengths, self._first = rows, lengths, first
        sample = slice(None, None, len(rows) // 256 + 1)
        self._mean = (rows[sample] / lengths[sample]).mean(0)
        self._integers, self._steps, self._offsets, _ = self._rounded(rows, lengths)
        self._sums = empty((height + -height % 32, len(self._integers)), rows.device, torch.int32)

    def search(self, queries: Tensor, lengths: Tensor, best: Best, exclude: Callable[[Tensor], Tensor]) -> bool:
        """Add to `best` each pair that could enter it. If the full product is quicker, add none and return False."""
        integers, steps, offsets, doubts = self._rounded(queries, lengths)
        sums = torch._int_mm(integers, self._integers.T, out=self._sums[: len(integers)])
        bounds = sums.view(torch.float32).copy_(sums)[: len(queries), : len(self._rows)]
        torch.addcmul(self._offsets.T, bounds.mul_(self._steps.T), steps, out=bounds)
        tile = Tile(exclude(bounds), best.k)
        # A bound lies two rows' doubts above its cosine, give or take the rounding, which averages out over columns.
        # Where this guess at the kth cosine proves too high, a second round takes in what was missed.
        margin = (2 + 10 / queries.shape[1] ** 0.5) * doubts
        floor = guess = best.floor().maximum(tile.reached_by_k + offsets - margin)
        before = best.keys.clone()
        for _ in range(2):
            row, column = tile.reaching(floor - offsets)
            if len(row) * _SINGLE_COST > bounds.numel():
                best.keys[:] = before
                return False
            products = _pair_products(queries, self._rows, row, column)
            best.add(row, self._first + column, products / lengths[row, 0] / self._lengths[column, 0])
            held = best.floor() >= guess
            if held.all():
                break
            bounds[row, column] = -torch.inf
            floor = best.floor().masked_fill(held, torch.inf)
        return True

    def _rounded(self, rows: Tensor, lengths: Tensor) -> tuple[Tensor, ...]:
        """Unit rows less the mean, as integers. For each row: the step from one integer to the next, what the row
        adds to a bound, and its doubt, which is the part of that which allows for rounding.
        """
        count, width = rows.shape
        # A GPU multiplies integers only in whole tiles.
        integers = empty((count + -count % 32, width + -width % 8), rows.device, torch.int8).zero_()
        steps, along, spreads, errors = rows.new_empty(4, count, 1)
        blocks = cached_spans(rows, rows.device)
        room = empty((2, blocks[0].stop, width), rows.device)
        for span in blocks:
            centred, rounded = room[:, : span.stop - span.start]
            torch.addcmul(-self._mean, rows[span], 1 / lengths[span], out=centred)
            along[span, 0] = rows[span] @ self._mean
            steps[span] = torch.abs(centred, out=rounded).amax(1, keepdim=True).div_(127).clamp_min_(1e-12)
            integers[span, :width] = torch.round(centred.mul_(1 / steps[span]), out=rounded)
            spreads[span] = vector_norm(centred, dim=1, keepdim=True)
            errors[span] = vector_norm(centred.sub_(rounded), dim=1, keepdim=True)
        doubts = steps**2 * (32 * errors**2 + (spreads + errors) ** 2 / 128) + _FLOAT32_ERROR
        return integers, steps, along / lengths - self._mean @ self._mean / 2 + doubts, doubts


def _pair_products(a: Tensor, b: Tensor, row: Tensor, column: Tensor) -> Tensor:
    """`(a @ b.T)[row, column]` for pairs in rising order, without the rest of the product."""
    if not len(row):
        return a.new_empty(0)
    starts = torch.searchsorted(row, torch.arange(len(a) + 1, device=a.device))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse")  # torch announces that its sparse layouts are in beta
        pattern = torch.sparse_csr_tensor(starts, column, a.new_zeros(len(row)), (len(a), len(b)))
        return torch.sparse.sampled_addmm(pattern, a, b.T).values()
