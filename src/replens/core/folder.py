"""Putting files into a results folder without harming other results or anything that the user made or edited."""

import itertools
import json
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from replens.core.errors import InputError, listing
from replens.core.files import PARTIAL, atomic, check_can_create, is_inside
from replens.core.hashing import digest
from replens.core.progress import say

_LEDGER = "artifacts/files.json"
_FIXED_NAMES = ("results.parquet", "results.csv", "verdict.json", "predictions.parquet", "study.toml", "report.html")
_ABANDONED_SECONDS = 600


class _Ledger(NamedTuple):
    files: dict[str, object]
    """The content key of each file that replens wrote. Version 0.1 recorded its size and mtime."""
    stamp: dict[str, str]


def check_writable(folder: Path, names: Iterable[str] = _FIXED_NAMES) -> None:
    """Refuse a folder that cannot be written, or where these files are the user's own."""
    check_can_create(folder)
    ours = _ledger(folder).files
    for subfolder in {(folder / name).parent for name in [_LEDGER, *ours]}:
        check_can_create(subfolder)
    if theirs := [name for name in names if name not in ours and (folder / name).exists()]:
        raise InputError(
            f"{folder} holds {listing(theirs)}, which replens did not write and would replace. "
            "Choose another --out (out=)."
        )


def free_folder(default: Path, identity: str) -> Path:
    """`default`, or else `default-2` and so on: the first that is unused or whose stamp has this `data`."""
    folder, number = default, 1
    while folder.is_file() or any(folder.glob("[!.]*")):
        with suppress(InputError):
            if _ledger(folder).stamp.get("data") == identity:
                break
        number += 1
        folder = default.with_name(f"{default.name}-{number}")
    return folder


def stamp_of(folder: Path) -> dict[str, str]:
    """The keys of the run that filled the folder, if every file is still as that run left it."""
    ledger = _ledger(folder)
    unchanged = all(_is_unchanged(folder / name, state) for name, state in ledger.files.items())
    return ledger.stamp if unchanged else {}


@contextmanager
def publishing(folder: Path, stamp: dict[str, str], keep: Iterable[str] = ()) -> Iterator[Path]:
    """Yield a scratch folder whose files move into `folder` only if the block finishes.

    Files of an earlier run are removed, except those that are not written again and whose names start with one in
    `keep`. A file that the user edited or added is renamed in place of being removed or replaced.
    """
    check_can_create(folder)
    folder.mkdir(parents=True, exist_ok=True)
    for abandoned in folder.glob(f".replens-*{PARTIAL}"):
        with suppress(OSError):
            if time.time() - abandoned.stat().st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(abandoned)
    with tempfile.TemporaryDirectory(PARTIAL, ".replens-", folder) as scratch:
        yield Path(scratch)
        _move_in(Path(scratch), folder, stamp, tuple(keep))


def _move_in(scratch: Path, folder: Path, stamp: dict[str, str], keep: tuple[str, ...]) -> None:
    old = _ledger(folder)
    new = {path.relative_to(scratch).as_posix(): _content(path) for path in scratch.rglob("*") if path.is_file()}
    kept = {name: state for name, state in old.files.items() if name.startswith(keep) and name not in new}
    if kept and "data" in old.stamp:
        stamp = {"data": old.stamp["data"]} | stamp
    renamed = []
    for name in sorted({*old.files, *new} - {*kept}):
        path = folder / name
        if _is_unchanged(path, old.files.get(name)) or _is_unchanged(path, new.get(name)):
            path.unlink()
        elif path.exists():
            renamed.append(set_aside(path).relative_to(folder))
    if renamed:
        say(f"Files in {folder} that you may have edited or added are kept as {listing(renamed)}.")
    # Listed before they are moved, so that a run killed in between still knows them as its own.
    with atomic(folder / _LEDGER) as file:
        file.write_text(json.dumps({"files": new | kept, "stamp": stamp}), encoding="utf-8")
    for name in new:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (scratch / name).replace(folder / name)


def set_aside(path: Path) -> Path:
    """Rename a file of the user's to `NAME.edited.SUFFIX`, or the next free such name, which is returned."""
    marks = itertools.chain(["edited"], (f"edited-{number}" for number in itertools.count(2)))
    names = (path.with_stem(f"{path.stem}.{mark}") for mark in marks)
    return path.rename(next(name for name in names if not name.exists()))


def _content(path: Path) -> str:
    return f"{digest(path.read_bytes()):016x}"


def _is_unchanged(path: Path, state: object) -> bool:
    if state is None or not path.is_file():
        return False
    if isinstance(state, list):
        return state == [path.stat().st_size, path.stat().st_mtime_ns]
    return state == _content(path)


def _ledger(folder: Path) -> _Ledger:
    try:
        ledger = json.loads((folder / _LEDGER).read_bytes())
        files = {name: state for name, state in ledger["files"].items() if is_inside(name)}
        return _Ledger(files, dict(ledger["stamp"]))
    except (FileNotFoundError, NotADirectoryError):
        return _Ledger({}, {})
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(
            f"{folder / _LEDGER} is damaged, or replens did not write it. Choose another --out (out=)."
        ) from None
