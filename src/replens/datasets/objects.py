"""Datasets that are Python objects: arrays, torch datasets, and splits of those."""

import os
import threading
from collections.abc import Callable, Mapping
from io import BytesIO
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd
from PIL import Image

from replens.core.dataset import Dataset
from replens.core.errors import InputError, listing
from replens.core.hashing import digest
from replens.core.progress import progress
from replens.datasets.decode import as_array, read_bytes, read_file, read_header, read_value
from replens.datasets.images import ArrayImages, ChainedImages, FileImages, StoredImages, array_digest
from replens.datasets.manifest import from_table
from replens.datasets.samples import Raw, Samples
from replens.datasets.splits import standard_split
from replens.datasets.table import (
    class_names,
    columns_called,
    image_field,
    listed_files,
    make_dataset,
    standard_columns,
)

_IMAGE_KEYS = "image", "img", "pixelvalues", "pixels", "x", "input", "path"
_REPEATED_READS = 32
_FETCHING = threading.RLock()  # a user's object may not be safe for threads


class Items(Protocol):
    """A map-style dataset, as torch calls it."""

    def __len__(self) -> int: ...

    def __getitem__(self, row: int, /) -> object: ...


class ItemImages(StoredImages):
    """The images of a user's items, each read once on loading for its content key."""

    def __init__(self, items: Items, keys: np.ndarray) -> None:
        self._items, self._loaded_keys = items, keys

    def __len__(self) -> int:
        return len(self._loaded_keys)

    def raw(self, row: int) -> Raw:
        with _FETCHING:
            image, _ = _parts(self._items[int(row)])
            content = _content(image, self.name(row))
        if _key(content) != int(self._loaded_keys[row]):
            raise InputError(
                f"Item {row} has other pixels than it had, so it has changed or the dataset's transform is random. "
                "Pass the dataset without a transform: each model applies its own preprocessing."
            )
        return read_bytes(content, self.name(row)) if isinstance(content, bytes) else content

    def content_keys(self) -> np.ndarray:
        return self._loaded_keys


def from_arrays(images: Any, labels: object) -> Dataset:
    """`images` is one array or a list of images of any kind; `labels` is a vector, a table of columns, or None."""
    if not isinstance(labels, pd.DataFrame | Mapping):
        labels = pd.DataFrame(index=range(len(images))) if labels is None else {"label": _vector(labels)}
    table = standard_columns(pd.DataFrame(labels))
    if len(table) != len(images):
        raise InputError(f"There are {len(images):,} images but {len(table):,} labels. Expected one for each image.")
    table["id"] = range(len(table))
    if getattr(images, "ndim", 1) == 1:
        values = list(images)
        if values and all(isinstance(value, str | Path) for value in values):
            return listed_files(Path.cwd(), table.assign(id=[Path(value).as_posix() for value in values]))
        return make_dataset(table, _read_items([(value,) for value in values])[0])
    return make_dataset(table, ArrayImages(as_array(images)))


def from_frame(frame: pd.DataFrame, *, root: str | Path = ".", image_column: str | None = None) -> Dataset:
    """A table that has the images themselves in one of its columns, or else lists their files under `root`."""
    named = frame.rename(columns=str)
    columns = [
        name for name, cells in named.items() if cells.dtype == object and any(map(_is_image, cells.dropna().head(1)))
    ]
    if not columns or image_column not in (None, *columns):
        return from_table(frame, Path(root), image_column)
    values = named[image_field("The table", columns, image_column, columns_called(columns, _IMAGE_KEYS)[:1])]
    if values.isna().any():
        raise InputError(f"The column {values.name!r} has no image on row {listing(frame.index[values.isna()])}.")
    return from_arrays(values.tolist(), named.drop(columns=columns))


def from_items(items: Items) -> Dataset:
    """A map-style dataset of (image, label) pairs, of dicts, or of bare images."""
    if (dataset := _from_image_folder(items)) is not None:
        return dataset
    images, rows = _read_items(items)
    table = standard_columns(pd.DataFrame(rows, range(len(items)))).assign(id=range(len(items)))
    if "label" in table and table["label"].dtype.kind in "iu" and (classes := _classes(items)):
        known = table["label"][table["label"] >= 0]
        table["label"] = pd.Series(class_names(known, classes), known.index, object)
        return make_dataset(table, images, label_source="the dataset's own classes")
    return make_dataset(table, images)


def from_splits(data: Mapping[str, object], load: Callable[[object], Dataset]) -> Dataset:
    """One dataset from one for each split."""
    if not data or not all(standard_split(str(name)) for name in data):
        raise InputError(f"The dict has the keys {list(data)}. Expected splits: 'train', 'val' or 'test'.")
    parts = {str(name): load(part) for name, part in data.items()}
    if split := [name for name, part in parts.items() if part.table["split"].notna().any()]:
        raise InputError(f"The {split[0]!r} part has splits of its own. Pass it alone, or pass one split of it.")
    tables = [
        part.table.assign(id=f"{name}/" + part.table["id"], split=standard_split(name)) for name, part in parts.items()
    ]
    images = ChainedImages([part.images for part in parts.values()], [len(table) for table in tables])
    first, *others = parts.values()
    shared = {name: getattr(first, name) for name in ("group", "slices", "factors", "framing", "label_candidates")}
    agreed = {key: value for key, value in first.decoding.items() if all(p.decoding.get(key) == value for p in others)}
    joined = make_dataset(pd.concat(tables), images, decoding=agreed, **shared)
    for part in parts.values():
        joined.missing += part.missing
        joined.unread += part.unread
        joined.notes += [note for note in part.notes if note not in joined.notes]
    labelled = [part for part in parts.values() if part.label_source]
    if labelled and all(map(_has_source, parts.values())):
        joined.label_source = labelled[0].label_source
        if len({part.label_columns for part in labelled}) == 1:
            joined.label_columns = labelled[0].label_columns
    return joined


def _has_source(part: Dataset) -> bool:
    """Whether its labels, if it has any, have already been read."""
    return bool(part.label_source) or part.table.drop(columns=["id", "split"]).isna().all(axis=None)


def _vector(labels: object) -> np.ndarray:
    vector = as_array(labels)
    # NumPy would turn NaN beside text into the class "nan".
    vector = np.array(labels, object) if vector.dtype.kind == "U" else vector
    if not vector.ndim or vector.shape[1:] not in [(), (1,)]:
        raise InputError(f"The labels have shape {vector.shape}. Expected one class for each image.")
    return vector.ravel()


def _read_items(items: Items) -> tuple[ItemImages, list[dict[str, object]]]:
    """The images, and the rest of each item."""
    count = len(items)
    keys, rows = np.empty(count, np.uint64), []
    with progress("Reading the dataset", count, least=5_000) as advance:
        for row in range(count):
            image, fields = _parts(items[row])
            keys[row] = _key(_content(image, f"image {row}"))
            rows.append(fields)
            advance(1)
    images = ItemImages(items, keys)
    is_fixed = isinstance(items, list) or not count
    for read in range(0 if is_fixed else _REPEATED_READS):  # a random transform fails here, before any work
        images.header(read * count // _REPEATED_READS)
    return images, rows


def _is_image(value: object) -> bool:
    if isinstance(value, Mapping):
        value = value.get("bytes")
    if isinstance(value, bytes):
        return read_header(BytesIO(value)) is not None
    return isinstance(value, Image.Image) or getattr(value, "ndim", 0) >= 2


def _content(image: object, name: str) -> bytes | Raw:
    """A file's bytes, which need no decoding to get a key, or else the pixels."""
    if isinstance(image, Mapping):  # Hugging Face's form
        image = image.get("bytes") or image.get("path")
    if isinstance(image, str | os.PathLike):
        return read_file(os.fspath(image))
    return image if isinstance(image, bytes) else read_value(image, name)


def _key(content: bytes | Raw) -> int:
    if isinstance(content, bytes):
        return digest(content)
    if isinstance(content, Samples):
        return array_digest(content.values) ^ (content.orientation - 1)
    return array_digest(np.asarray(content.convert("RGBA" if content.has_transparency_data else "RGB")))


def _parts(item: object) -> tuple[object, dict[str, object]]:
    """An item's image and its single values."""
    if isinstance(item, Mapping):
        fields = {str(key): value for key, value in item.items()}
        keys = columns_called(fields, _IMAGE_KEYS) or [key for key in fields if isinstance(fields[key], Image.Image)]
        if not keys:
            raise InputError(f"The dataset's items have the keys {listing(fields)}. Expected one called 'image'.")
        image = fields.pop(keys[0])
    elif isinstance(item, tuple | list):
        image, fields = item[0], {f"column {i}" if i > 1 else "label": item[i] for i in range(1, len(item))}
    else:
        image, fields = item, {}
    arrays = {key: as_array(value) for key, value in fields.items() if not isinstance(value, Mapping | list | tuple)}
    single = {key: array.item() for key, array in arrays.items() if array.size == 1}
    if "label" in fields and "label" not in single:
        raise InputError(f"An item's label is {fields['label']!r:.80}. Expected one class, as a name or a number.")
    return image, single


def _classes(items: object) -> list[str]:
    """The names behind integer labels, as torchvision and Hugging Face keep them."""
    while hasattr(items, "indices") and hasattr(items, "dataset"):
        items = items.dataset
    if getattr(items, "target_transform", None):
        return []
    if isinstance(features := getattr(items, "features", None), Mapping):
        return getattr(features.get("label"), "names", [])
    return list(classes) if isinstance(classes := getattr(items, "classes", None), list | tuple) else []


def _from_image_folder(items: Any) -> Dataset | None:
    """torchvision's `ImageFolder`, unless a subclass, a loader or a transform makes it more than its `samples`."""
    if getattr(type(items).__getitem__, "__qualname__", "") != "DatasetFolder.__getitem__":
        return None
    if items.target_transform is not None or not getattr(items.loader, "__module__", "").startswith("torchvision."):
        return None
    ignored = "The ImageFolder's files are read without its transform: each model applies its own preprocessing."
    notes = [] if items.transform is None else [ignored]
    root = Path(items.root).expanduser().absolute()
    names = [Path(path).absolute().as_posix().removeprefix(f"{root.as_posix()}/") for path, _ in items.samples]
    labels = class_names((code for _, code in items.samples), items.classes)
    images = FileImages(root, names)
    return make_dataset({"id": names, "label": labels}, images, label_source="the folder names", notes=notes)
