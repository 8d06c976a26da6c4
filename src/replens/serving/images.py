"""The images to answer, however they are given. Labels, splits and groups play no part, and no image is dropped."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np
import pandas as pd

from replens.core.dataset import Dataset
from replens.core.errors import InputError
from replens.core.section import Record
from replens.datasets import load_images
from replens.datasets.images import ChainedImages, FileImages
from replens.datasets.objects import from_items
from replens.datasets.pixels import settle_pixels
from replens.datasets.recognise import layout_of
from replens.datasets.samples import ASK_FOR_INTENSITY
from replens.datasets.table import make_dataset
from replens.datasets.tree import is_image, printable, scan

Options = dict[str, object]
_FULL_SCALES = [0, 1], [0, 255], [0, 65_535]


def gather(images: object, options: Options) -> Dataset:
    """One dataset, in the order given and with its repeats. `options` are those of `load_images`."""
    if isinstance(images, tuple) and len(images) == 2 and _is_a_batch(images[0]):
        images = images[0]  # (images, labels)
    if _is_one_image(images, "bands" in options):
        return one_image_each([images])
    if isinstance(images, str | os.PathLike):
        return _joined([_named(os.fspath(images), options)])
    if isinstance(images, np.ndarray | pd.Series | pd.Index) and images.ndim == 1:
        images = list(images)
    if isinstance(images, list | tuple | set | Iterator):
        return _several(list(images), options)
    dataset = load_images(images, **options)
    return replace(_joined([dataset]), decoding=dataset.decoding if dataset is images else {})


def one_image_each(items: Sequence[object]) -> Dataset:
    """A row for each path, Pillow image, array or file's bytes. The id is the path, or else the position."""
    parts, start = [], 0
    for are_paths, run in groupby(items, lambda item: isinstance(item, str | os.PathLike)):
        own = list(run)
        if are_paths:
            names = [str(item) for item in own]
            files = FileImages(Path.cwd(), [os.path.expanduser(name) for name in names])  # noqa: PTH111 (slower)
            parts.append(make_dataset({"id": [printable(name) for name in names]}, files))
        else:
            stored = from_items([item[0] if isinstance(item, tuple) else item for item in own]).images
            parts.append(make_dataset({"id": range(start, start + len(own))}, stored))
        start += len(own)
    return _joined(parts)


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


def _several(items: list[object], options: Options) -> Dataset:
    """Images among folders or other DATA, whose ids then start with what names them."""
    if not any(map(_names_data, items)):
        return one_image_each(items)
    if len(items) == 1:
        return gather(items[0], options)
    parts = []
    for are_data, run in groupby(items, _names_data):
        if are_data:
            parts += [_one_of_several(str(item), options) for item in run]
        else:
            parts.append(one_image_each(list(run)))
    return _joined(parts)


def _one_of_several(text: str, options: Options) -> Dataset:
    try:
        part = _named(text, options)
    except InputError:
        if not Path(text).is_file():
            raise
        return one_image_each([text])  # a shell's * also matches files that are no images
    prefix = printable(text).rstrip("/\\") + "/"
    missing = [prefix + name for name in part.missing]
    unread = [prefix + name for name in part.unread]
    return replace(part, table=part.table.assign(id=prefix + part.table["id"]), missing=missing, unread=unread)


def _named(text: str, options: Options) -> Dataset:
    """A plain folder gives every image in it, whatever its subfolders and tables say."""
    path = Path(text).expanduser()
    if not _names_data(text):
        return one_image_each([text])
    if text and os.path.isdir(path) and layout_of(path) is None and not options.get("root"):  # noqa: PTH112
        contents = scan(path)
        if names := contents.all_files():
            missing, unread = list(map(printable, contents.missing)), list(map(printable, contents.unread))
            files = FileImages(path.absolute(), names)
            return make_dataset({"id": list(map(printable, names))}, files, missing=missing, unread=unread)
    return load_images(text, **options)


def _joined(parts: list[Dataset]) -> Dataset:
    if not parts:
        raise InputError("No images were given. Expected files, folders, Pillow images or arrays.")
    joined = Dataset(
        "the images",
        pd.concat([part.table[["id", "label", "split"]] for part in parts], ignore_index=True),
        ChainedImages([part.images for part in parts], [len(part) for part in parts]),
    )
    for part in parts:
        joined.missing += part.missing
        joined.unread += part.unread
    return joined


def _names_data(item: object) -> bool:
    return isinstance(item, str | os.PathLike) and (not is_image(str(item)) or os.path.isdir(item))  # noqa: PTH112


def _is_a_batch(value: object) -> bool:
    return isinstance(value, list) or getattr(value, "ndim", 0) == 4


def _is_one_image(value: object, has_bands: bool) -> bool:
    if isinstance(value, bytes) or hasattr(value, "getpixel"):
        return True
    shape = () if isinstance(value, pd.DataFrame) else getattr(value, "shape", ())
    if len(shape) != 3:
        return len(shape) == 2 and hasattr(value, "dtype")
    if shape[0] == 3 and shape[2] not in (1, 3, 4) and isinstance(value, np.ndarray):
        raise InputError(
            f"An array of shape {shape} could be one colour image or three grey ones. Pass [array] or list(array)."
        )
    return has_bands or shape[2] in (1, 3, 4) or shape[0] in (1, 3)
