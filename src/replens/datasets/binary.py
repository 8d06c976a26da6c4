"""The binary matrix files of MNIST (IDX) and NORB, plain or gzipped. Their headers are not trusted."""

import gzip
import math
import struct
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from replens.core.errors import InputError
from replens.datasets.samples import MAX_BYTES


def plain_or_gzipped(folder: Path, name: str) -> Path:
    """`name` if it has been unpacked, and otherwise `name.gz`."""
    return folder / name if (folder / name).is_file() else folder / f"{name}.gz"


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
                raise ValueError(
                    f"its header claims {size:,} bytes, but it holds {'more' if len(data) > size else 'fewer'}"
                )
    except (ValueError, EOFError, struct.error, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is not a whole {kind} file: {error}. Download it again.") from error
    return np.frombuffer(data, dtype).reshape(shape)
