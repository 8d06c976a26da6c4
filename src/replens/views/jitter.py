"""torchvision's `ColorJitter`: changes of brightness, contrast, saturation and hue, in a random order."""

from collections.abc import Iterable, Sequence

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
