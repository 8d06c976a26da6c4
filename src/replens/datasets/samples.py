"""Pixels that are not plain 8-bit RGB, and how a dataset's bands and intensity scale make them so."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image

from replens.core.errors import InputError

MAX_PIXELS = 175_000_000
MAX_BYTES = 1 << 32
BACKGROUND = "white"
ASK_FOR_INTENSITY = "Give the values of black and white: --intensity LOW,HIGH, or intensity=[low, high] in Python."
_ASK_FOR_BANDS = "Choose one or three, counting from 1: --bands 3,2,1, or bands=[3, 2, 1] in Python."
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Header(NamedTuple):
    """What is known of an image without decoding it. A plain image needs no choice of bands or scale."""

    width: int
    height: int
    plain: bool


class Samples(NamedTuple):
    """An image's numbers as they are stored, height x width x bands."""

    values: np.ndarray
    colours: int | None
    """How many of the first bands are the picture, 1 or 3; None if nothing says."""
    alpha: bool = False
    """Whether the band after those is transparency."""
    inverted: bool = False
    """Whether the lowest value is white."""
    orientation: int = 1
    from_python: bool = False


Raw = Image.Image | Samples


@dataclass(frozen=True)
class Decoding:
    """A dataset's bands, counted from 1, and the values that are black and white in its images of over 8 bits."""

    bands: tuple[int, ...] | None = None
    intensity: tuple[float, float] | None = None

    def keywords(self) -> dict[str, list[float] | list[int]]:
        return {name: list(value) for name, value in vars(self).items() if value is not None}

    def render(self, raw: Raw, name: str) -> Image.Image:
        """The 8-bit RGB image. `name` is what an error calls it."""
        if isinstance(raw, Image.Image):
            if self.bands is None:
                return _over_background(raw)
            raw = Samples(np.asarray(raw.convert("RGBA" if raw.has_transparency_data else "RGB")), 3)
        values = self.chosen(raw, name)
        if values.dtype != np.uint8:
            values = eight_bits(values, *(self.intensity or _type_range(values, name)))
        if raw.inverted:
            values = 255 - values
        image = Image.fromarray(values[..., 0] if values.shape[2] == 1 else values)
        if raw.alpha and self.bands is None:
            opacity = raw.values[..., values.shape[2]]
            image.putalpha(Image.fromarray(eight_bits(opacity, 0, _full_value(opacity))))
        return upright(_over_background(image), raw.orientation)

    def chosen(self, samples: Samples, name: str) -> np.ndarray:
        """The one or three bands that are shown."""
        count = samples.values.shape[2]
        if self.bands is None:
            if samples.colours is None:
                raise InputError(f"There are {count} bands in {name}, and models take three. {_ASK_FOR_BANDS}")
            return samples.values[..., : samples.colours]
        if max(self.bands) > count:
            raise InputError(f"There is no band {max(self.bands)} in {name}, which has {count}. {_ASK_FOR_BANDS}")
        return samples.values[..., [band - 1 for band in self.bands]]


def eight_bits(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """`low` to `high` as 0 to 255. Whole numbers fall in 256 equal bins, so that they keep their top 8 bits."""
    shifted = np.subtract(values, low, dtype=np.float64)
    if values.dtype.kind == "f":
        levels = np.rint(np.nan_to_num(shifted, copy=False).clip(0, high - low) * (255 / (high - low)))
    else:
        levels = (shifted * (256 / (high - low))).clip(0, 255)
    return levels.astype(np.uint8)


def is_transparency(band: np.ndarray) -> bool:
    """Whether a band that is called alpha is so. Cut-outs are opaque but for their edges, and infrared is not."""
    opaque = np.count_nonzero(band == _full_value(band))
    return bool(opaque > np.count_nonzero(band) - opaque)


def upright(image: Image.Image, orientation: int) -> Image.Image:
    if orientation not in _TURNS:
        return image
    turned = image.transpose(_TURNS[orientation])
    for key in set(turned.info) - {"transparency"}:
        del turned.info[key]  # or it would be turned again by whoever reads its EXIF next
    return turned


def check_size(width: int, height: int, bytes_per_pixel: int = 1) -> None:
    """Refuse an image by what its header claims, before any memory is taken for it."""
    if width * height > MAX_PIXELS:
        raise Image.DecompressionBombError
    if width * height * bytes_per_pixel > MAX_BYTES:
        raise ValueError(f"its samples take more than {MAX_BYTES:,} bytes, which is the limit; cut it into tiles")


def _over_background(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, BACKGROUND), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _full_value(values: np.ndarray) -> int:
    if values.dtype.kind == "f":
        return 1
    return 65_535 if values.dtype.itemsize == 2 else 255


def _type_range(values: np.ndarray, name: str) -> tuple[int, int]:
    """The scale of a deep image that is alone, or too rare in its dataset to have been sampled."""
    high = 1 if values.dtype.kind == "f" else 65_535
    if np.nanmin(values) < -0.01 * high or np.nanmax(values) > 1.01 * high:
        raise InputError(f"The values of {name} lie outside 0 to {high:,}. {ASK_FOR_INTENSITY}")
    return 0, high
