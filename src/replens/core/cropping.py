"""Resizing a picture and cutting a square out of it."""

import numpy as np
from PIL import Image

_LONGEST_RESIZE = 8_192


def resized_square(
    image: Image.Image, resized: tuple[int, int], left: int, top: int, side: int, resample: Image.Resampling
) -> np.ndarray:
    """The pixels of the square at `left` and `top` in the image `resized` to a width and a height. Outside is black."""
    width, height = resized
    if max(resized) > _LONGEST_RESIZE and min(left, top) >= 0:
        # A thin strip resized whole can take gigabytes. Resizing the square alone differs only by rounding.
        x, y = image.width / width, image.height / height
        box = left * x, top * y, min((left + side) * x, image.width), min((top + side) * y, image.height)
        return np.asarray(image.resize((side, side), resample, box))
    pillow_shrinks_height_first = image.height - height > max(0, 2 * (image.width - width))
    if pillow_shrinks_height_first or min(left, top) < 0:
        return np.asarray(image.resize(resized, resample).crop((left, top, left + side, top + side)))
    # Leaving out the unused columns between the two passes changes no pixel.
    columns = image.resize((width, image.height), resample).crop((left, 0, left + side, image.height))
    return np.asarray(columns.resize((side, height), resample))[top : top + side]
