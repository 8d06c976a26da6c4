"""A metric's value with each image's influence on it, from which its interval and its paired tests follow."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from math import inf, isfinite, nan
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from replens.core.errors import InputError
from replens.stats.design import ALPHA, Design
from replens.stats.intervals import Estimate, clopper_pearson, coin_flips, critical_t, variance
from replens.stats.paired import sign_flip

FEW_GROUPS = 10
_CLEAR_LEAD = 5  # standard errors
_LEAST_IMAGES = 6


@dataclass(frozen=True)
class Difference:
    """One score less another, its 95% interval, and the two-sided p-value of no difference."""

    value: float
    low: float
    high: float
    p: float


@dataclass(frozen=True, eq=False)
class Score:
    """One model's value of one metric on some test images."""

    value: float
    influence: np.ndarray
    """One for each image, with mean 0. In another draw of images, their mean would be the error of `value`."""
    design: Design
    limits: tuple[float, float] = (0.0, 1.0)
    """The lowest and highest values that the metric can take."""
    higher_is_better: bool = True
    weights: np.ndarray | None = None
    """How much each image counts, where they do not count alike."""
    inflation: float = 1.0
    """What multiplies the variance because images help to predict each other."""
    learnt: float = 1.0
    """The share of the variance that comes from the answers and is so inflated. The rest is the targets' own."""
    by_seed: dict[int, Estimate] = field(default_factory=dict)
    """Each seed's own estimate, where `value` is a mean over several."""
    seed_variance: float = 0.0
    """What the choice of seeds adds to the variance of `value`."""

    @classmethod
    def of_mean(cls, values: ArrayLike, design: Design, weights: ArrayLike | None = None, name: str = "values") -> Self:
        """The score that is a mean of per-image values in [0, 1], where 1 is right."""
        checked = design.check(values, name)
        counts = np.ones(len(checked)) if weights is None else design.check(weights, "weights", bounded=False)
        if len(counts) != len(checked) or counts.min() < 0 or not counts.any():
            raise InputError(
                f"Expected {len(checked):,} weights, none negative and not all zero, but got {len(counts):,} "
                f"from {counts.min():g} to {counts.max():g}."
            )
        mean = float((counts * checked).sum() / counts.sum())
        influence = (checked - mean) * counts / counts.mean()
        weakness = (2 * (1 - mean)) ** 1.5  # with no baseline to go by, half wrong is taken for guessing
        return cls(mean, influence, design, weights=counts, inflation=design.inflation(weakness, counts=True))

    @property
    def seed_deviation(self) -> float:
        """The standard deviation of the value over seeds."""
        return float(np.sqrt(self.seed_variance * len(self.by_seed)))

    @property
    def oriented(self) -> float:
        """The value, negated where lower is better."""
        return self.value if self.higher_is_better else -self.value

    @property
    def scale(self) -> float:
        """The size of a large difference: 1, unless the metric is in the target's units."""
        return 1.0 if isfinite(self.limits[1]) else abs(self.value) or 1.0

    @cached_property
    def shares(self) -> np.ndarray:
        weights = np.ones(len(self.influence)) if self.weights is None else self.weights
        return weights / weights.sum()

    @cached_property
    def totals(self) -> np.ndarray:
        """Each unit's part of the value, times the number of images. For accuracy, how many it has right."""
        return self.design.totals(self.influence + self.value * len(self.shares) * self.shares)

    def cross_validated(self, chance: float, chance_influence: np.ndarray, counts: bool) -> Self:
        """With the inflation that fits features which lead guessing by this much.

        They are weak if the lead is a small part of the way to a perfect score, and if it is few standard errors.
        """
        own = np.sum(self.design.totals(self.influence) ** 2)
        learnt = min(own, np.sum(self.design.totals(self.influence - chance_influence) ** 2))
        lead = max(self.value - chance if self.higher_is_better else chance - self.value, 0.0)
        weakness = 1.0
        if lead > 0:
            noise = _CLEAR_LEAD**2 * learnt / len(self.influence) ** 2
            weakness = (1 - lead / abs(self.limits[self.higher_is_better] - chance) + noise / (noise + lead**2)) / 2
        return replace(self, inflation=self.design.inflation(weakness, counts), learnt=learnt / own if own else 1.0)

    def estimate(self) -> Estimate:
        """The value with its 95% interval."""
        units = len(self.totals)
        few = self.design.groups is not None and units < FEW_GROUPS
        note = f"only {units} group{'s' * (units > 1)}" if few else ""
        low, high = self.bounds(ALPHA / 2)
        count = int(np.count_nonzero(self.shares))
        return Estimate(self.value, low, high, count, note or "only 1 image" * bool(np.isnan(low)))

    def bounds(self, tail: float) -> tuple[float, float]:
        """A lower and an upper bound, each wrong with the chance `tail`.

        Between two limits they are Clopper and Pearson's at the effective number of images. Otherwise they are
        Student's, on the logarithm of the distance from the limit if there is one, and NaN for a single unit.
        """
        lowest, highest = self.limits
        residuals, width = self.influence / len(self.influence), highest - lowest
        inflation = 1 + (self.inflation - 1) * self.learnt
        if isfinite(width):
            mean = float(np.clip((self.value - lowest) / width, 0, 1))
            flips = coin_flips(mean, residuals / width, self.shares, self.design) / inflation
            low, high = clopper_pearson(mean, flips, tail)
            return lowest + width * low, lowest + width * high
        spread, freedom = variance(residuals, self.shares, self.design)
        if not freedom:
            return nan, nan
        limit = lowest if isfinite(lowest) else highest
        distance = self.value - limit
        error = float(np.sqrt(inflation * spread))
        if self.inflation > 1 and isfinite(limit):
            # A probe that found nothing answers alike for all images, which hides that it might have found something.
            error = max(error, _LEAST_IMAGES * abs(distance) / len(residuals))
        margin = critical_t(freedom, tail) * error
        if not (isfinite(limit) and distance):
            return self.value - margin, self.value + margin
        factor = float(np.exp(min(margin / abs(distance), 20)))
        low, high = sorted([limit + distance / factor, limit + distance * factor])
        return low, high

    def gap_error(self, other: "Score") -> tuple[float, float]:
        """The standard error of this score less another, and its degrees of freedom."""
        count = len(self.influence)
        if len(other.influence) != count:
            raise InputError(
                f"A paired test needs the same images on both sides, but got {count:,} and {len(other.influence):,}."
            )
        spread, freedom = variance((self.influence - other.influence) / count, self.shares, self.design)
        # One imagined disagreement each way, so that models which happen never to differ do not get an empty interval.
        spread += 2 * (self.scale * (self.shares @ self.shares)) ** 2
        return float(np.sqrt(self._joint_inflation(other) * spread + self.seed_variance + other.seed_variance)), freedom

    def p_values(self, others: "list[Score]", mid_p: bool = False) -> np.ndarray:
        """Against each of `others`, the two-sided p-value of flipping the sign of each unit's difference."""
        gaps = np.stack([self.totals - other.totals for other in others]) / self.scale
        inflations = np.array([self._joint_inflation(other) for other in others])
        seeds = np.array([self.seed_variance + other.seed_variance for other in others])
        return sign_flip(gaps, inflations, seeds * (len(self.influence) / self.scale) ** 2, mid_p)

    def minus(self, other: "Score") -> Difference:
        """This score less another on the same images, in the metric's units."""
        error, freedom = self.gap_error(other)
        gap, width = self.value - other.value, self.limits[1] - self.limits[0]
        margin = critical_t(freedom) * error if freedom else inf
        return Difference(gap, max(gap - margin, -width), min(gap + margin, width), float(self.p_values([other])[0]))

    def _joint_inflation(self, other: "Score") -> float:
        return max(self.inflation, other.inflation)


def accuracy(values: ArrayLike, design: Design, weights: ArrayLike | None = None) -> Estimate:
    """The mean of per-image values, with its interval. Plain 0/1 values get the exact binomial one.

    Args:
        values: One for each test image, from 0 for wrong to 1 for right.
        design: The images' groups and folds.
        weights: How much each image counts; alike by default.

    Returns:
        The mean and its 95% interval.

    Example:
        >>> accuracy([1, 1, 0, 1], Design()).value
        0.75
    """
    return Score.of_mean(values, design, weights).estimate()


def difference(a: ArrayLike, b: ArrayLike, design: Design) -> Difference:
    """The mean of `a - b`, with a t interval and a sign-flip test.

    Args:
        a: One model's values in [0, 1], one for each test image.
        b: Another's, on the same images.
        design: The images' groups and folds.

    Returns:
        The gap, its 95% interval and the two-sided p-value.

    Example:
        >>> difference([1] * 6, [0] * 6, Design()).p
        0.03125
    """
    return Score.of_mean(a, design).minus(Score.of_mean(b, design))


def linearised(value: float, influence: ArrayLike, design: Design) -> Estimate:
    """The t interval of a smooth statistic, such as a ratio of means.

    Args:
        value: The statistic.
        influence: One number for each test image, such that the statistic's error is about their mean.
        design: The images' groups and folds.

    Returns:
        The value and its 95% interval, whose bounds are NaN for a single unit.

    Example:
        >>> linearised(2.0, [-1.0, 0.0, 1.0], Design()).n
        3
    """
    checked = design.check(influence, "influence values", bounded=False)
    return Score(float(value), checked - checked.mean(), design, (-inf, inf), inflation=design.inflation()).estimate()
