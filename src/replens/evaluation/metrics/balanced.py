"""Balanced accuracy."""

import numpy as np

from replens.core import registry
from replens.evaluation.metric import Measured, Metric
from replens.evaluation.outputs import Answers
from replens.evaluation.target import Target


@registry.metrics.register("balanced")
class Balanced(Metric):
    """The mean over classes of each class's accuracy."""

    title = "balanced accuracy"
    tasks = ("classify",)
    counts = True
    format = "percent"
    balanced = True

    def measure(self, truth: Target, answers: Answers) -> Measured:
        right = (answers.predicted == truth.values).astype(float)
        sizes = np.bincount(truth.values)[truth.values]
        weights = 1 / sizes / np.mean(1 / sizes)
        value = float(np.mean(weights * right).clip(0, 1))
        # An image is set against the others of its class. One imagined average image lets a class of one vary too.
        others = (np.bincount(truth.values, right)[truth.values] - right + value) / sizes
        residuals = right - others
        return Measured(value, weights * (residuals - np.mean(weights * residuals)), weights)
