"""Downloads keep plain names, whatever the version. A receipt lists the files that replens itself fetched."""

import json
from collections.abc import Callable
from pathlib import Path

from replens.core.files import atomic, cache_dir, mark_used

RECEIPT = ".replens-receipt"


def download_path(kind: str, name: str) -> Path:
    """Where a file of `checkpoints` or a folder of `datasets` lies, whether fetched or put there by hand."""
    path = cache_dir(kind, name)
    mark_used(_receipt(path))
    return path


def downloaded(kind: str, name: str, fetch: Callable[[Path], object]) -> Path:
    """The download's path. If nothing is there yet, `fetch(path)` makes the file or folder, whole or not at all."""
    path = download_path(kind, name)
    if not (path.is_file() or any(path.glob("*"))):
        fetch(path)
        files = [file for file in (path, *path.rglob("*")) if file.is_file()]
        states = {file.relative_to(path.parent).as_posix(): state_of(file) for file in files}
        with atomic(_receipt(path)) as scratch:
            scratch.write_text(json.dumps(states), encoding="utf-8")
    return path


def state_of(file: Path) -> list[int]:
    stat = file.stat()
    return [stat.st_size, stat.st_mtime_ns]


def _receipt(path: Path) -> Path:
    return path.with_name(f".{path.name}{RECEIPT}")
