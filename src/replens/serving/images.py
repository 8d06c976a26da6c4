"""The images to answer, however they are given. Labels, splits and groups play no part, and no image is dropped."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL import Image

from replens.core.dataset import Dataset, Images
from replens.core.errors import InputError, UnreadableImageError
from replens.core.section import Record
from replens.datasets import load_images
from replens.datasets.images import ChainedImages, FileImages
from replens.datasets.objects import from_items
from replens.datasets.pixels import settle_pixels
from replens.datasets.recognise import layout_of
from replens.datasets.samples import ASK_FOR_INTENSITY
from replens.datasets.tree import is_image, printable, scan

_FULL_SCALES = [0, 1], [0, 255], [0, 65_535]


class _Part(NamedTuple):
    """A dataset without its table, which would take longer to build than one image takes to answer."""

    ids: list[str]
    images: Images
    missing: Sequence[str] = ()
    unread: Sequence[str] = ()


class _EachAlone(ChainedImages):
    """An image that does not suit the model's bands or scale fails alone, as a damaged one does."""

    def open(self, row: int) -> Image.Image:
        try:
            return super().open(row)
        except InputError as error:
            raise UnreadableImageError(str(error)) from error


def gather(images: object, options: Record) -> Dataset:
    """One dataset, in the order given and with its repeats. `options` are those of `load_images`."""
    if isinstance(images, tuple) and len(images) == 2 and _is_a_batch(images[0]):
        images = images[0]  # (images, labels)
    if isinstance(images, str | os.PathLike) or _is_one_image(images, "bands" in options):
        images = [images]
    if isinstance(images, np.ndarray | pd.Series | pd.Index) and images.ndim == 1:
        images = list(images)
    if not isinstance(images, list | tuple | set | Iterator):
        joined = _joined([_loaded(images, options)])
        return replace(joined, decoding=images.decoding) if isinstance(images, Dataset) else joined
    items = list(images)
    if len(items) == 1 and _names_data(items[0]):
        return _joined([_named(str(items[0]), options)])
    parts: list[_Part] = []
    start = 0
    for are_data, run in groupby(items, _names_data):
        own = list(run)
        parts += [_one_of_several(str(item), options) for item in own] if are_data else _single_images(own, start)
        start += len(own)
    return _joined(parts)


def one_image_each(items: Sequence[object]) -> Dataset:
    """A row for each path, Pillow image, array or file's bytes."""
    return _joined(_single_images(items))


def read_as_before(dataset: Dataset, decoding: Record, framing: str) -> Dataset:
    """The dataset with the bands, the intensity scale and the framing of the images that a model was fitted on."""
    dataset = settle_pixels(dataset, framing=framing, **decoding)
    # Any other scale would be a guess from these few images, and their answers would depend on each other.
    scale = dataset.decoding.get("intensity")
    if scale and "intensity" not in decoding and scale not in _FULL_SCALES:
        raise InputError(
            f"The model was fitted on 8-bit images, but some of these are deeper and seem to run from {scale[0]:g} to "
            f"{scale[1]:g}. {ASK_FOR_INTENSITY}"
        )
    return dataset


def _single_images(items: Sequence[object], start: int = 0) -> list[_Part]:
    """Each one's id is its path, or else its position."""
    parts = []
    for are_paths, run in groupby(items, lambda item: isinstance(item, str | os.PathLike)):
        own = list(run)
        if are_paths:
            names = [str(item) for item in own]
            files = FileImages(Path.cwd(), [os.path.expanduser(name) for name in names])  # noqa: PTH111 (slower)
            parts.append(_Part([printable(name) for name in names], files))
        else:
            stored = from_items([item[0] if isinstance(item, tuple) else item for item in own]).images
            parts.append(_Part([str(start + number) for number in range(len(own))], stored))
        start += len(own)
    return parts


def _one_of_several(text: str, options: Record) -> _Part:
    """A folder or other DATA among others. Its ids start with what names it."""
    try:
        part = _named(text, options)
    except InputError:
        if not Path(text).is_file():
            raise
        return _single_images([text])[0]  # a shell's * also matches files that are no images

    def inside(names: Sequence[str]) -> list[str]:
        return [prefix + name for name in names]

    prefix = printable(text).rstrip("/\\") + ("/" if Path(text).is_dir() else ":")
    return _Part(inside(part.ids), part.images, inside(part.missing), inside(part.unread))


def _named(text: str, options: Record) -> _Part:
    """A plain folder gives every image in it, whatever its subfolders and tables say."""
    path = Path(os.path.expanduser(text)).absolute()  # noqa: PTH111 (Path's raises on an unknown user)
    is_folder = bool(text) and os.path.isdir(path)  # noqa: PTH112 (Path's raises on an overlong name)
    if is_folder and not options.get("root") and layout_of(path) is None:
        contents = scan(path)
        if names := contents.all_files():
            missing, unread = list(map(printable, contents.missing)), list(map(printable, contents.unread))
            return _Part(list(map(printable, names)), FileImages(path, names), missing, unread)
    return _loaded(text, options)


def _loaded(data: object, options: Record) -> _Part:
    dataset = load_images(data, **options)
    return _Part(dataset.ids.tolist(), dataset.images, dataset.missing, dataset.unread)


def _joined(parts: list[_Part]) -> Dataset:
    if not parts:
        raise InputError("No images were given. Expected files, folders, Pillow images or arrays.")
    ids, missing, unread = [], list[str](), list[str]()
    for part in parts:
        ids += part.ids
        missing += part.missing
        unread += part.unread
    table = pd.DataFrame({"id": ids, "label": None, "split": None}, dtype=object)
    images = _EachAlone([part.images for part in parts], [len(part.ids) for part in parts])
    return Dataset("the images", table, images, missing=missing, unread=unread)


def _names_data(item: object) -> bool:
    """Whether it stands for many images. Scanners give their files no suffix."""
    if not isinstance(item, str | os.PathLike):
        return False
    if is_image(str(item)):
        return os.path.isdir(item)  # noqa: PTH112 (pathlib is slower)
    return not os.path.isfile(item) or layout_of(Path(item)) is not None  # noqa: PTH113


def _is_a_batch(value: object) -> bool:
    return isinstance(value, list) or getattr(value, "ndim", 0) == 4


def _is_one_image(value: object, has_bands: bool) -> bool:
    if isinstance(value, bytes | Image.Image):
        return True
    shape: tuple[int, ...] = getattr(value, "shape", ())
    if len(shape) != 3:
        return len(shape) == 2 and not isinstance(value, pd.DataFrame) and hasattr(value, "dtype")
    if shape[0] == 3 and shape[2] not in (1, 3, 4) and isinstance(value, np.ndarray):
        raise InputError(
            f"An array of shape {shape} could be one colour image or three grey ones. Pass [array] or list(array)."
        )
    return has_bands or shape[2] in (1, 3, 4) or shape[0] in (1, 3)
