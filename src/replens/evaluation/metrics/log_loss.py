"""The cross-entropy of the probabilities."""

from math import inf

import numpy as np

from replens.core import registry
from replens.evaluation.metric import Measured, Metric, mean_of
from replens.evaluation.outputs import Answers
from replens.evaluation.target import Target

_LEAST = 1e-7


@registry.metrics.register("log_loss")
class LogLoss(Metric):
    """Minus the mean log of the probability given to the true class."""

    title = "log loss"
    tasks = ("classify",)
    higher_is_better = False
    limits = (0.0, inf)
    needs_probabilities = True

    def measure(self, truth: Target, answers: Answers) -> Measured:
        given = answers.need("probabilities")[np.arange(len(truth.values)), truth.values]
        return mean_of(-np.log(given.astype(float).clip(_LEAST, 1)))
