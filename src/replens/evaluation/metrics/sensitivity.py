"""Of two classes, how often each is recognised."""

import numpy as np

from replens.core import registry
from replens.core.errors import InputError
from replens.evaluation.metric import Measured, Metric
from replens.evaluation.outputs import Answers
from replens.evaluation.target import Target


@registry.metrics.register("sensitivity")
class Sensitivity(Metric):
    """The share of positive images that are found."""

    title = "sensitivity"
    tasks = ("classify",)
    counts = True
    format = "percent"
    decides = False

    def measure(self, truth: Target, answers: Answers) -> Measured:
        counted = self._counted(truth)
        if not counted.any():
            raise InputError(f"None of these images counts towards the {self.title}.")
        right, weights = answers.predicted == truth.values, counted / counted.mean()
        value = float(right[counted].mean())
        return Measured(value, weights * (right - value), weights)

    def worth_showing(self, target: Target) -> bool:
        return target.positive is not None

    def _counted(self, truth: Target) -> np.ndarray:
        return truth.values == truth.positive


@registry.metrics.register("specificity")
class Specificity(Sensitivity):
    """The share of negative images that are cleared."""

    title = "specificity"

    def _counted(self, truth: Target) -> np.ndarray:
        return truth.values != truth.positive
