"""MNIST, Fashion-MNIST and smallNORB, whose files are binary matrices, plain or gzipped."""

import gzip
import math
import re
import struct
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from replens.core import registry
from replens.core.dataset import Dataset
from replens.core.errors import InputError
from replens.datasets.benchmarks import first_of
from replens.datasets.images import ArrayImages
from replens.datasets.samples import MAX_BYTES
from replens.datasets.table import class_names, from_parts, row_ids

_FIRST_TEST_LABELS = {(7, 2, 1, 0, 4, 1, 4, 9): "mnist", (9, 2, 1, 1, 6, 1, 4, 6): "fashion-mnist"}
_CLOTHES = "T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"
_MNIST = "https://ossci-datasets.s3.amazonaws.com/mnist"
_FASHION = "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com"
_NORB = "https://cs.nyu.edu/~ylclab/data/norb-v1.0-small"
_STEMS = {"train": "smallnorb-5x46789x9x18x6x2x96x96-training", "test": "smallnorb-5x01235x9x18x6x2x96x96-testing"}
_TOYS = "animal", "human", "airplane", "truck", "car"


@registry.datasets.register(
    "mnist",
    recognise=lambda path: _which_mnist(path) == "mnist",
    download={
        f"{_MNIST}/train-images-idx3-ubyte.gz": "md5:f68b3c2dcbeaaa9fbdd348bbdeb94873",
        f"{_MNIST}/train-labels-idx1-ubyte.gz": "md5:d53e105ee54ea40749a09fcbcd1e9432",
        f"{_MNIST}/t10k-images-idx3-ubyte.gz": "md5:9fb629c4189551a2d022fa330f9573f3",
        f"{_MNIST}/t10k-labels-idx1-ubyte.gz": "md5:ec29112dd5afa0611ce80d1b7f02629c",
    },
)
def mnist(path: Path) -> Dataset:
    """MNIST: 10 handwritten digits, 60,000 training and 10,000 test images (LeCun et al. 1998)."""
    return _read_mnist(path, "mnist", tuple("0123456789"))


@registry.datasets.register(
    "fashion-mnist",
    recognise=lambda path: _which_mnist(path) == "fashion-mnist",
    download={
        f"{_FASHION}/train-images-idx3-ubyte.gz": "md5:8d4fb7e6c68d591d4c3dfef9ec88bf0d",
        f"{_FASHION}/train-labels-idx1-ubyte.gz": "md5:25c81989df183df01b3e8a0aad5dffbe",
        f"{_FASHION}/t10k-images-idx3-ubyte.gz": "md5:bef4ecab320f06d8554ea6380940ec79",
        f"{_FASHION}/t10k-labels-idx1-ubyte.gz": "md5:bb300cfdad3c16e7a12a480ee83cd310",
    },
)
def fashion_mnist(path: Path) -> Dataset:
    """Fashion-MNIST: 10 kinds of clothing, 60,000 training and 10,000 test images (Xiao et al. 2017)."""
    return _read_mnist(path, "fashion-mnist", _CLOTHES)


def _read_mnist(path: Path, layout: str, classes: tuple[str, ...]) -> Dataset:
    actual = _by_first_labels(path)
    if actual not in (None, layout):
        raise InputError(f"{path} holds {actual}, not {layout}. Write {actual}:{path}.")
    parts = []
    for split, prefix in ("train", "train"), ("test", "t10k"):
        pixels = read_idx(_file(path, f"{prefix}-images-idx3-ubyte"), 3)
        codes = read_idx(_file(path, f"{prefix}-labels-idx1-ubyte"), 1)
        if len(pixels) != len(codes):
            raise InputError(f"{path} has {len(pixels):,} {prefix} images but {len(codes):,} labels.")
        parts.append(
            (pd.DataFrame({"label": class_names(codes.tolist(), classes), "split": split}), ArrayImages(pixels))
        )
    return from_parts(parts, official=True)


def _by_first_labels(path: Path) -> str | None:
    return _FIRST_TEST_LABELS.get(tuple(read_idx(_file(path, "t10k-labels-idx1-ubyte"), 1)[:8].tolist()))


def _which_mnist(path: Path) -> str | None:
    """The two share their files' names. The official ones are known by their labels; an altered copy by its folder."""
    if not _file(path, "t10k-labels-idx1-ubyte").is_file():
        return None
    name = re.sub("[^a-z]", "", (path.parent if path.name == "raw" else path).name.lower())
    return _by_first_labels(path) or {"mnist": "mnist", "fashionmnist": "fashion-mnist"}.get(name)


@registry.datasets.register(
    "smallnorb",
    recognise=lambda path: _file(path, f"{_STEMS['train']}-dat.mat").is_file(),
    download={
        f"{_NORB}/{_STEMS['train']}-dat.mat.gz": "md5:66054832f9accfe74a0f4c36a75bc0a2",
        f"{_NORB}/{_STEMS['train']}-cat.mat.gz": "md5:23c8b86101fbf0904a000b43d3ed2fd9",
        f"{_NORB}/{_STEMS['train']}-info.mat.gz": "md5:51dee1210a742582ff607dfd94e332e3",
        f"{_NORB}/{_STEMS['test']}-dat.mat.gz": "md5:e4ad715691ed5a3a5f138751a4ceb071",
        f"{_NORB}/{_STEMS['test']}-cat.mat.gz": "md5:5aa791cd7e6016cf957ce9bdb93b8603",
        f"{_NORB}/{_STEMS['test']}-info.mat.gz": "md5:a9454f3864d7fd4bb3ea7fc3eb84924e",
    },
)
def smallnorb(path: Path) -> Dataset:
    """smallNORB: 5 kinds of toy with elevation, lighting and azimuth, 48,600 images a split (LeCun et al. 2004)."""
    parts = [_norb_split(path, split) for split in _STEMS]
    return from_parts(parts, official=True, group="instance", factors=("elevation", "lighting", "azimuth"))


def _norb_split(path: Path, split: str) -> tuple[pd.DataFrame, ArrayImages]:
    pairs, codes, info = (
        read_norb(_file(path, f"{_STEMS[split]}-{part}.mat"), axes)
        for part, axes in [("dat", 4), ("cat", 1), ("info", 2)]
    )
    if pairs.shape[:2] != (len(codes), 2) or info.shape != (len(codes), 4):
        raise InputError(f"The {split} files in {path} disagree: shapes {pairs.shape}, {codes.shape} and {info.shape}.")
    categories = class_names(codes.repeat(2).tolist(), _TOYS)
    instance, elevation, azimuth, lighting = info.repeat(2, axis=0).T
    columns = {
        "label": categories,
        "split": split,
        "category": categories,
        "instance": [f"{category}-{number}" for category, number in zip(categories, instance, strict=True)],
        "elevation": 30 + 5 * elevation,
        "azimuth": 10 * azimuth,
        "lighting": lighting,
        "camera": np.tile([0, 1], len(codes)),
        "pair": np.repeat(row_ids([split] * len(codes)), 2),
    }
    return pd.DataFrame(columns), ArrayImages(pairs.reshape(-1, *pairs.shape[2:]))


def _file(folder: Path, name: str) -> Path:
    return first_of(folder, name, f"{name}.gz")


def read_idx(path: Path, axes: int) -> np.ndarray:
    """Big-endian: two zero bytes, 8 for uint8, the number of axes, their sizes, then the data."""
    return _read(path, "IDX", f">{1 + axes}I", axes, {(0x0800 + axes,): "u1"})


def read_norb(path: Path, axes: int) -> np.ndarray:
    """Little-endian: the type, the number of axes, at least three sizes, then the data."""
    header = f"<{2 + axes}I{4 * max(0, 3 - axes)}x"
    return _read(path, "NORB", header, axes, {(0x1E3D4C55, axes): "u1", (0x1E3D4C54, axes): "<i4"})


def _read(path: Path, kind: str, header: str, axes: int, types: Mapping[tuple[int, ...], str]) -> np.ndarray:
    """`header` is a `struct` format that ends in the shape, and `types` gives the meaning of each allowed start."""
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            numbers = struct.unpack(header, file.read(struct.calcsize(header)))
            dtype, shape = types.get(numbers[:-axes]), numbers[-axes:]
            if dtype is None:
                raise ValueError(f"it starts with {numbers[:-axes]}, which is no known type on {axes} axes")
            size = math.prod(shape) * np.dtype(dtype).itemsize
            if not 0 < size <= MAX_BYTES:
                raise ValueError(f"its header claims {size:,} bytes, and the limit is 1 to {MAX_BYTES:,}")
            data = bytearray()  # grows with what the file holds, whatever it claims
            while len(data) <= size and (chunk := file.read(1 << 22)):
                data += chunk
            if len(data) != size:
                raise ValueError(f"it claims {size:,} bytes, but holds {'more' if len(data) > size else 'fewer'}")
    except (ValueError, EOFError, struct.error, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is not a whole {kind} file: {error}. Download it again.") from error
    return np.frombuffer(data, dtype).reshape(shape)
