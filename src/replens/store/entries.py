"""The entries of the cache. Each has a kind, and a key made of its inputs and the code that computed it."""

from collections.abc import Callable, Mapping
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from numpy.typing import ArrayLike

from replens.core.files import atomic, cache_dir, mark_used
from replens.core.hashing import fingerprint
from replens.store.kinds import version_of
from replens.store.shards import ShardStore

Arrays = dict[str, np.ndarray]


def path(kind: str, key: object, suffix: str = "") -> Path:
    """Where the entry lies. It need not exist yet. Asking counts as a use, which keeps it from being pruned."""
    entry = cache_dir(kind, signed(fingerprint(key, version_of(kind))) + suffix)
    mark_used(entry)
    return entry


def signed(name: str) -> str:
    """The name with check digits, by which pruning tells an entry from any file of the user's."""
    return f"{name}-{fingerprint('replens', name)[:8]}"


def rows(kind: str, key: object) -> ShardStore:
    """An entry that holds one row of numbers for each image, and grows as images are added."""
    return ShardStore(path(kind, key))


def has(kind: str, key: object) -> bool:
    return path(kind, key, ".npz").exists()


def recall(kind: str, key: object) -> Arrays | None:
    """The arrays stored under `key`, or None if they are absent or damaged."""
    try:
        with np.load(path(kind, key, ".npz"), allow_pickle=False) as file:
            return dict(file)
    except (OSError, ValueError, EOFError, BadZipFile):
        return None


def keep(kind: str, key: object, arrays: Mapping[str, ArrayLike]) -> None:
    with atomic(path(kind, key, ".npz")) as scratch, scratch.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


def remembered(kind: str, key: object, compute: Callable[[], Mapping[str, ArrayLike]]) -> Arrays:
    """The arrays stored under `key`, computed first if need be. A key of None is never stored."""
    arrays = None if key is None else recall(kind, key)
    if arrays is None:
        arrays = {name: np.asarray(value) for name, value in compute().items()}
        if key is not None:
            keep(kind, key, arrays)
    return arrays
