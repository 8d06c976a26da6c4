"""A fitted linear probe as plain arrays: calibrated, with its thresholds, and stored without pickle."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit, log_expit, log_softmax, logit, softmax

from replens.core.features import Rows
from replens.evaluation.outputs import Answers, likeliest

_BLOCK_VALUES = 1 << 22
_CALIBRATION_VALUES = 1 << 19


@dataclass(frozen=True, eq=False)
class Head:
    """`features @ coef.T + intercept` is a number, or logits whose softmax or sigmoid is a calibrated probability."""

    task: str
    coef: np.ndarray
    intercept: np.ndarray
    """-inf for a class that no training image had."""
    offsets: np.ndarray
    """Added to the logits to rank classes. A probe fitted for balanced accuracy thereby favours rare ones."""
    thresholds: np.ndarray | None = None
    """See `decisions`."""

    def answer(self, features: Rows) -> Answers:
        step = max(1, _BLOCK_VALUES // max(self.coef.shape))
        starts = range(0, max(features.shape[0], 1), step)
        return Answers.joined([self._answer(np.asarray(features[start : start + step], float)) for start in starts])

    def _answer(self, features: np.ndarray) -> Answers:
        values = features @ self.coef.T + self.intercept
        if self.task == "regress":
            return Answers(values[:, 0])
        if self.task == "multilabel":
            chances = expit(values)
            return Answers.from_probabilities(chances, decisions(chances, self.thresholds, one_class=False))
        chances, ranked = softmax(values, axis=1), likeliest(values + self.offsets)
        predicted = ranked[:, 0] if self.thresholds is None else decisions(chances, self.thresholds, one_class=True)
        return Answers.from_probabilities(chances, predicted, ranked)


def decisions(probabilities: np.ndarray, thresholds: np.ndarray | None, one_class: bool) -> np.ndarray:
    """Each label whose probability reaches its threshold; or one class, by cutting the expected class code.

    Of two classes, the expected code is the second's probability. Without thresholds the likeliest answer is given.
    """
    if not one_class:
        return (probabilities >= (0.5 if thresholds is None else thresholds)).astype(np.int8)
    if thresholds is None:
        return probabilities.argmax(1).astype(np.int32)
    return np.searchsorted(thresholds, probabilities @ np.arange(probabilities.shape[1])).astype(np.int32)


def log_odds(probabilities: np.ndarray, one_class: bool) -> np.ndarray:
    """The logits whose softmax, or else sigmoid, these probabilities are."""
    probabilities = probabilities.astype(float)
    return np.log(probabilities.clip(1e-30)) if one_class else logit(probabilities.clip(1e-12, 1 - 1e-7))


def calibration_scale(evidence: np.ndarray, prior: np.ndarray, truth: np.ndarray) -> float:
    """The factor at which the logits `prior + factor * evidence` have the least log loss on held-out `truth`.

    A penalised probe is too unsure, and a weakly penalised one too sure. As in Platt's method the truth is softened
    by one image, so that a probe with no held-out mistake does not become certain.
    """
    step = 1 + evidence.size // _CALIBRATION_VALUES
    evidence, truth = evidence[::step], truth[::step]
    one_class, doubt = truth.ndim == 1, 1 / (len(truth) + 2)
    present = truth[:, None] == np.arange(len(prior)) if one_class else truth
    wanted = (1 - doubt) * present + doubt / (len(prior) if one_class else 2)

    def loss(log_scale: float) -> float:
        logits = prior + np.exp(log_scale) * evidence
        if one_class:
            return -float(np.sum(wanted * log_softmax(logits, axis=1)))
        return -float(np.sum(log_expit(logits) - (1 - wanted) * logits))

    return float(np.exp(minimize_scalar(loss, bounds=(-2, 3), method="bounded", options={"xatol": 0.02}).x))
