"""A folder of immutable shards that maps 64-bit keys to rows of numbers.

A shard is two NumPy arrays in one file, the keys and then the rows, and is named after the hash of its bytes.
Shards appear by atomic rename and never change, so any number of processes can share a folder without locks.
"""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import BinaryIO

import numpy as np
import xxhash

from replens.core.files import atomic, mark_used

_MERGED_BYTES = 128 << 20
_MAPPED_BYTES = 4 << 20
"""Smaller shards are read whole, since they are many and each mapping holds a file open."""
_FEW_SHARDS = 8
_DAMAGE = (ValueError, EOFError, SyntaxError, TypeError, OverflowError, TokenError)
_verified: set[tuple[Path, int, int]] = set()


@dataclass(frozen=True)
class Found:
    """Where each wanted key's row lies: `blocks[block[i]][row[i]]`, with `block[i]` of -1 for a missing key."""

    blocks: list[np.ndarray]
    block: np.ndarray
    row: np.ndarray

    @property
    def missing(self) -> np.ndarray:
        return self.block < 0

    def values(self) -> np.ndarray:
        """The rows of a store of single 64-bit numbers, with 0 for a missing key."""
        flat = np.concatenate([*(block[:, 0] for block in self.blocks), np.zeros(1, np.uint64)])
        starts = np.cumsum([0, *map(len, self.blocks)])
        return flat[starts[self.block] + self.row]


class ShardStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def add(self, keys: np.ndarray, rows: np.ndarray) -> Path:
        """Store one row for each key, as a new shard."""
        arrays = np.ascontiguousarray(keys, np.uint64), np.ascontiguousarray(rows).reshape(len(keys), -1)
        path = self.folder / f"{_checksum(*arrays)}.shard"
        try:
            with atomic(path) as scratch, scratch.open("wb") as file:
                for array in arrays:
                    np.save(file, array)
        except PermissionError:  # Windows does not replace a mapped file, but one of this name holds these very rows
            if not path.exists():
                raise
        return path

    def find(self, keys: np.ndarray) -> Found:
        """Locate `keys`. A damaged shard is deleted, so its keys count as missing."""
        wanted, inverse = np.unique(keys, return_inverse=True)
        block, row = np.full(len(wanted), -1, np.int32), np.zeros(len(wanted), np.int64)
        blocks: list[np.ndarray] = []
        damaged = []
        for path in sorted(self.folder.glob("*.shard")) if len(wanted) else []:
            try:
                held, rows = _open(path)
                at = np.searchsorted(wanted, held).clip(max=len(wanted) - 1)
                useful = np.flatnonzero((wanted[at] == held) & (block[at] < 0))
                if len(useful):
                    _verify(path, held, rows)
                    block[at[useful]], row[at[useful]] = len(blocks), useful
                    blocks.append(rows)
            except FileNotFoundError:  # another process merged it into a shard that this listing lacks
                return self.find(keys)
            except _DAMAGE:
                damaged.append(path)
        _remove(damaged)
        mark_used(self.folder)
        return Found(blocks, block[inverse], row[inverse])

    def compact(self) -> None:
        """Merge small shards once there are many, so that a large store is a few memory maps."""
        # Another process may be merging too, `find` clears any damage, and merging can wait for memory.
        with suppress(FileNotFoundError, MemoryError, *_DAMAGE):
            sizes = {path: path.stat().st_size for path in self.folder.glob("*.shard")}
            small = [path for path, size in sizes.items() if size < _MERGED_BYTES // 2]
            if len(small) <= _FEW_SHARDS:
                return
            group = np.cumsum([sizes[path] for path in small]) // _MERGED_BYTES
            for number in np.unique(group):
                sources = [small[at] for at in np.flatnonzero(group == number)]
                merged = self._merge(sources)
                _remove(path for path in sources if path != merged)

    def _merge(self, sources: list[Path]) -> Path:
        """The sources are no longer mapped once this returns, so that Windows can delete them."""
        shards = [_open(path) for path in sources]
        for path, shard in zip(sources, shards, strict=True):
            _verify(path, *shard)
        keys, rows = (np.concatenate(arrays) for arrays in zip(*shards, strict=True))
        unique, first = np.unique(keys, return_index=True)
        return self.add(unique, rows[first])


def _remove(paths: Iterable[Path]) -> None:
    """Windows refuses while any process has a shard mapped. It then stays, harmlessly, until the next merge."""
    for path in paths:
        with suppress(OSError):
            path.unlink()


def _open(path: Path) -> tuple[np.ndarray, np.ndarray]:
    with path.open("rb") as file:
        return _next_array(file, path, mapped=False), _next_array(file, path, mapped=True)


def _next_array(file: BinaryIO, path: Path, mapped: bool) -> np.ndarray:
    """The size is checked before any memory is asked for, so a `MemoryError` never means damage."""
    np.lib.format.read_magic(file)
    shape, _, dtype = np.lib.format.read_array_header_1_0(file)
    size = math.prod(shape) * dtype.itemsize
    if file.tell() + size > path.stat().st_size:
        raise ValueError(f"{path} is cut short")
    if mapped and size >= _MAPPED_BYTES:
        return np.memmap(path, dtype, "r", file.tell(), shape)
    return np.fromfile(file, dtype, math.prod(shape)).reshape(shape)


def _verify(path: Path, keys: np.ndarray, rows: np.ndarray) -> None:
    stat = path.stat()
    stamp = (path, stat.st_size, stat.st_ctime_ns)
    if stamp not in _verified or not isinstance(rows, np.memmap):
        if _checksum(keys, rows) != path.stem:
            raise ValueError(f"{path} is damaged")
        _verified.add(stamp)


def _checksum(keys: np.ndarray, rows: np.ndarray) -> str:
    state = xxhash.xxh3_128(f"{keys.dtype}{rows.dtype}{rows.shape}".encode())
    state.update(keys.data)
    state.update(rows.data)
    return state.hexdigest()
