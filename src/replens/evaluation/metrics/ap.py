"""Average precision."""

import numpy as np

from replens.core import registry
from replens.evaluation.metric import LabelMetric, Measured, mean_over_labels
from replens.evaluation.outputs import Answers
from replens.evaluation.target import Target


@registry.metrics.register("ap")
class AveragePrecision(LabelMetric):
    """The mean precision at each image with a label, as a mean over labels."""

    title = "average precision"
    needs_probabilities = True

    def measure(self, truth: Target, answers: Answers) -> Measured:
        probabilities = answers.need("probabilities")
        return mean_over_labels(truth, lambda present, label: _precision(present, probabilities[:, label]))


def _precision(present: np.ndarray, scores: np.ndarray) -> tuple[float, np.ndarray]:
    """Leaving an image out removes its own precision, and moves that of each positive that scores no higher."""
    level = np.unique(-scores, return_inverse=True)[1]
    found, seen = np.bincount(level, present), np.bincount(level).cumsum()
    precision, others = found.cumsum() / seen, np.maximum(seen - 1, 1)
    value = float(found @ precision / found.sum())
    gain, loss = (1 - precision) / others, precision / others
    gained = np.cumsum((found * gain)[::-1])[::-1] - gain
    lost = np.cumsum((found * loss)[::-1])[::-1]
    own = (precision - value + gained) / max(found.sum() - 1, 1)
    change = np.where(present, own[level], -lost[level] / found.sum())
    return value, (change - change.mean()) * len(scores)
