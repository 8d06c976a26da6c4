"""Mean absolute error."""

from math import inf

import numpy as np

from replens.core import registry
from replens.evaluation.metric import Measured, Metric, mean_of
from replens.evaluation.outputs import Answers
from replens.evaluation.target import Target


@registry.metrics.register("mae")
class MeanAbsoluteError(Metric):
    """The mean distance from the true number, in its units."""

    title = "mean absolute error"
    tasks = ("regress",)
    higher_is_better = False
    limits = (0.0, inf)

    def measure(self, truth: Target, answers: Answers) -> Measured:
        return mean_of(np.abs(truth.values - answers.predicted))

    def chance(self, known: Target, truth: Target) -> Measured:
        return mean_of(np.abs(truth.values - np.median(known.values)))
