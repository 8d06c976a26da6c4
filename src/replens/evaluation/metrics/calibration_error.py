"""Expected calibration error."""

import numpy as np

from replens.core import registry
from replens.evaluation.metric import Measured, Metric, mean_of
from replens.evaluation.outputs import Answers
from replens.evaluation.target import Target

_BINS = 10


@registry.metrics.register("calibration_error")
class CalibrationError(Metric):
    """How far confidence is from the share that is right, as a mean over ten bins of confidence."""

    title = "calibration error"
    tasks = ("classify", "multilabel")
    higher_is_better = False
    format = "percent"
    decides = False

    def measure(self, truth: Target, answers: Answers) -> Measured:
        confidence = answers.need("confidence").astype(float)
        misses = (answers.predicted == truth.values) - confidence
        bins = (confidence * _BINS).astype(int).clip(max=_BINS - 1)
        signs = np.sign(np.bincount(bins.ravel(), misses.ravel()))
        return mean_of((signs[bins] * misses).reshape(len(bins), -1).mean(1))
