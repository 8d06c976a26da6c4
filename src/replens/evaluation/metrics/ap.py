"""Average precision."""

import numpy as np

from replens.core import registry
from replens.evaluation.metric import FEW_CLASSES, Measured, Metric, mean_over_labels
from replens.evaluation.outputs import Answers
from replens.evaluation.target import Target


@registry.metrics.register("ap")
class AveragePrecision(Metric):
    """The mean precision at each image with a label, as a mean over labels."""

    title = "average precision"
    tasks = ("multilabel", "classify")
    needs_probabilities = True
    balanced = True

    def measure(self, truth: Target, answers: Answers) -> Measured:
        probabilities = answers.need("probabilities")
        return mean_over_labels(truth, lambda present, label: _precision(present, probabilities[:, label]))

    def worth_showing(self, target: Target) -> bool:
        return len(target.names) <= FEW_CLASSES or not target.task.has_classes


def _precision(present: np.ndarray, scores: np.ndarray) -> tuple[float, np.ndarray]:
    """An image counts through its own precision, and through that of each positive that scores no higher."""
    level = np.unique(-scores, return_inverse=True)[1]
    found, seen = np.bincount(level, present), np.bincount(level).cumsum()
    precision = found.cumsum() / seen
    value = float(found @ precision / found.sum())
    gain = np.cumsum((found / seen)[::-1])[::-1]
    dilution = np.cumsum((found * precision / seen)[::-1])[::-1]
    slope = present * (precision[level] - value + gain[level]) - dilution[level]
    return value, slope / present.mean()
