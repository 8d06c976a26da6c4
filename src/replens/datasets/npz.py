"""Images and labels as arrays in one .npz file, as MedMNIST and Keras publish them."""

import math
import re
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.lib import format as npy

from replens.core import registry
from replens.core.dataset import Dataset
from replens.core.errors import InputError, listing
from replens.datasets.containers import find_files
from replens.datasets.images import ArrayImages, ChainedImages
from replens.datasets.names import words
from replens.datasets.splits import one_for_each_split, split_in, standard_split
from replens.datasets.table import image_field, make_dataset, row_ids, standard_columns

MAX_NPZ_BYTES = 1 << 33
_IMAGES = "images", "image", "imgs", "img", "x", "data"
_LABELS = "labels", "label", "y", "targets", "target", "arr"
_JOINED = re.compile(r"^([xXyY])(?=train|val|test)")
_MEDMNIST = re.compile(r"[a-z]+mnist(_\d+)?")

Shapes = dict[str, tuple[int, ...]]


def _files(path: Path) -> list[Path]:
    """The file itself, or those in a folder that hold images, which saved features do not."""
    files = find_files(path, lambda name: name.endswith(".npz"))
    return [file for file in files if file == path or (file.parent == path and _image_arrays(_shapes(file)))]


@registry.datasets.register("npz", general=True, recognise=lambda path: bool(_files(path)))
def npz(path: Path, *, image_column: str | None = None) -> Dataset:
    """A .npz file of images and labels, such as MedMNIST's `train_images` and so on; or one file for each split."""
    files = _files(path)
    if len(files) != 1 and not (files and all(standard_split(file.stem) for file in files)):
        raise InputError(f"Name one .npz file of images. {path} holds: {listing(f.name for f in files) or 'none'}.")
    arrays: dict[str, np.ndarray] = {}
    for file in files:
        prefix = f"{file.stem}_" if len(files) > 1 else ""
        with np.load(file, allow_pickle=False) as opened:
            arrays |= {prefix + _JOINED.sub(r"\1_", key): opened[key] for key in _shapes(file)}
    shapes = {key: array.shape for key, array in arrays.items()}
    keys = _chosen_arrays(path, shapes, image_column)
    splits = one_for_each_split(keys, "arrays") or {keys[0]: ""}
    tables = []
    for key, split in splits.items():
        own = [other for other in shapes if shapes[other][:1] == shapes[key][:1] and split_in(other) == split_in(key)]
        table = _table({_field(other): arrays[other] for other in own if len(shapes[other]) <= 2}, len(arrays[key]))
        tables.append(table.assign(split=split) if split else table)
    table = standard_columns(pd.concat(tables, ignore_index=True))
    if "label" in table and all(isinstance(label, list) and len(label) == 1 for label in table["label"]):  # one-hot
        table["label"] = table["label"].explode()
    unused = [key for key in _image_arrays(shapes) if key not in splits]
    return make_dataset(
        table.assign(id=row_ids(split for key, split in splits.items() for _ in range(len(arrays[key])))),
        ChainedImages([ArrayImages(arrays[key]) for key in splits]),
        official=len(splits) == 3 and bool(_MEDMNIST.fullmatch(files[0].stem.lower())),
        notes=[f"The arrays {listing(map(repr, unused))} are left out."] if unused else [],
    )


def _shapes(file: Path) -> Shapes:
    """Each array's shape, from its header, which must agree with its size."""
    shapes, total = {}, 0
    try:
        with zipfile.ZipFile(file) as archive:
            for item in archive.infolist():
                with archive.open(item) as member:
                    is_first_version = npy.read_magic(member) == (1, 0)
                    read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
                    shape, _, dtype = read_header(member)
                name = item.filename.removesuffix(".npy")
                if dtype.hasobject and _field(name) in _LABELS:
                    raise InputError(f"{name!r} in {file} is pickled, which is never read. Save it as .astype(str).")
                if not dtype.hasobject:
                    if math.prod(shape) * dtype.itemsize > item.file_size:
                        raise ValueError(f"{item.filename} claims more than it holds")
                    shapes[name] = shape
                total += item.file_size
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError) as error:
        raise InputError(f"{file} is not a whole .npz file ({error}). Download it again.") from error
    if total > MAX_NPZ_BYTES:
        raise InputError(
            f"{file} unpacks to {total:,} bytes, and the limit is {MAX_NPZ_BYTES:,}. Use smaller images, "
            "or pass (images, labels) from Python with memory-mapped arrays."
        )
    return shapes


def _image_arrays(shapes: Shapes) -> list[str]:
    return [key for key, shape in shapes.items() if len(shape) >= 3]


def _chosen_arrays(file: Path, shapes: Shapes, asked: str | None) -> list[str]:
    """The arrays of images, in the order of their splits."""
    keys = _image_arrays(shapes)
    fields = list(dict.fromkeys(map(_field, keys)))
    if not keys:
        raise InputError(f"{file} holds no images, but {listing(shapes)}. Expected N x H x W or N x H x W x C.")
    chosen = image_field(file, fields, asked and _field(asked), [field for field in fields if field in _IMAGES])
    keys = [key for key in keys if _field(key) == chosen]
    if len(shapes[keys[0]]) > 3 and min(shapes[keys[0]][1:]) == max(shapes[keys[0]][1:]) > 4:
        raise InputError(f"{file} holds volumes of {shapes[keys[0]][1:]}. Pass their slices from Python.")
    return keys


def _field(key: str) -> str:
    """An array's name without its split: `images` for `train_images`."""
    return "_".join(word for word in words(key) if not standard_split(word)) or "images"


def _table(arrays: dict[str, np.ndarray], count: int) -> pd.DataFrame:
    """A column for each vector. A matrix of 0 and 1, such as ChestMNIST's, gives each image's list of classes."""
    table = pd.DataFrame(index=range(count))
    for field, values in arrays.items():
        values = values.reshape(count, -1).astype(str if values.dtype.kind == "S" else values.dtype)
        if values.shape[1] == 1:
            table["label" if field in _LABELS and "label" not in table else field] = values[:, 0]
        elif field in _LABELS:
            if not np.isin(values, (0, 1)).all():
                raise InputError(f"The array {field!r} has {values.shape[1]} columns. Expected one, or only 0 and 1.")
            table["label"] = [np.flatnonzero(row).tolist() for row in values]
    return table
