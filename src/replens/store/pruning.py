"""Measuring and pruning the cache.

`REPLENS_CACHE` may name a folder that holds the user's own files, so a file is removed only on proof that replens made
it: the check digits in its name, the name of a shard or a scratch file, or a download's receipt.
"""

import json
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from replens.core.files import PARTIAL, cache_dir, is_inside
from replens.store.downloads import RECEIPT, state_of
from replens.store.entries import signed
from replens.store.kinds import DOWNLOADS, KINDS

HOLDS = {name: kind.holds for name, kind in KINDS.items()} | DOWNLOADS
_SHARD = re.compile(r"[0-9a-f]{32}\.shard")
_SCRATCH = re.compile(r"\.[0-9a-f]{32}" + re.escape(PARTIAL))
_ABANDONED_SECONDS = 3600


def sizes() -> dict[str, int]:
    """The bytes under each kind's folder."""
    return {kind: sum(map(_size, cache_dir(kind).rglob("*"))) for kind in HOLDS}


def prune(days: float, downloads: bool) -> int:
    """Remove what was last used over `days` ago, and what killed runs left half written. Returns the bytes freed."""
    freed = 0
    for kind in HOLDS:
        folder = cache_dir(kind)
        unwanted = [path for path in folder.rglob(f".*{PARTIAL}") if _is_abandoned(path, days)]
        if kind in KINDS:
            unwanted += [path for path in folder.rglob("*") if _is_unused_entry(path, days)]
        elif downloads:
            unwanted += _unused_downloads(folder, days)
        freed += sum(_remove(path, folder) for path in unwanted)
    return freed


def _is_abandoned(path: Path, days: float) -> bool:
    return bool(_SCRATCH.fullmatch(path.name)) and _is_older(path, min(days * 86400, _ABANDONED_SECONDS))


def _is_unused_entry(path: Path, days: float) -> bool:
    if _SHARD.fullmatch(path.name):
        return _is_older(path.parent, days * 86400)
    name = path.name.partition(".")[0]
    return name == signed(name.partition("-")[0]) and _is_older(path, days * 86400)


def _unused_downloads(folder: Path, days: float) -> Iterator[Path]:
    """The files of each unused download that are still as they arrived, and then its receipt."""
    for receipt in folder.glob(f".*{RECEIPT}"):
        if _is_older(receipt, days * 86400):
            for name, state in json.loads(receipt.read_bytes()).items():
                if is_inside(name) and (folder / name).is_file() and state_of(folder / name) == state:
                    yield folder / name
            yield receipt


def _is_older(path: Path, seconds: float) -> bool:
    with suppress(FileNotFoundError):
        return not seconds or time.time() - path.stat().st_mtime >= seconds
    return False


def _remove(file: Path, top: Path) -> int:
    """Remove a file, and the folders below `top` that this empties. Returns the bytes freed."""
    freed = 0
    with suppress(OSError):
        size = _size(file)
        file.unlink()
        freed = size
        for parent in file.relative_to(top).parents[:-1]:
            (top / parent).rmdir()
    return freed


def _size(path: Path) -> int:
    with suppress(FileNotFoundError):
        return path.stat().st_size if path.is_file() else 0
    return 0
