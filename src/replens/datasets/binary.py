"""The binary matrix files of MNIST (IDX) and NORB, plain or gzipped. Their headers are not trusted."""

import gzip
import math
import struct
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import numpy as np

from replens.core.errors import InputError
from replens.datasets.samples import MAX_BYTES

_NORB_TYPES = {0x1E3D4C55: "u1", 0x1E3D4C54: "<i4"}
_Stream = gzip.GzipFile | BinaryIO


def plain_or_gzipped(folder: Path, name: str) -> Path:
    """`name` if it has been unpacked, and otherwise `name.gz`."""
    return folder / name if (folder / name).is_file() else folder / f"{name}.gz"


def read_idx(path: Path, axes: int) -> np.ndarray:
    """Big-endian: two zero bytes, 8 for uint8, the number of axes, their sizes, then the data."""

    def header(file: _Stream) -> tuple[str, tuple[int, ...]]:
        magic, *shape = struct.unpack(f">{1 + axes}I", file.read(4 + 4 * axes))
        if magic != 0x0800 + axes:
            raise ValueError(f"it starts with {magic:#010x}, not {0x0800 + axes:#010x}")
        return "u1", tuple(shape)

    return _read(path, "IDX", header)


def read_norb(path: Path, axes: int) -> np.ndarray:
    """Little-endian: the type, the number of axes, at least three sizes, then the data."""

    def header(file: _Stream) -> tuple[str, tuple[int, ...]]:
        words = 2 + max(3, axes)
        magic, claimed, *shape = struct.unpack(f"<{words}I", file.read(4 * words))
        if magic not in _NORB_TYPES or claimed != axes:
            raise ValueError(f"it has type {magic:#010x} and {claimed} axes, not bytes or integers on {axes}")
        return _NORB_TYPES[magic], tuple(shape[:axes])

    return _read(path, "NORB", header)


def _read(path: Path, kind: str, header: Callable[[_Stream], tuple[str, tuple[int, ...]]]) -> np.ndarray:
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            dtype, shape = header(file)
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
