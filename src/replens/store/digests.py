"""The content keys of files, remembered so that only new or changed files are read."""

import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import xxhash

from replens.core.hashing import digest
from replens.core.progress import progress
from replens.store import entries

_FILES_PER_SHARD = 1 << 16


def file_digest(path: Path) -> str:
    """The content key of one file, as hexadecimal."""
    path = path.absolute()
    return f"{int(file_digests(path.parent, [path.name])[0]):016x}"


def file_digests(root: Path, names: Sequence[str]) -> np.ndarray:
    """The content key of each file `root / name`.

    Keys are remembered by size, mtime, ctime and inode, so only new or changed files are read.
    """
    prefix = f"{root.absolute()}{os.sep}"
    paths = [name if os.path.isabs(name) else prefix + name for name in names]  # noqa: PTH117 (pathlib is 10x slower)
    stamps = np.fromiter(map(_stamp, paths), np.uint64, len(paths))
    store = entries.rows("files", prefix)
    found = store.find(stamps)
    digests = found.values()
    unread = np.flatnonzero(found.missing)
    with ThreadPoolExecutor(8) as pool, progress("Reading files", len(unread), least=5_000) as advance:
        for start in range(0, len(unread), _FILES_PER_SHARD):
            chunk = unread[start : start + _FILES_PER_SHARD]
            parts = [[paths[i] for i in part] for part in np.array_split(chunk, len(chunk) // 256 + 1)]
            digests[chunk] = np.concatenate(list(pool.map(_read_all, parts)))
            if len(settled := chunk[stamps[chunk] != 0]):
                store.add(stamps[settled], digests[settled])
            advance(len(chunk))
    return digests


def _stamp(path: str) -> int:
    """A key for the file's present state, or 0 while a further write could still leave its times unchanged."""
    stat = os.stat(path)  # noqa: PTH116
    clock_tick = 20_000_000 if stat.st_ctime_ns % 1_000_000_000 else 2_000_000_000
    if abs(time.time_ns() - stat.st_ctime_ns) < clock_tick:
        return 0
    return digest(os.fsencode(f"{path}|{stat.st_size}|{stat.st_mtime_ns}|{stat.st_ctime_ns}|{stat.st_ino}"))


def _read_all(paths: list[str]) -> np.ndarray:
    digests = np.empty(len(paths), np.uint64)
    for i, path in enumerate(paths):
        state = xxhash.xxh3_64()
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            while chunk := file.read(1 << 20):
                state.update(chunk)
        digests[i] = state.intdigest()
    return digests
