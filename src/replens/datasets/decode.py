"""The one way from stored bytes, a Pillow image or an array to upright 8-bit RGB."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from io import BytesIO
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from replens.core.errors import InputError, UnreadableImageError

MAX_PIXELS = 175_000_000
BACKGROUND = "white"
# HEIC needs a Pillow plug-in. It is listed so that such photos are reported without one, and not passed over.
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".jp2", ".heic", ".heif"),
)
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def decode(stored: str | bytes, name: str) -> Image.Image:
    """The image in the file at a path, or in some bytes. `name` is what an error calls it."""
    with _reading(name), BytesIO(stored) if isinstance(stored, bytes) else open(stored, "rb") as file:  # noqa: PTH123
        return _decode(file)


def as_image(value: Any) -> Image.Image:
    """The image that a Python value stands for: a Pillow image, a path, a file's bytes, an array or a tensor."""
    if isinstance(value, Image.Image):
        with _reading(getattr(value, "filename", None) or "a Pillow image"):
            return _upright(_rgb(value.copy()), value)
    if isinstance(value, str | os.PathLike):
        return decode(os.fspath(value), os.fspath(value))
    if isinstance(value, bytes):
        return decode(value, "the image's bytes")
    return _rgb(Image.fromarray(_pixels(as_array(value))))


def as_array(value: Any) -> np.ndarray:
    """A NumPy view of an array or a tensor, without importing torch."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() else value
    return np.asarray(value)


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # Pillow's plug-ins meet damaged files with errors of every type
        raise UnreadableImageError(f"Cannot read {name}: {_cause(error)}.") from error


def _decode(file: IO[bytes]) -> Image.Image:
    if not file.read(1):
        raise ValueError("the file is empty")
    image = Image.open(file, formats=_formats())
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    deep_colour = image.mode in ("RGB", "RGBA") and any(";16" in str(tile.args) for tile in image.tile)
    image.load()
    if deep_colour and np.asarray(image)[..., :3].max() < 16:
        return _upright(_rgb(_all_bits(file, image)), image)
    return _upright(_rgb(image), image)


@cache
def _formats() -> list[str]:
    """Raster formats only: a PostScript file named `.jpg` must not reach an interpreter."""
    Image.init()
    wanted = "JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "JPEG2000", "HEIF"
    return [name for name in wanted if name in Image.OPEN]


def _cause(error: Exception) -> str:
    if isinstance(error, Image.DecompressionBombError):
        return f"it has more than {MAX_PIXELS:,} pixels, which is the limit; shrink it or cut it into tiles"
    if isinstance(error, UnidentifiedImageError):
        return "it is damaged, or not in an image format that Pillow reads"
    return getattr(error, "strerror", None) or str(error) or "it is damaged"


def _all_bits(file: IO[bytes], high_bytes: Image.Image) -> Image.Image:
    """Pillow keeps only the high byte of 16-bit colour, which leaves 12-bit data almost black."""
    import cv2

    file.seek(0)
    samples = cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_UNCHANGED)
    if samples is None or samples.dtype != np.uint16:
        return high_bytes
    image = Image.fromarray(_eight_bits(samples[..., 2::-1]))
    if high_bytes.mode == "RGBA":
        image.putalpha(high_bytes.getchannel("A"))
    return image


def _upright(image: Image.Image, original: Image.Image) -> Image.Image:
    turn = None
    with suppress(Exception):  # damaged EXIF does not spoil the pixels
        turn = _TURNS.get(original.getexif().get(ExifTags.Base.Orientation, 1))
    if turn is None:
        return image
    turned = image.transpose(turn)
    turned.info.clear()  # or it would be turned again by whoever reads its EXIF next
    return turned


def _rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        samples, clear = np.asarray(image), image.info.get("transparency")
        image = Image.fromarray(_eight_bits(samples))
        if clear is not None:
            image.putalpha(Image.fromarray(samples != clear))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, BACKGROUND), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _eight_bits(samples: np.ndarray) -> np.ndarray:
    """Whole numbers are 8-, 12- or 16-bit, the least that holds them. Floats span 0 to 1. The rest is stretched."""
    samples = np.nan_to_num(samples, posinf=0, neginf=0)
    low, high = samples.min().item(), samples.max().item()
    if samples.dtype.kind != "f" and low >= 0 and high < 1 << 16:
        return (samples >> (0 if high < 1 << 8 else 4 if high < 1 << 12 else 8)).astype(np.uint8)
    if low >= 0 and high <= 1:
        low, high = 0, 1
    return np.rint((samples.astype(np.float64) - low) * (255 / ((high - low) or 1))).astype(np.uint8)


def _pixels(array: np.ndarray) -> np.ndarray:
    """An image array as uint8, height x width or with its channels last."""
    if array.ndim == 3 and array.shape[0] in (1, 3, 4) and array.shape[2] not in (1, 3, 4):
        array = array.transpose(1, 2, 0)
    if (
        array.dtype.kind not in "buif"
        or not array.size
        or array.ndim < 2
        or array.shape[2:] not in [(), (1,), (3,), (4,)]
    ):
        raise InputError(
            f"An image is an array of {array.dtype} with shape {array.shape}. "
            "Expected numbers of shape H x W, H x W x C or C x H x W, with 1, 3 or 4 channels."
        )
    array = array[..., 0] if array.shape[2:] == (1,) else array
    if array.dtype == np.uint8:
        return array
    low, high = array.min().item(), array.max().item()
    if array.dtype.kind in "bf" and low >= -1e-3 and high <= 1 + 1e-3:
        return np.rint(array.astype(np.float32) * 255).astype(np.uint8)
    if low >= 0 and high < 1 << 16 and not (array % 1).any():
        return _eight_bits(array.astype(np.uint16))
    raise InputError(
        f"An image has values from {low:.3g} to {high:.3g}, so it looks normalised already. Expected whole numbers "
        "from 0 to 255 or floats from 0 to 1: remove the Normalize transform, since each model applies its own."
    )
