"""The area under the ROC curve."""

import numpy as np

from replens.core import registry
from replens.evaluation.metric import LabelMetric, Measured, mean_over_labels
from replens.evaluation.outputs import Answers
from replens.evaluation.target import Target


@registry.metrics.register("auroc")
class Auroc(LabelMetric):
    """The chance that an image with a label scores above one without, as a mean over labels."""

    title = "AUROC"
    needs_probabilities = True

    def measure(self, truth: Target, answers: Answers) -> Measured:
        probabilities = answers.need("probabilities")
        return mean_over_labels(truth, lambda present, label: _area(present, probabilities[:, label]))


def _area(present: np.ndarray, scores: np.ndarray) -> tuple[float, np.ndarray]:
    """DeLong's method: each image's share of the other side that it is rightly ordered with. Ties count half."""
    level = np.unique(scores, return_inverse=True)[1]
    positives = np.bincount(level, present) / present.sum()
    negatives = np.bincount(level, ~present) / (~present).sum()
    negatives_below = negatives.cumsum() - negatives / 2
    positives_above = 1 - positives.cumsum() + positives / 2
    value = float(np.clip(positives @ negatives_below, 0, 1))
    placements = np.where(present, negatives_below[level], positives_above[level])
    return value, (placements - value) / np.where(present, present.mean(), 1 - present.mean())
