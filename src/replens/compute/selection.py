"""Keeping each row's highest scores as tiles of scores go by."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

_LAST = (1 << 32) - 1
_LOWEST = torch.finfo(torch.float32).min
_EMPTY = (-0x7F800001 << 32) | _LAST  # the key of -inf in column 0, which is above that of any other -inf
_BUNDLE = 16


class Best:
    """The best `k` float32 scores offered so far for each row; a score of -inf is never kept.

    A score and its column share one integer that sorts by score and then by earlier column, so ties come out the
    same in whatever order the tiles arrive.
    """

    def __init__(self, count: int, k: int, device: torch.device | str) -> None:
        self.k = k
        self._keys = torch.full((count, k), _EMPTY, device=device)

    def floor(self, rows: slice) -> Tensor:
        """The score below which nothing more can enter, as a column."""
        return _scores(self._keys[rows].amin(1, keepdim=True))

    def offer(self, rows: slice, first_column: int, scores: Tensor) -> None:
        """Take in a tile."""
        if scores.shape[1] < 8 * self.k:
            keys = _pack(scores, first_column + torch.arange(scores.shape[1], device=scores.device))
            self._keys[rows] = _highest(torch.cat([self._keys[rows], keys], 1), self.k)
        else:
            row, column = contenders(scores, self.k, self.floor(rows).maximum)
            self.add(rows, row, first_column + column, scores[row, column])

    def add(self, rows: slice, row: Tensor, column: Tensor, scores: Tensor) -> None:
        """Take in single scores. `row` counts from the start of `rows`, and is sorted."""
        keys = self._keys[rows]
        counts = row.bincount(minlength=len(keys))
        merged = torch.nn.functional.pad(keys, (0, int(counts.max())), value=_EMPTY)
        starts = counts.cumsum(0) - counts
        merged[row, torch.arange(self.k, self.k + len(row), device=row.device) - starts[row]] = _pack(scores, column)
        self._keys[rows] = _highest(merged, self.k)

    def result(self) -> tuple[Tensor, Tensor]:
        """Scores and columns on the CPU, best first. An unfilled slot holds -inf and -1."""
        keys = ascending(self._keys).flip(1).cpu()
        return _scores(keys), (_LAST - (keys & _LAST)).masked_fill_(keys == _EMPTY, -1)


def contenders(scores: Tensor, k: int, threshold: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
    """The rows and columns, in order, of the scores that reach `threshold(a score that k of their row reach)`.

    One quick pass finds the maxima of bundles of columns, and few bundles need opening. A bundle's members lie far
    apart, so that the pass is vectorised.
    """
    width = scores.shape[1]
    size = max(1, min(_BUNDLE, width // (4 * k)))
    count = width // size
    bundles = scores[:, : size * count].unflatten(1, (size, count))
    # Comparing bits as integers is several times faster. It errs only in a bundle with nothing above 0.
    bits = bundles.view(torch.int32 if scores.dtype == torch.float32 else torch.int16)
    maxima = (bits.amax(1) if scores.stride(1) == 1 else bits.permute(1, 2, 0).amax(0).T).view(scores.dtype).float()
    floor = threshold(_highest(maxima, k).amin(1, keepdim=True)).clamp_(min=_LOWEST)
    row, bundle = _where(maxima.clamp_min_(0) >= floor)
    hit, member = _where(bundles[row, :, bundle] >= floor[row])
    last_row, last = _where(scores[:, size * count :] >= floor)
    places = torch.cat([(row * width + bundle)[hit] + member * count, last_row * width + size * count + last])
    places = ascending(places)
    return places // width, places % width


# On the CPU, NumPy's vectorised sorting and scanning are several times faster than torch's.


def ascending(values: Tensor) -> Tensor:
    """`values` sorted along their last axis, which may happen in place."""
    if not values.is_cpu:
        return values.sort().values
    values.numpy().sort()
    return values


def _highest(values: Tensor, k: int) -> Tensor:
    if not values.is_cpu:
        return values.topk(k, sorted=False).values
    return torch.from_numpy(np.partition(values.numpy(), -k)[:, -k:])


def _where(mask: Tensor) -> tuple[Tensor, ...]:
    if not mask.is_cpu:
        return mask.nonzero(as_tuple=True)
    return tuple(map(torch.from_numpy, np.divmod(np.flatnonzero(mask.numpy()), mask.shape[1])))


def _pack(scores: Tensor, columns: Tensor) -> Tensor:
    return (_reorder((scores + 0.0).view(torch.int32)).long() << 32) | (_LAST - columns)  # adding 0 turns -0 into 0


def _scores(keys: Tensor) -> Tensor:
    return _reorder((keys >> 32).int()).view(torch.float32)


def _reorder(bits: Tensor) -> Tensor:
    """Float bits to integers in the floats' order, and back."""
    return bits ^ ((bits >> 31) & 0x7FFFFFFF)
