"""Reading one image from stored bytes, a Pillow image or an array, before any choice of bands or scale."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from io import BytesIO
from types import ModuleType
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageFile, JpegImagePlugin, UnidentifiedImageError

from replens.core.errors import InputError, ReplensError, UnreadableImageError
from replens.datasets.samples import MAX_PIXELS, Header, Raw, Samples, check_size, eight_bits, is_transparency, upright

DEEP_SUFFIXES = ".png", ".tif", ".tiff", ".ppm", ".pgm", ".pnm", ".jp2", ".j2k", ".dcm", ".dicom", ".ima"
_JPEG_SUFFIXES = ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"
# HEIC needs a Pillow plug-in. It is listed so that such photos are reported without one, and not passed over.
SUFFIXES = *_JPEG_SUFFIXES, *DEEP_SUFFIXES, ".webp", ".bmp", ".gif", ".pbm", ".avif", ".heic", ".heif"
UNREADABLE_SUFFIXES = (
    *(".dng", ".cr2", ".cr3", ".crw", ".nef", ".nrw", ".arw", ".sr2", ".raf", ".orf", ".rw2", ".pef", ".srw", ".raw"),
    *(".x3f", ".3fr", ".iiq", ".jxl", ".jxr", ".exr", ".hdr", ".psd", ".xcf", ".tga", ".pcx", ".dds", ".svg", ".eps"),
    *(".nii", ".nii.gz", ".nrrd", ".mha", ".svs", ".ndpi", ".mrxs", ".czi", ".nd2", ".lif", ".lsm", ".fits", ".fit"),
)
_JPEG = b"\xff\xd8\xff"
_TIFF = b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"


def read_value(value: object, name: str) -> Raw:
    """The pixels of a Pillow image, an array or a tensor."""
    if isinstance(value, Image.Image):
        with reading(getattr(value, "filename", None) or name):
            if (value.format, value.mode) == ("TIFF", "RGBA"):  # the fourth band may be infrared
                return _from_array(np.asarray(value))
            return _from_pillow(value.copy(), _orientation(value))
    return _from_array(as_array(value))


def read_file(path: str) -> bytes:
    with reading(path), open(path, "rb", buffering=0) as file:  # noqa: PTH123 (pathlib is slower)
        return file.readall()


def read_bytes(data: bytes, name: str) -> Raw:
    with reading(name):
        if not data:
            raise ValueError("the file is empty")
        reader = _reader(data)
        samples = reader.read(BytesIO(data)) if reader else None
        if samples is not None:
            return samples
        image = _open(BytesIO(data), data)
        check_size(*image.size)
        if white := _deep_white(image, data):
            return _from_opencv(data, white, _orientation(image))
        image.decodermaxblock = max(len(data), image.decodermaxblock)  # one call, so the GIL is released once
        image.load()
        return _from_pillow(image, _orientation(image))


def read_header(file: IO[bytes]) -> Header | None:
    """None for a damaged file, which is reported when it is decoded."""
    with suppress(UnreadableImageError), reading("the header"):
        start = file.read(132)
        file.seek(0)
        if reader := _reader(start):
            return reader.header(file)
        image = _open(file, start)
        return Header(*image.size, plain=not _is_deep(image) and not _deep_white(image, start))
    return None


def as_array(value: object) -> np.ndarray:
    """A NumPy view of an array or a tensor, without importing torch."""
    if hasattr(value, "detach"):
        tensor = value.detach().cpu()
        value = tensor.float() if tensor.is_floating_point() else tensor
    return np.asarray(value)


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn whatever goes wrong with one image into an error that names it."""
    try:
        yield
    except (MemoryError, ReplensError):
        raise
    except Exception as error:  # decoders meet damaged files with errors of every type
        raise UnreadableImageError(f"Cannot read {name}: {_cause(error)}.") from error


def _cause(error: Exception) -> str:
    if isinstance(error, Image.DecompressionBombError):
        return f"it has more than {MAX_PIXELS:,} pixels, which is the limit; shrink it or cut it into tiles"
    if isinstance(error, UnidentifiedImageError):
        return "it is damaged, or not in an image format that Pillow reads"
    return getattr(error, "strerror", None) or str(error) or "it is damaged"


def _reader(start: bytes) -> ModuleType | None:
    """The module for a format that needs a library of its own, imported only when such a file is met."""
    if start[128:132] == b"DICM":
        return import_module("replens.datasets.dicom")
    return import_module("replens.datasets.tiff") if start.startswith(_TIFF) else None


def _open(file: IO[bytes], start: bytes) -> ImageFile.ImageFile:
    return JpegImagePlugin.JpegImageFile(file) if start.startswith(_JPEG) else Image.open(file, formats=_formats())


@cache
def _formats() -> list[str]:
    """Raster formats only: a PostScript file named `.jpg` must not reach an interpreter."""
    Image.init()
    wanted = "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "JPEG2000", "HEIF"
    return [name for name in wanted if name in Image.OPEN]


def _orientation(image: Image.Image) -> int:
    if image.format == "JPEG" and "exif" not in image.info and "xmp" not in image.info:
        return 1
    with suppress(Exception):  # damaged EXIF does not spoil the pixels
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    return 1


def _is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _deep_white(image: ImageFile.ImageFile, start: bytes) -> int | None:
    """The largest value allowed in a file of over 8 bits, where Pillow would cut or rescale its samples."""
    if image.format == "PNG" and start[24] == 16 and not _is_deep(image):
        return 65_535
    if image.format == "PPM" and image.mode in ("I", "RGB"):
        arguments = image.tile[0][3]
        if isinstance(arguments, tuple) and arguments[-1] > 255:
            return arguments[-1]
    return None


def _from_opencv(data: bytes, white: int, orientation: int) -> Samples:
    import cv2

    values = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if values is None:
        raise ValueError("it is damaged or truncated")
    values = np.atleast_3d(values)
    count = values.shape[2]
    if count > 1:
        values = values[..., [2, 1, 0, 3][:count]]
    if white < 65_535:  # the file states its own scale
        values = eight_bits(values, 0, white)
    return Samples(values, min(count, 3), alpha=count == 4, orientation=orientation)


def _from_pillow(image: Image.Image, orientation: int) -> Raw:
    if not _is_deep(image):
        return upright(image, orientation)
    values, clear = np.asarray(image), image.info.get("transparency")
    bands = [values] if clear is None else [values, np.where(values == clear, 0, 65_535).astype(np.uint16)]
    return Samples(np.dstack(bands), 1, alpha=clear is not None, orientation=orientation)


def _from_array(array: np.ndarray) -> Samples:
    if array.dtype.kind not in "buif" or not array.size or array.ndim not in (2, 3):
        raise InputError(
            f"An image is an array of {array.dtype} with shape {array.shape}. "
            "Expected numbers of shape H x W, H x W x C or C x H x W."
        )
    values = np.atleast_3d(array * np.uint8(255) if array.dtype == bool else array)
    first, _, last = values.shape
    if last not in (1, 3, 4) and (first < last or first in (3, 4)):
        values = values.transpose(1, 2, 0)
    count = values.shape[2]
    alpha = count == 4 and is_transparency(values[..., 3])
    return Samples(values, {1: 1, 3: 3, 4: 3}.get(count), alpha, from_python=True)
