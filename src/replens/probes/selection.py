"""Choosing k, C or alpha from outputs on held-out training images."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

VALIDATION_ROWS = 2_000

# (truth, outputs) -> (value, influence). Higher is better, and the value's error is about the mean influence.
Scoring = Callable[[np.ndarray, np.ndarray], tuple[float, np.ndarray]]


class Rating(NamedTuple):
    """One setting's result on the held-out images: its score, each image's influence on that, and a smooth loss."""

    value: float
    influence: np.ndarray
    loss: float


def squared_error_rating(truth: np.ndarray, outputs: np.ndarray, scoring: Scoring | None) -> Rating:
    """The rating of numbers, or of each label's probability. Without `scoring` the mean squared error decides."""
    loss = float(np.square(outputs - truth).mean())
    if scoring is None:
        return Rating(-loss, np.zeros(1), loss)
    return Rating(*scoring(truth, outputs), loss)


def choose(ratings: Sequence[Rating]) -> int:
    """The lowest loss among the settings within one paired standard error of the best score.

    On few images a score such as accuracy ties, or turns on the luck of one image. A NaN score rules out nothing.
    """
    best = max(ratings, key=lambda rating: (-math.inf if math.isnan(rating.value) else rating.value, -rating.loss))
    close = []
    for position, rating in enumerate(ratings):
        error = np.linalg.norm(best.influence - rating.influence) / len(rating.influence)
        if not best.value - rating.value > error + 1e-12:
            close.append(position)
    return min(close, key=lambda position: ratings[position].loss)


def can_validate(labels: np.ndarray, parts: np.ndarray) -> bool:
    """Whether some class lies in two parts, without which no held-out image could be classified correctly."""
    some_part = np.zeros(labels.max() + 1, parts.dtype)
    some_part[labels] = parts
    return bool((some_part[labels] != parts).any())


def unvalidated(name: str, value: float) -> str:
    return f"{name} = {value:g} was not tuned, because too few training images or groups can be held out."
