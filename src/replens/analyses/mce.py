"""A model's errors under corruption, and the means and ratios made of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from replens.analyses import Missing
from replens.core.errors import listing
from replens.stats import Design, Estimate, accuracy, linearised


@dataclass(frozen=True)
class Mean:
    """An estimate, with each image's first-order share in its error."""

    value: float
    influence: np.ndarray | float = 0.0


@dataclass(frozen=True, eq=False)
class Errors:
    """`corrupted[i, j]` is the error on image `i` under its j-th condition, and `clean[i]` its error unaltered."""

    corrupted: np.ndarray
    clean: np.ndarray
    design: Design

    def rate(self, chosen: np.ndarray) -> Estimate:
        """The error over the chosen cells. An image counts once in the interval, however often it is shown."""
        counts = chosen.sum(axis=1)
        seen = np.flatnonzero(counts)
        means = (self.corrupted * chosen).sum(axis=1)[seen] / counts[seen]
        return accuracy(means, self.design.take(seen), counts[seen])

    def mean(self, chosen: np.ndarray, relative: bool) -> Mean:
        """The error over the chosen cells; if `relative`, less the clean error of the same images."""
        counts = chosen.sum(axis=1)
        sums = (self.corrupted * chosen).sum(axis=1) - (self.clean * counts if relative else 0)
        value = sums.sum() / counts.sum()
        return Mean(value, (sums - value * counts) / counts.mean())


def mean_ratio(own: Sequence[Mean], reference: dict[str, Mean], design: Design, relative: bool) -> Estimate | Missing:
    """100 times the mean over corruptions of a model's error divided by the reference's."""
    weak = [name for name, each in reference.items() if not _is_positive(each, design, relative)]
    if weak and relative:
        return Missing(
            f"Relative mCE is withheld: the reference's loss under {listing(weak)} cannot be told from zero."
        )
    if weak:
        return Missing(f"mCE is withheld: the reference makes no error under {listing(weak)}.")
    ratios, influences = [], []
    for mine, theirs in zip(own, reference.values(), strict=True):
        ratios.append(mine.value / theirs.value)
        influences.append((mine.influence - ratios[-1] * theirs.influence) / theirs.value)
    estimate = linearised(100 * float(np.mean(ratios)), 100 * np.mean(influences, axis=0), design)
    return estimate if relative else replace(estimate, low=max(0.0, estimate.low))


def _is_positive(mean: Mean, design: Design, clearly: bool) -> bool:
    if clearly and np.ndim(mean.influence):
        return linearised(mean.value, np.asarray(mean.influence), design).low > 0
    return mean.value > 0
