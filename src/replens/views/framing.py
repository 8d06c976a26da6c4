"""Square cuts of an image: the shared canvas, and random crops."""

import math
from collections.abc import Callable

import numpy as np
from PIL import Image

from replens.core.cropping import resized_square

MAX_SIDE = 32_000  # OpenCV's warps hold coordinates in 16 bits.
CROP_TRIES = 10


def canvas(image: Image.Image, size: int = 224) -> np.ndarray:
    """The central `size` x `size` pixels of an RGB image whose shorter side was resized to `size` * 256 / 224."""
    shorter = min(image.size)
    width, height = (int(round(size * 256 / 224) * side / shorter) for side in image.size)
    left, top = round((width - size) / 2), round((height - size) / 2)
    return resized_square(image, (width, height), left, top, size, Image.Resampling.BILINEAR).copy()


def crop_box(
    width: int, height: int, uniform: Callable[[], float], below: Callable[[int], int] | None, min_area: float = 0.08
) -> tuple[int, int, int, int]:
    """Left, top, right and bottom of a box with `min_area` to all of the area and an aspect ratio of 3/4 to 4/3.

    `uniform` draws from 0 to 1, and `below`, if given, draws whole numbers. As in torchvision, ten misses give the
    largest central box of an allowed ratio.
    """
    for _ in range(CROP_TRIES):
        area = width * height * (min_area + (1 - min_area) * uniform())
        ratio = (4 / 3) ** (2 * uniform() - 1)
        w, h = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if 0 < w <= width and 0 < h <= height:
            left = int(below(width - w + 1) if below else uniform() * (width - w + 1))
            top = int(below(height - h + 1) if below else uniform() * (height - h + 1))
            break
    else:
        w, h = min(width, round(height * 4 / 3)), min(height, round(width * 4 / 3))
        left, top = (width - w) // 2, (height - h) // 2
    return left, top, left + w, top + h


def random_crop(image: Image.Image, rng: np.random.Generator, size: tuple[int, int], resample: int) -> np.ndarray:
    """A random box of the image, resized to `size`, a width and a height."""
    return np.array(image.crop(crop_box(*image.size, rng.random, rng.integers)).resize(size, resample))
