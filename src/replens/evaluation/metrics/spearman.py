"""Spearman's rank correlation."""

import numpy as np

from replens.core import registry
from replens.evaluation.metric import Measured, Metric
from replens.evaluation.outputs import Answers
from replens.evaluation.target import Target


@registry.metrics.register("spearman")
class Spearman(Metric):
    """The correlation between the ranks of the true and the predicted numbers."""

    title = "Spearman correlation"
    tasks = ("regress",)
    limits = (-1.0, 1.0)

    def measure(self, truth: Target, answers: Answers) -> Measured:
        truth.check_varies()
        ones = np.ones(len(truth.values))
        if np.ptp(answers.predicted) == 0:
            return Measured(0.0, 0 * ones)
        true, said = _sum_below(truth.values, ones), _sum_below(answers.predicted, ones)
        a, b = (true - true.mean()) / true.std(), (said - said.mean()) / said.std()
        value = float(np.mean(a * b).clip(-1, 1))
        # Beside its part in the correlation, an image moves the rank of every image above it.
        influence = a * b - value * (a**2 + b**2) / 2
        influence -= _sum_below(truth.values, b - value * a) / true.std()
        influence -= _sum_below(answers.predicted, a - value * b) / said.std()
        return Measured(value, influence - influence.mean())


def _sum_below(numbers: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each number, the weight of those below it plus half that of its equals."""
    level = np.unique(numbers, return_inverse=True)[1]
    totals = np.bincount(level, weights)
    return (totals.cumsum() - totals / 2)[level]
