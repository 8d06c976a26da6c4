"""Preconditioned L-BFGS for smooth convex objectives that are positive at their minimum."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

MAX_STEPS = 1_000
_HISTORY = 10


class Point(NamedTuple):
    """An objective evaluated at the vector `at`. `precondition` multiplies rows by a guess at the inverse Hessian."""

    at: Tensor
    value: float
    gradient: Tensor
    precondition: Callable[[Tensor], Tensor]


def minimize(evaluate: Callable[[Tensor], Point], start: Tensor, tolerance: float, floor: float) -> tuple[Tensor, bool]:
    """The minimum, and whether it was reached within `MAX_STEPS`.

    It is reached when the next step promises under `tolerance * (value + floor)`, the last gave little more, and
    the promise has shrunk well below the first one; from a warm start it can be small merely for want of history.
    """
    history: deque[tuple[Tensor, Tensor]] = deque(maxlen=_HISTORY)
    point, gain, first = evaluate(start), torch.inf, 0.0
    for _ in range(MAX_STEPS):
        direction = _direction(point, history)
        slope = float(direction.dot(point.gradient))
        first = first or -slope
        enough = tolerance * (point.value + floor)
        if slope >= 0 or (max(gain / 10, -slope) <= enough and -slope <= max(first, enough) / 30):
            return point.at, True
        step = 1.0
        trial = evaluate(point.at + direction)
        while not trial.value <= point.value + 1e-4 * step * slope:
            if -step * slope < 1e-6 * point.value:  # float32 cannot show a smaller gain
                return point.at, True
            vertex = -slope * step / (2 * (trial.value - point.value - step * slope))
            step *= min(0.5, max(0.1, vertex))
            trial = evaluate(point.at.add(direction, alpha=step))
        turned = trial.gradient - point.gradient
        curvature = step * float(direction.dot(turned))
        if curvature > 0:
            history.append((direction.mul_(step * curvature**-0.5), turned.mul_(curvature**-0.5)))
        gain, point = point.value - trial.value, trial
    return point.at, False


def _direction(point: Point, history: deque[tuple[Tensor, Tensor]]) -> Tensor:
    """The two-loop recursion (Nocedal and Wright, algorithm 7.4), for pairs whose inner product is 1."""
    direction, weights = -point.gradient, []
    if not history:
        return point.precondition(direction[None])[0]
    for moved, turned in reversed(history):
        weights.append(moved.dot(direction))
        direction.addcmul_(turned, weights[-1], value=-1)
    last_turn = history[-1][1]
    direction, last_move = point.precondition(torch.stack([direction, last_turn]))
    direction = direction / last_turn.dot(last_move)
    for (moved, turned), weight in zip(history, reversed(weights), strict=True):
        direction.addcmul_(moved, weight - turned.dot(direction))
    return direction
