"""Showing the whole of an image to a model that takes squares."""

import math

from PIL import Image

from replens.core.dataset import Framing

MAX_TILES = 8
_STRETCH = 1.05
"""Tiles may be stretched by this much to save one more."""
_PADDING = (128, 128, 128)


def squares(image: Image.Image, framing: Framing, side: int, resample: Image.Resampling) -> list[Image.Image]:
    """Squares of `side` pixels that together show the whole image: its tiles, or itself squashed or padded."""
    if framing == "tiles":
        return [image.crop(box).resize((side, side), resample) for box in tile_boxes(*image.size)]
    if framing == "squash":
        return [image.resize((side, side), resample)]
    width, height = (max(1, round(side * length / max(image.size))) for length in image.size)
    padded = Image.new("RGB", (side, side), _PADDING)
    padded.paste(image.resize((width, height), resample), ((side - width) // 2, (side - height) // 2))
    return [padded]


def tile_boxes(width: int, height: int) -> list[tuple[int, int, int, int]]:
    """The fewest evenly spaced squares that cover the image. Past `MAX_TILES` they are longer than they are wide."""
    short, long = sorted((width, height))
    count = min(MAX_TILES, math.ceil(long / short / _STRETCH))
    length = max(short, math.ceil(long / count))
    starts = [round(number * (long - length) / max(1, count - 1)) for number in range(count)]
    if width >= height:
        return [(start, 0, start + length, height) for start in starts]
    return [(0, start, width, start + length) for start in starts]
