"""The canvas, its augmentations, and the views that probes train on, which start from the whole image."""

import cv2
import numpy as np
from PIL import Image, ImageFilter

from replens.core import registry
from replens.views.filters import as_rgb, luma
from replens.views.framing import random_crop
from replens.views.jitter import GREY_CHANCE, JITTER_CHANCE, MILD, STRONG, jittered
from replens.views.lengths import scale_of


@registry.views.register("canvas", random=False)
def unaltered(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The central square that augmentations and corruptions start from, unaltered."""
    return pixels.copy()


@registry.views.register("horizontal_flip", random=False)
def horizontal_flip(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Left and right exchanged."""
    return cv2.flip(pixels, 1)


@registry.views.register("vertical_flip", random=False)
def vertical_flip(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Top and bottom exchanged."""
    return cv2.flip(pixels, 0)


@registry.views.register("rotation", random=False)
def rotation(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A quarter turn counter-clockwise."""
    return cv2.rotate(pixels, cv2.ROTATE_90_COUNTERCLOCKWISE)


@registry.views.register("crop")
def crop(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A random 8% to 100% of the canvas, enlarged to fill it."""
    return random_crop(Image.fromarray(pixels), rng, (pixels.shape[1], len(pixels)), Image.Resampling.BILINEAR)


@registry.views.register("color_jitter")
def color_jitter(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Brightness, contrast and saturation changed by up to 40%, and hue by up to a tenth of a turn."""
    return jittered(pixels, rng, MILD)


@registry.views.register("blur")
def blur(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A Gaussian blur with a sigma of 0.1 to 2 pixels in 224."""
    sigma = rng.uniform(0.1, 2) * scale_of(pixels)
    return np.array(Image.fromarray(pixels).filter(ImageFilter.GaussianBlur(sigma)))


@registry.views.register("jitter_blur")
def jitter_blur(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Colour jitter, then blur."""
    return blur(color_jitter(pixels, rng), rng)


@registry.views.register("grayscale", random=False)
def grayscale(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The luma in all three channels."""
    return as_rgb(luma(pixels))


@registry.views.register("crop_flip", on_canvas=False)
def crop_flip(image: Image.Image, rng: np.random.Generator, size: int) -> np.ndarray:
    """A random 8% to 100% of the whole image, mirrored half of the time: linear evaluation's training view."""
    return _maybe_mirrored(random_crop(image, rng, (size, size), Image.Resampling.BILINEAR), rng)


@registry.views.register("simclr", on_canvas=False)
def simclr(image: Image.Image, rng: np.random.Generator, size: int) -> np.ndarray:
    """SimCLR's training view without its blur: crop, flip, strong colour jitter and sometimes greyscale."""
    pixels = _maybe_mirrored(random_crop(image, rng, (size, size), Image.Resampling.BICUBIC), rng)
    if rng.random() < JITTER_CHANCE:
        pixels = jittered(pixels, rng, STRONG)
    return grayscale(pixels, rng) if rng.random() < GREY_CHANCE else pixels


def _maybe_mirrored(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return horizontal_flip(pixels, rng) if rng.random() < 0.5 else pixels
