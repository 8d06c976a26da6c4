"""Labels that are probably wrong, judged by predictions from probes that never saw the image."""

from typing import NamedTuple

import numpy as np
from scipy.stats import median_abs_deviation

_GROSS_DEVIATIONS = 5


class Suspects(NamedTuple):
    """The positions of the suspect images, the most suspect first, each with its score and what the probe says."""

    positions: np.ndarray
    scores: np.ndarray
    suggested: np.ndarray


def suspect_labels(truth: np.ndarray, outputs: np.ndarray) -> Suspects:
    """Suspects among class codes, given each image's out-of-sample probabilities (images x classes)."""
    rows = np.arange(len(truth))
    own, suggested = outputs[rows, truth], outputs.argmax(1)
    sizes = np.bincount(truth, minlength=outputs.shape[1])
    usual = np.bincount(truth, own, len(sizes)) / np.maximum(sizes, 1)
    confident = (outputs >= usual) & (sizes > 0)
    counted = confident.any(1)
    elsewhere = counted & (np.where(confident, outputs, -1).argmax(1) != truth)
    count = round(len(truth) * elsewhere.sum() / max(1, counted.sum()))
    wrong = np.flatnonzero(outputs.max(1) > own)
    positions = wrong[np.argsort(own[wrong], kind="stable")][:count]
    return Suspects(positions, 1 - own[positions], suggested[positions])


def suspect_label_sets(truth: np.ndarray, outputs: np.ndarray) -> Suspects:
    """Suspects in a 0/1 matrix (images x labels), given out-of-sample probabilities. `suggested` holds mended rows."""
    scores, suggested = np.zeros(len(truth)), truth.astype(int)
    for label, probability in enumerate(outputs.T):
        found = suspect_labels(truth[:, label].astype(int), np.column_stack([1 - probability, probability]))
        scores[found.positions] = np.maximum(scores[found.positions], found.scores)
        suggested[found.positions, label] = found.suggested
    return _ranked(scores, 0, suggested)


def suspect_numbers(truth: np.ndarray, outputs: np.ndarray) -> Suspects:
    """Numbers that lie grossly far from their out-of-sample predictions. A score counts robust deviations."""
    residuals = truth - outputs
    spread = median_abs_deviation(residuals, scale="normal") or np.inf
    return _ranked(np.abs(residuals - np.median(residuals)) / spread, _GROSS_DEVIATIONS, outputs)


def _ranked(scores: np.ndarray, limit: float, suggested: np.ndarray) -> Suspects:
    positions = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores > limit)]
    return Suspects(positions, scores[positions], suggested[positions])
