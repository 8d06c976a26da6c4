"""Measuring and pruning the cache. Only the parts that replens makes are touched, wherever the cache is put."""

import re
import shutil
import time
from contextlib import suppress
from pathlib import Path

from replens.core import registry
from replens.core.files import PARTIAL, cache_dir

PARTS = {
    "features": "one vector for each model, layer, image and view",
    "results": "fitted probes, predictions and measures",
    "heads": "the SGD probe's weights",
    "files": "content keys of files",
    "pixels": "content keys of decoded images",
    "models": "what each model is",
    "speeds": "how fast each model ran",
    "datasets": "downloaded datasets",
    "checkpoints": "downloaded checkpoints",
}
_DOWNLOADS = ("datasets", "checkpoints")
_OUR_NAME = re.compile(r"[0-9a-f]{16}|.*-[0-9a-f]{8,}\.pth$")
_ABANDONED_SECONDS = 3600


def sizes() -> dict[str, int]:
    return {part: _size(cache_dir(part)) for part in PARTS}


def prune(days: float, downloads: bool) -> int:
    """Remove what was last used over `days` ago, and what killed runs left half written. Returns the bytes freed."""
    before, now = sum(sizes().values()), time.time()
    for part in PARTS:
        for entry in cache_dir(part).glob("*") if downloads or part not in _DOWNLOADS else ():
            with suppress(FileNotFoundError):
                if (
                    _is_ours(part, entry)
                    and now - max(path.stat().st_mtime for path in [entry, *entry.glob("*")]) >= days * 86400
                ):
                    shutil.rmtree(entry) if entry.is_dir() and not entry.is_symlink() else entry.unlink()
        for leftover in cache_dir(part).rglob(f".*{PARTIAL}"):
            with suppress(FileNotFoundError):
                if leftover.is_file() and (not days or now - leftover.stat().st_mtime > _ABANDONED_SECONDS):
                    leftover.unlink()
    return before - sum(sizes().values())


def _is_ours(part: str, entry: Path) -> bool:
    """`REPLENS_CACHE` may name a folder that has a `results` or `models` of the user's own."""
    if part == "datasets":  # one that the user fetched and unpacked here by hand is theirs
        return entry.name in registry.datasets and "download" in registry.datasets.entry(entry.name).properties
    return bool(_OUR_NAME.match(entry.name))


def _size(folder: Path) -> int:
    total = 0
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):
            total += path.stat().st_size if path.is_file() else 0
    return total
