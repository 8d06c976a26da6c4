"""CIFAR's pickled batches, and others in their form. No class or function that a file names is ever called."""

import math
import pickle
import pickletools
import re
from dataclasses import replace
from io import BytesIO
from pathlib import Path

import numpy as np
import pandas as pd

from replens.core import registry
from replens.core.dataset import Dataset
from replens.core.errors import InputError, listing
from replens.datasets.containers import find_files
from replens.datasets.images import ArrayImages
from replens.datasets.samples import MAX_BYTES
from replens.datasets.splits import split_in
from replens.datasets.table import class_names, from_parts

_BATCH = re.compile(r"(\w*batch[\d_]*|(train|test|val)(_data)?)(\.pkl|\.pickle)?")
_ONE_BATCH = re.compile(r"[^.]*|.*\.(p|pkl|pickle)")
_LABELS = {"fine_labels": "label", "labels": "label", "coarse_labels": "coarse_label"}
_OFFICIAL_SIZES = {"train": 50_000, "test": 10_000}


class _Record:
    """Stands for NumPy's arrays and types while a file is read, and only keeps what it is given."""

    def __init__(self, *arguments: object) -> None:
        self.arguments: tuple = arguments
        self.state: tuple = ()

    def __setstate__(self, state: tuple) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> object:
        if module.split(".")[0] == "numpy" and name in ("_reconstruct", "_frombuffer", "ndarray", "dtype", "scalar"):
            return lambda *arguments: _Record(*arguments)
        if (module, name) == ("_codecs", "encode"):  # how Python 3 writes bytes for Python 2
            return lambda text, _: text.encode("latin-1")
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, and no code from a file is run")


def _batches(path: Path) -> list[Path]:
    """A file that is named may be called anything but a checkpoint."""
    pattern = _BATCH if path.is_dir() else _ONE_BATCH
    return [file for file in find_files(path, lambda name: bool(pattern.fullmatch(name))) if _is_pickle(file)]


def _is_pickle(file: Path) -> bool:
    with file.open("rb") as opened:
        return opened.read(2).startswith((b"\x80", b"(d", b"}"))


@registry.datasets.register("cifar", general=True, recognise=lambda path: bool(_batches(path)))
def cifar(path: Path) -> Dataset:
    """The pickled batches of CIFAR-10 or CIFAR-100 (Krizhevsky 2009), or others in their form."""
    files = sorted(_batches(path), key=lambda file: (split_in(file.name) not in (None, "train"), len(file.name), file))
    folders = sorted({file.parent for file in files})
    if len(folders) != 1:
        raise InputError(f"Expected one folder of CIFAR batches in {path}, but found: {listing(folders) or 'none'}.")
    if path.is_dir():
        _check_complete(files)
    meta = next((_load(file) for file in (folders[0] / "batches.meta", folders[0] / "meta") if file.is_file()), {})
    parts = [_read_batch(file, meta) for file in files]
    dataset = from_parts(parts, label_source="the batches' labels")
    return replace(dataset, official=dataset.table["split"].value_counts().to_dict() == _OFFICIAL_SIZES)


def _check_complete(files: list[Path]) -> None:
    numbers = {int(file.name.rpartition("_")[2]) for file in files if re.fullmatch(r"\w*data_batch_\d+", file.name)}
    if numbers and len(numbers) < max(numbers) - min(*numbers, 1) + 1:
        raise InputError(f"{files[0].parent} has only the batches {listing(sorted(numbers))}. Unpack it again.")


def _read_batch(file: Path, meta: dict) -> tuple[pd.DataFrame, ArrayImages]:
    """Each row of `data` holds a square image's red plane, then its green and its blue."""
    batch = _load(file)
    data = np.asarray(batch.get("data"))
    side = math.isqrt(data.shape[1] // 3) if data.ndim == 2 else 0
    if not side or data.shape[1] != 3 * side * side:
        raise InputError(f"{file} is no CIFAR batch. Expected 'data' with one square RGB image in each row.")
    table = pd.DataFrame({"split": [split_in(file.name) or "train"] * len(data)})
    for key, column in _LABELS.items():
        if key in batch:
            names = meta.get(f"{key.removesuffix('s')}_names")
            table[column] = batch[key] if names is None else class_names(batch[key], list(names))
    return table, ArrayImages(data.reshape(-1, 3, side, side).transpose(0, 2, 3, 1))


def _load(file: Path) -> dict:
    if file.stat().st_size > MAX_BYTES:
        raise InputError(f"{file} has more than {MAX_BYTES:,} bytes, which is the limit for a batch.")
    data = file.read_bytes()
    try:
        # The unpickler takes memory for whatever length or slot a file claims, so those are checked first.
        for operation, argument, _ in pickletools.genops(BytesIO(data)):
            if operation.name.endswith(("PUT", "FRAME")) and int(argument or 0) > len(data):
                raise ValueError("it claims more than it holds")
        content = _Unpickler(BytesIO(data), encoding="bytes").load()
        return {_plain(key): _plain(value) for key, value in content.items()}
    except (pickle.UnpicklingError, ValueError, TypeError, AttributeError, LookupError, EOFError) as error:
        raise InputError(f"Cannot read {file} as a CIFAR batch: {error}. Download it again.") from error


def _plain(value: object) -> object:
    """Text for bytes and an array for a record, in a list too."""
    if isinstance(value, list):
        return [each if isinstance(each, list) else _plain(each) for each in value]
    if isinstance(value, _Record):
        return _array(value)
    return value.decode() if isinstance(value, bytes) else value


def _array(record: _Record) -> object:
    if record.state:
        *_, shape, kind, is_fortran, data = record.state
    elif len(record.arguments) == 2:
        (kind, data), shape, is_fortran = record.arguments, (), False
    else:
        data, kind, shape, order = record.arguments
        is_fortran = order == "F"
    dtype = np.dtype(f"{_plain(kind.state[1])}{_plain(kind.arguments[0])}")
    return np.frombuffer(data, dtype).reshape(shape, order="F" if is_fortran else "C")[()]
