"""The harmonic mean of precision and recall."""

import numpy as np

from replens.core import registry
from replens.evaluation.metric import LabelMetric, Measured, has_label, mean_over_labels
from replens.evaluation.outputs import Answers
from replens.evaluation.target import Target


@registry.metrics.register("f1")
class F1(LabelMetric):
    """The harmonic mean of precision and recall, as a mean over labels."""

    title = "F1"
    counts = True

    def measure(self, truth: Target, answers: Answers) -> Measured:
        return mean_over_labels(truth, lambda present, label: _f1(present, has_label(answers.predicted, label)))

    def thresholds(self, truth: Target, probabilities: np.ndarray) -> np.ndarray | None:
        if not truth.task.has_classes:
            return np.array([_best_cut(*label) for label in zip(truth.values.T, probabilities.T, strict=True)])
        if truth.positive is None:
            return None
        cut = _best_cut(truth.values == truth.positive, probabilities[:, truth.positive])
        return np.array([cut if truth.positive else 1 - cut])

    def chance(self, known: Target, truth: Target) -> Measured:
        """The best blind rule claims every label, or names each of many classes as often as it occurs."""
        many_classes = truth.task.has_classes and truth.positive is None

        def blind(present: np.ndarray, label: int) -> tuple[float, np.ndarray]:
            rate = has_label(known.values, label).mean() if many_classes else 1.0
            return _f1(present, np.full(len(present), rate))

        return mean_over_labels(truth, blind)


def _f1(present: np.ndarray, claimed: np.ndarray) -> tuple[float, np.ndarray]:
    hits, sizes = 2.0 * present * claimed, present.astype(float) + claimed
    value = float(hits.sum() / sizes.sum())
    return value, (hits - value * sizes) / sizes.mean()


def _best_cut(present: np.ndarray, probabilities: np.ndarray) -> float:
    """The threshold with the highest F1, halfway between two probabilities."""
    if not present.any():
        return 0.5
    negated, level = np.unique(-probabilities.astype(float), return_inverse=True)
    scores = np.bincount(level, present).cumsum() / (np.bincount(level).cumsum() + present.sum())
    last = scores.argmax()
    return float(-negated[last : last + 2].mean()) if last + 1 < len(negated) else 0.0
