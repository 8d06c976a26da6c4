"""Keeping each row's highest scores as tiles of scores go by.

On the CPU, NumPy's vectorised sorting and scanning are several times faster than torch's, so those steps use either.
"""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

_LAST = (1 << 32) - 1
_LOWEST = torch.finfo(torch.float32).min
_EMPTY = (-0x7F800001 << 32) | _LAST  # the key of -inf in column 0, which is above that of any other -inf
_BUNDLE = 16


class Best(NamedTuple):
    """The best `k` float32 scores offered so far for each row; a score of -inf is never kept.

    A score and its column share one key, an integer that sorts by score and then by earlier column, so ties come out
    the same in whatever order the tiles arrive. Each row's keys ascend.
    """

    keys: Tensor
    k: int

    @classmethod
    def of_none(cls, count: int, k: int, device: torch.device) -> Self:
        return cls(torch.full((count, k), _EMPTY, device=device), k)

    def part(self, rows: slice) -> Self:
        """Some rows, whose changes are changes to these."""
        return self._replace(keys=self.keys[rows])

    def floor(self) -> Tensor:
        """The score below which nothing more can enter, as a column."""
        return _scores(self.keys[:, :1])

    def offer(self, first_column: int, scores: Tensor) -> None:
        """Take in a tile."""
        tile = Tile(scores, self.k)
        row, column = tile.reaching(tile.reached_by_k.maximum(self.floor()))
        self.add(row, first_column + column, scores[row, column])

    def add(self, row: Tensor, column: Tensor, scores: Tensor) -> None:
        """Take in single scores. `row` is sorted."""
        counts = row.bincount(minlength=len(self.keys))
        merged = torch.cat([self.keys, self.keys.new_full((len(counts), int(counts.max())), _EMPTY)], 1)
        starts = counts.cumsum(0) - counts
        merged[row, torch.arange(self.k, self.k + len(row), device=row.device) - starts[row]] = _pack(scores, column)
        self.keys[:] = ascending(merged)[:, -self.k :]

    def result(self) -> tuple[Tensor, Tensor]:
        """Scores and columns on the CPU, best first. An unfilled slot holds -inf and -1."""
        keys = self.keys.flip(1).cpu()
        return _scores(keys), (_LAST - (keys & _LAST)).masked_fill_(keys == _EMPTY, -1)


class Tile:
    """Scores among which the highest are quick to find. In each row, `k` or a few more reach `reached_by_k`.

    One quick pass finds the maxima of bundles of columns, and few bundles need opening. A bundle's members lie far
    apart, so that the pass is vectorised and like neighbours do not hide each other.
    """

    def __init__(self, scores: Tensor, k: int) -> None:
        k = min(k, scores.shape[1])
        self._bundles = _bundled(scores, max(4 * k, scores.shape[1] // _BUNDLE))
        self._rest = scores[:, self._bundles[0].numel() :]
        self._maxima = self._bundles.amax(1)
        self.reached_by_k = ascending(_bundled(self._maxima, max(4 * k, 128)).amax(1))[:, -k, None]

    def reaching(self, floor: Tensor) -> tuple[Tensor, Tensor]:
        """The rows and columns, in order, of the finite scores that reach their row's `floor`."""
        floor = floor.clamp(min=_LOWEST)
        _, size, count = self._bundles.shape
        row, bundle = _at_least(self._maxima, floor)
        hit, member = _at_least(self._bundles[row, :, bundle], floor[row])
        last_row, last = _at_least(self._rest, floor)
        places = torch.cat([((row << 32) + bundle)[hit] + member * count, (last_row << 32) + size * count + last])
        places = ascending(places)
        return places >> 32, places & _LAST


def ascending(values: Tensor) -> Tensor:
    """`values` sorted along their last axis, which may happen in place."""
    if not values.is_cpu:
        return values.sort().values
    values.numpy().sort()
    return values


def best_first(scores: Tensor, depth: int) -> tuple[Tensor, Tensor]:
    """As `Best.result`, for a few places among all of a row's scores. Overwrites `scores`."""
    left, rows = scores.cpu().numpy(), np.arange(len(scores))
    values, columns = np.empty((len(left), depth), left.dtype), np.empty((len(left), depth), np.int64)
    for place in range(depth):
        columns[:, place] = column = left.argmax(1)
        values[:, place] = left[rows, column]
        left[rows, column] = -np.inf
    columns[~(values > -np.inf)] = -1
    return torch.from_numpy(values), torch.from_numpy(columns)


def as_integers(scores: Tensor) -> Tensor:
    """An int32 for each float32, in the same order."""
    return _reorder((scores + 0.0).view(torch.int32))  # adding 0 turns -0 into 0


def _bundled(scores: Tensor, count: int) -> Tensor:
    """Rows x members x about `count` bundles, without the few columns that are left over."""
    size = max(1, scores.shape[1] // count)
    return scores[:, : scores.shape[1] // size * size].unflatten(1, (size, -1))


def _at_least(values: Tensor, floor: Tensor) -> tuple[Tensor, ...]:
    if not values.is_cpu:
        return (values >= floor).nonzero(as_tuple=True)
    places = np.flatnonzero(values.numpy() >= floor.numpy())
    return tuple(map(torch.from_numpy, np.divmod(places, values.shape[1])))


def _pack(scores: Tensor, columns: Tensor) -> Tensor:
    return (as_integers(scores).long() << 32) | (_LAST - columns)


def _scores(keys: Tensor) -> Tensor:
    return _reorder((keys >> 32).int()).view(torch.float32)


def _reorder(bits: Tensor) -> Tensor:
    """Float bits to integers in the floats' order, and back."""
    return bits ^ ((bits >> 31) & 0x7FFFFFFF)
