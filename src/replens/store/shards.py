"""A folder of immutable shards that maps 64-bit keys to rows of numbers.

A shard is two NumPy arrays in one file, the keys and then the rows, and is named after the hash of its bytes.
Shards appear by atomic rename and never change, so any number of processes can share a folder without locks.
"""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError

import numpy as np
import xxhash

from replens.core.files import atomic

_MERGED_BYTES = 128 << 20
_DAMAGE = (ValueError, EOFError, SyntaxError, TypeError, MemoryError, TokenError)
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
        with atomic(path) as scratch, scratch.open("wb") as file:
            for array in arrays:
                np.save(file, array)
        return path

    def find(self, keys: np.ndarray) -> Found:
        """Locate `keys`. A damaged shard is deleted, so its keys count as missing."""
        wanted, inverse = np.unique(keys, return_inverse=True)
        block, row = np.full(len(wanted), -1, np.int32), np.zeros(len(wanted), np.int64)
        blocks: list[np.ndarray] = []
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
                path.unlink(missing_ok=True)
        with suppress(OSError):  # records the use, for pruning; a cache may be empty or read-only
            os.utime(self.folder)
        return Found(blocks, block[inverse], row[inverse])

    def compact(self) -> None:
        """Merge small shards once there are many, so that a large store is a few memory maps."""
        merging: dict[Path, tuple[np.ndarray, np.ndarray]] = {}
        with suppress(FileNotFoundError, *_DAMAGE):  # another process is merging too, or `find` will clear the damage
            small = [path for path in self.folder.glob("*.shard") if path.stat().st_size < _MERGED_BYTES // 2]
            for path in small if len(small) > 8 else []:
                merging[path] = _open(path)
                _verify(path, *merging[path])
                if sum(rows.nbytes for _, rows in merging.values()) >= _MERGED_BYTES or path == small[-1]:
                    merged = self.add(*(np.concatenate(arrays) for arrays in zip(*merging.values(), strict=True)))
                    for source in set(merging) - {merged}:
                        source.unlink()
                    merging = {}


def _open(path: Path) -> tuple[np.ndarray, np.ndarray]:
    with path.open("rb") as file:
        keys = np.lib.format.read_array(file)
        np.lib.format.read_magic(file)
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        if np.prod(shape) * dtype.itemsize < 1 << 22:  # each mapping holds a file open, and small shards are many
            return keys, np.fromfile(file, dtype).reshape(shape)
        return keys, np.memmap(path, dtype, "r", file.tell(), shape)


def _verify(path: Path, keys: np.ndarray, rows: np.ndarray) -> None:
    stat = path.stat()
    stamp = (path, stat.st_size, stat.st_ctime_ns)
    if stamp not in _verified or not isinstance(rows, np.memmap):
        if _checksum(keys, rows) != path.stem:
            raise ValueError(f"{path} is damaged")
        _verified.add(stamp)


def _checksum(keys: np.ndarray, rows: np.ndarray) -> str:
    state = xxhash.xxh3_128(f"{rows.dtype}{rows.shape}".encode())
    state.update(keys.data)
    state.update(rows.data)
    return state.hexdigest()
