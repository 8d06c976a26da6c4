"""The views that probes train on. They start from the whole image, not from the canvas."""

import numpy as np
from PIL import Image

from replens.core import registry
from replens.views.framing import random_crop
from replens.views.geometric import horizontal_flip
from replens.views.jitter import GREY_CHANCE, JITTER_CHANCE, STRONG, jittered
from replens.views.photometric import grayscale


@registry.views.register("crop_flip", on_canvas=False)
def crop_flip(image: Image.Image, rng: np.random.Generator, size: int) -> np.ndarray:
    """A random 8% to 100% of the whole image, mirrored half of the time: linear evaluation's training view."""
    return _maybe_mirrored(random_crop(image, rng, (size, size)), rng)


@registry.views.register("simclr", on_canvas=False)
def simclr(image: Image.Image, rng: np.random.Generator, size: int) -> np.ndarray:
    """SimCLR's training view without its blur: crop, flip, strong colour jitter and sometimes greyscale."""
    pixels = _maybe_mirrored(random_crop(image, rng, (size, size), Image.Resampling.BICUBIC), rng)
    if rng.random() < JITTER_CHANCE:
        pixels = jittered(pixels, rng, STRONG)
    return grayscale(pixels, rng) if rng.random() < GREY_CHANCE else pixels


def _maybe_mirrored(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return horizontal_flip(pixels, rng) if rng.random() < 0.5 else pixels
