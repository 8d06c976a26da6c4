"""Labels that are probably wrong, judged by the outputs of probes that never saw the image."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

_CONFIDENT = 0.8
_SURER_PART = 0.8
_CLEAR_SCORE = 0.85
_CERTAIN_SCORE = 0.95  # Listed in any case, since a count of very few wrong labels is rough.
_FAR_SPREADS = 2.5
_GROSS_DEVIATIONS = 5


class Suspects(NamedTuple):
    """The positions of the suspect images, the most suspect first, each with its score and what the probe says."""

    positions: np.ndarray
    scores: np.ndarray
    suggested: np.ndarray


def suspect_labels(truth: np.ndarray, outputs: np.ndarray) -> Suspects:
    """Suspects among class codes, given each image's out-of-sample probabilities (images x classes).

    A score is 1 minus the ratio of the label's probability to the suggested class's. The last fifth of the expected
    number of wrong labels is mostly the probe's own mistakes, so it is listed only where the score is clear.

    >>> suspect_labels(np.array([0, 0, 1, 1]), np.array([[0.9, 0.1], [0.05, 0.95], [0.1, 0.9], [0.2, 0.8]])).positions
    array([1])
    """
    if not len(truth):
        return _worst(np.zeros(0), 0, truth)
    own = outputs[np.arange(len(truth)), truth].astype(np.float64)
    scores = 1 - own / outputs.max(1)
    # An image that is alone in its class was judged by a probe that did not know the class.
    judged = np.bincount(truth)[truth] > 1
    scores[~judged] = 0
    expected = _expected_wrong(truth[judged], outputs[judged], own[judged])
    clear, certain = _above(scores, _CLEAR_SCORE), _above(scores, _CERTAIN_SCORE)
    count = max(math.ceil(_SURER_PART * expected), min(clear, expected), certain)
    listed = _far_behind(truth, outputs, own)
    listed[np.argsort(-scores, kind="stable")[:count]] = True
    scores[~listed] = 0
    return _worst(scores, _above(scores, 0), outputs.argmax(1))


def suspect_label_sets(truth: np.ndarray, outputs: np.ndarray) -> Suspects:
    """Suspects in a 0/1 matrix (images x labels), given out-of-sample probabilities. `suggested` holds mended rows."""
    scores, suggested = np.zeros(len(truth)), truth.astype(int)
    for label, probability in enumerate(outputs.T):
        found = suspect_labels(truth[:, label].astype(int), np.column_stack([1 - probability, probability]))
        scores[found.positions] = np.maximum(scores[found.positions], found.scores)
        suggested[found.positions, label] = found.suggested
    return _worst(scores, _above(scores, _CLEAR_SCORE), suggested)


def suspect_numbers(truth: np.ndarray, outputs: np.ndarray) -> Suspects:
    """Numbers that lie grossly far from their out-of-sample predictions. A score counts standard deviations.

    The deviation is estimated from the smaller nine tenths of the errors, so that the gross ones do not inflate it.
    """
    if not len(truth):
        return _worst(np.zeros(0), 0, outputs)
    errors = np.abs(truth - outputs)
    deviation = np.quantile(errors, 0.9) / ndtri(0.95)
    scores = errors / (deviation or errors.std() or np.inf)
    return _worst(scores, _above(scores, _GROSS_DEVIATIONS), outputs)


def _expected_wrong(truth: np.ndarray, outputs: np.ndarray, own: np.ndarray) -> int:
    """How many labels are wrong, by confident learning (Northcutt, Jiang and Chuang 2021).

    An image counts for a class if it has at least the mean probability that the class's own images have, or 0.8.
    """
    sizes = np.bincount(truth, minlength=outputs.shape[1])
    usual = np.bincount(truth, own, len(sizes)) / np.maximum(sizes, 1)
    confident = (outputs >= np.minimum(usual - 1e-6, _CONFIDENT)) & (sizes > 0)
    counted = confident.any(1)
    elsewhere = counted & (np.where(confident, outputs, -1).argmax(1) != truth)
    return round(len(truth) * elsewhere.sum() / max(1, counted.sum()))


def _far_behind(truth: np.ndarray, outputs: np.ndarray, own: np.ndarray) -> np.ndarray:
    """Which labels lead the other classes far less than is usual in their class. A timid probe gives no high scores."""
    rival = np.where(np.arange(outputs.shape[1]) == truth[:, None], 0, outputs).max(1)
    lead = pd.Series(np.log(own + 1e-12) - np.log(rival + 1e-12))
    low, high = (lead.groupby(truth).transform("quantile", share) for share in (0.25, 0.75))
    return np.array(lead < low - _FAR_SPREADS * (high - low))


def _above(scores: np.ndarray, limit: float) -> int:
    return int(np.count_nonzero(scores > limit))


def _worst(scores: np.ndarray, count: int, suggested: np.ndarray) -> Suspects:
    positions = np.argsort(-scores, kind="stable")[:count]
    return Suspects(positions, scores[positions], suggested[positions])
