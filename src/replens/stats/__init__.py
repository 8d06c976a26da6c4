"""Intervals, paired tests and the verdict, for any metric that gives each image's influence."""

from replens.stats.balanced import spread
from replens.stats.design import ALPHA, Design
from replens.stats.intervals import Estimate
from replens.stats.paired import holm
from replens.stats.score import Difference, Score, accuracy, difference, linearised
from replens.stats.verdict import Verdict, rank, rank_scores

__all__ = [
    "ALPHA",
    "Design",
    "Difference",
    "Estimate",
    "Score",
    "Verdict",
    "accuracy",
    "difference",
    "holm",
    "linearised",
    "rank",
    "rank_scores",
    "spread",
]
