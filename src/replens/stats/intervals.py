"""Variances and intervals of a statistic whose error is a sum of one residual for each image.

Each image also has a share of the statistic. The shares sum to 1, and are unequal where rare classes count more.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv, ndtri, stdtrit

from replens.stats.design import ALPHA, Design

# A handful of units can look alike by luck, above all when nearly every image is right. This much imagined variance,
# all of it between units, keeps their interval honest, and fades as real evidence arrives.
_PRIOR_VARIANCE = 0.05


@dataclass(frozen=True)
class Estimate:
    """A value from `n` images, with its 95% interval."""

    value: float
    low: float
    high: float
    n: int
    note: str = ""


def variance(residuals: np.ndarray, shares: np.ndarray, design: Design) -> tuple[float, float]:
    """The variance over independent units, and its degrees of freedom (0 for a single unit).

    It is the sum of the squared changes as each unit is left out. Without the jackknife's usual factor of
    (units - 1) / units it errs high, which uneven groups need.
    """
    sums, sizes = design.totals(residuals), design.totals(shares)
    if sizes.max() > 1 - 1e-9:
        return 0.0, 0.0
    changes = sums / (1 - sizes)
    return float(changes @ changes), max(1 / float(sizes @ sizes) - 1, 1.0)


def coin_flips(mean: float, residuals: np.ndarray, shares: np.ndarray, design: Design) -> float:
    """How many independent coin flips have a mean that varies as much as this statistic in [0, 1] does."""
    sums, sizes = design.totals(residuals), design.totals(shares)
    units = 1 / (sizes @ sizes)
    prior = _PRIOR_VARIANCE / units
    # Neither luck among groups nor a rare, heavily weighted class that happens to be all right may narrow the
    # interval: the variance is at least that of independent images plus four coin flips of the heaviest's extra weight.
    least = residuals @ residuals + shares.max() ** 2 - (shares @ shares) ** 2

    def flips(observed: float) -> float:
        return (mean * (1 - mean) + prior) / (max(observed, least) + prior / units)

    # An estimated variance pays Student's price, but that never makes a unit worth less than one coin flip.
    effective = min(units, flips(sums @ sums))
    jackknifed, freedom = variance(residuals, shares, design)
    if freedom:
        effective = max(effective, flips(jackknifed) * (ndtri(ALPHA / 2) / critical_t(freedom)) ** 2)
    return effective


def clopper_pearson(mean: float, flips: float, tail: float) -> tuple[float, float]:
    """The exact binomial bounds, each of which is wrong with a chance of at most `tail`."""
    right, wrong = flips * mean, flips * (1 - mean)
    low = betaincinv(right, wrong + 1, tail) if mean > 0 else 0.0
    high = betaincinv(right + 1, wrong, 1 - tail) if mean < 1 else 1.0
    return float(low), float(high)


def critical_t(freedom: float, tail: float = ALPHA / 2) -> float:
    return float(stdtrit(freedom, 1 - tail))
