"""The coefficient of determination."""

from math import inf

import numpy as np

from replens.core import registry
from replens.evaluation.metric import Measured, Metric
from replens.evaluation.outputs import Answers
from replens.evaluation.target import Target


@registry.metrics.register("r2")
class R2(Metric):
    """The share of the target's variance that is explained."""

    title = "R²"
    tasks = ("regress",)
    limits = (-inf, 1.0)

    def measure(self, truth: Target, answers: Answers) -> Measured:
        truth.check_varies()
        errors = np.square(truth.values - answers.predicted)
        spreads = np.square(truth.values - truth.values.mean())
        unexplained = errors.mean() / spreads.mean()
        return Measured(float(1 - unexplained), (unexplained * spreads - errors) / spreads.mean())
