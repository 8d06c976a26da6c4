"""The sign-flip test, which compares two models on the same images."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betainc, ndtr

from replens.core.errors import InputError

_MOST_ENUMERATED = 20
_TINY = 1e-9


def sign_flip(
    sums: np.ndarray, inflation: np.ndarray | float = 1.0, extra_variance: np.ndarray | float = 0.0, mid_p: bool = False
) -> np.ndarray:
    """For each row, the chance that random signs on its entries give a total as far from 0 as its own.

    The total is first shrunk by the noise that flips cannot see: a factor on its variance, and a further term. The
    answer is exact for entries of one size (McNemar's test) and for few entries. Otherwise it is the normal tail,
    which is heavier than the true one where decisions are made. `mid_p` counts the observed total only half, which
    takes McNemar's test on many entries from about 4% up to its stated 5%.
    """
    sizes = np.abs(sums)
    counts, largest = np.count_nonzero(sizes > _TINY, axis=1), sizes.max(1)
    squares = np.einsum("ij,ij->i", sums, sums).clip(_TINY**2)
    totals = np.abs(sums.sum(1)) * np.sqrt(squares / (inflation * squares + extra_variance))
    p = np.ones(len(sums))
    alike = squares >= counts * largest**2 * (1 - _TINY)
    undecided = totals > _TINY
    rows = undecided & alike & (counts > 0)
    if rows.any():
        wins = (counts[rows] + totals[rows] / largest[rows]) / 2
        losses = counts[rows] - wins
        at_least, more = betainc(wins, losses + 1, 0.5), betainc(wins + 1, losses.clip(_TINY), 0.5)
        p[rows] = at_least + np.where(mid_p & (counts[rows] > _MOST_ENUMERATED), more, at_least)
    rows = undecided & ~alike & (counts > _MOST_ENUMERATED)
    if rows.any():
        step = np.min(sizes[rows], axis=1, where=sizes[rows] > _TINY, initial=1.0)  # the continuity correction
        p[rows] = 2 * ndtr((step - totals[rows]) / np.sqrt(squares[rows]))
    rows = undecided & ~alike & (counts <= _MOST_ENUMERATED)
    if rows.any():
        p[rows] = _enumerate(np.sort(sizes[rows])[:, -counts[rows].max() :], totals[rows])
    return p.clip(max=1)


def _enumerate(sizes: np.ndarray, totals: np.ndarray) -> list[float]:
    """Count all 2^n sign patterns by matching the sorted totals of one half of the entries with the other's."""
    halves = []
    for half in np.array_split(sizes, 2, axis=1):
        bits = np.arange(1 << half.shape[1]) >> np.arange(half.shape[1])[:, None] & 1
        halves.append(np.sort(half @ (2.0 * bits - 1)))
    return [
        2 * np.searchsorted(left, right - total + _TINY).sum() / 2 ** sizes.shape[1]
        for left, right, total in zip(*halves, totals, strict=True)
    ]


def holm(p_values: ArrayLike) -> np.ndarray:
    """Holm's adjusted p-values: rejecting those below a level makes any false rejection at most that likely."""
    p = np.asarray(p_values, np.float64)
    if p.ndim != 1 or not ((p >= 0) & (p <= 1)).all():
        raise InputError(f"Expected a vector of p-values between 0 and 1, but got {p}.")
    order = np.argsort(p)
    adjusted = np.empty_like(p)
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1)).clip(max=1)
    return adjusted
