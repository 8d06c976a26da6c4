"""Where the cache lives, and how a file appears whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from platformdirs import user_cache_path

from replens.core.errors import InputError

PARTIAL = ".partial"


def cache_dir(*parts: str) -> Path:
    """A path inside the cache, which `REPLENS_CACHE` moves. It need not exist yet."""
    return Path(os.environ.get("REPLENS_CACHE") or user_cache_path("replens")).expanduser().joinpath(*parts)


def mark_used(path: Path) -> None:
    """Record the use of something in the cache, for pruning. It may be absent, or the cache read-only."""
    with suppress(OSError):
        os.utime(path)


def check_can_create(folder: Path) -> None:
    """Refuse a folder in which no file could be made. It need not exist yet, and is not created."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    trial = _scratch_in(nearest)
    try:
        trial.touch()
        trial.unlink()
    except OSError as error:
        cause = f"{nearest} is a file" if os.path.isfile(nearest) else f"{nearest}: {error.strerror}"  # noqa: PTH113
        raise InputError(f"Nothing can be written in {folder} ({cause}). Choose another --out (out=).") from None


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` only if the block finishes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = _scratch_in(path.parent)
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def _scratch_in(folder: Path) -> Path:
    return folder / f".{uuid.uuid4().hex}{PARTIAL}"


def is_inside(name: str) -> bool:
    """Whether a listed name stays within its folder. A list of files to delete may come from someone else."""
    return not Path(name).anchor and ".." not in Path(name).parts
