"""torchvision's `ColorJitter`: changes of brightness, contrast, saturation and hue, in a random order."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import cv2
import numpy as np

from replens.views.filters import as_rgb, blend, luma, truncated

UNCHANGED = [1, 1, 1, 0]
MILD = np.array([0.4, 0.4, 0.4, 0.1])
STRONG = 2 * MILD
JITTER_CHANCE, GREY_CHANCE = 0.8, 0.2


def jittered(pixels: np.ndarray, rng: np.random.Generator, spread: np.ndarray) -> np.ndarray:
    """The image with each of the four changed by up to its `spread`."""
    amounts = rng.uniform(UNCHANGED - spread, UNCHANGED + spread).tolist()
    return changed(pixels, amounts, rng.permutation(4))


def changed(pixels: np.ndarray, amounts: Sequence[float], order: Iterable[int]) -> np.ndarray:
    """`amounts` are three factors and a share of a turn. The blends truncate, as torchvision's do on 8-bit tensors."""
    for step in order:
        pixels = _CHANGES[step](pixels, amounts[step])
    return pixels


class Distortions(NamedTuple):
    """SimCLR's colour distortion for many images: each one's amounts, their order, and whether it then turns grey."""

    amounts: np.ndarray
    orders: np.ndarray
    grey: np.ndarray

    @classmethod
    def draw(cls, rng: np.random.Generator, count: int, strength: float) -> Self:
        spread = strength * STRONG
        amounts = rng.uniform(np.maximum(UNCHANGED - spread, [0, 0, 0, -0.5]), UNCHANGED + spread, (count, 4))
        amounts[rng.random(count) >= JITTER_CHANCE] = UNCHANGED
        return cls(amounts, rng.random((count, 4)).argsort(1), rng.random(count) < GREY_CHANCE)

    def take(self, rows: slice) -> Self:
        return type(self)(self.amounts[rows], self.orders[rows], self.grey[rows])

    def apply(self, images: np.ndarray) -> None:
        """Overwrite uint8 `images`, count x height x width x 3."""
        for image, amounts, order, grey in zip(images, *(field.tolist() for field in self), strict=True):
            result = image if amounts == UNCHANGED else changed(image, amounts, order)
            image[:] = as_rgb(luma(result)) if grey else result


def _contrast(pixels: np.ndarray, factor: float) -> np.ndarray:
    level = np.empty_like(pixels)
    level.fill(round(cv2.mean(luma(pixels))[0]))
    return blend(pixels, factor, level, 1 - factor)


def _saturation(pixels: np.ndarray, factor: float) -> np.ndarray:
    return blend(pixels, factor, as_rgb(luma(pixels)), 1 - factor)


def _hue(pixels: np.ndarray, turns: float) -> np.ndarray:
    hsv = cv2.cvtColor(pixels.astype(np.float32), cv2.COLOR_RGB2HSV)
    degrees = hsv[..., 0] + turns % 1 * 360
    hsv[..., 0] = degrees - cv2.threshold(degrees, _BELOW_A_TURN, 360, cv2.THRESH_BINARY)[1]
    return cv2.convertScaleAbs(cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB))


_BELOW_A_TURN = float(np.nextafter(np.float32(360), np.float32(0)))
_CHANGES = (truncated, _contrast, _saturation, _hue)
