"""Augmentations that change colour and sharpness and move nothing."""

import numpy as np
from PIL import Image, ImageFilter

from replens.core import registry
from replens.views.filters import as_rgb, luma
from replens.views.jitter import MILD, jittered
from replens.views.lengths import scale_of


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
