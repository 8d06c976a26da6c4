"""Listing the images and folders on disk, without the litter of editors and operating systems."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import pandas as pd
import pyarrow as pa

from replens.datasets.decode import SUFFIXES, UNREADABLE_SUFFIXES

TABLE_SUFFIXES = ".csv", ".tsv", ".txt", ".lst", ".jsonl", ".ndjson", ".json", ".xlsx"
_LITTER = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}
_MOST_IN_A_WRAPPER = 30


@dataclass
class Tree:
    """A folder's images and those of its subfolders that hold any, all sorted, as POSIX paths from the root."""

    files: list[str] = field(default_factory=list)
    folders: dict[str, "Tree"] = field(default_factory=dict)

    def walk(self) -> Iterator["Tree"]:
        yield self
        for folder in self.folders.values():
            yield from folder.walk()

    def all_files(self) -> list[str]:
        return sorted(file for tree in self.walk() for file in tree.files)


@dataclass
class Contents(Tree):
    """A tree of images, with the other things of interest at any depth in it."""

    tables: list[str] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)
    """Images of a kind that cannot be decoded."""
    missing: list[str] = field(default_factory=list)
    """Broken links, and folders that may not be listed."""


def scan(root: Path, prefix: str = "") -> Contents:
    """What lies under `root / prefix`, where a prefix ends in a slash. Links are followed, except round a loop."""
    found = Contents()
    _fill(found, found, os.path.realpath(root / prefix), prefix, ())
    return found


def _fill(tree: Tree, found: Contents, real: str, prefix: str, above: tuple[str, ...]) -> None:
    folders, others = {}, []
    with os.scandir(real) as listed:
        for entry in listed:
            name = entry.name
            if name[0] != "." and name.lower().endswith(SUFFIXES) and entry.is_file():
                tree.files.append(prefix + name)
            elif name[0] != "." and name not in _LITTER:
                others.append(entry)
    for entry in others:
        if entry.is_dir():
            folders[entry.name] = os.path.realpath(entry) if entry.is_symlink() else entry.path
        elif not entry.is_file():
            found.missing.append(prefix + entry.name)
        elif entry.name.lower().endswith((*TABLE_SUFFIXES, ".parquet")):
            found.tables.append(prefix + entry.name)
        elif entry.name.lower().endswith(UNREADABLE_SUFFIXES):
            found.unread.append(prefix + entry.name)
        elif _is_image_without_suffix(entry):
            tree.files.append(prefix + entry.name)
    tree.files.sort()
    for name, path in sorted(folders.items()):
        if path in (*above, real) or is_output(path):
            continue
        below = Tree()
        try:
            _fill(below, found, path, f"{prefix}{name}/", (*above, real))
        except PermissionError:
            found.missing.append(f"{prefix}{name}/")
        if below.files or below.folders:
            tree.folders[name] = below


def is_output(folder: str | Path) -> bool:
    """Whether replens wrote the folder: results or an exported model."""
    return os.access(f"{folder}/artifacts/files.json", os.F_OK) or os.access(f"{folder}/replens-model.json", os.F_OK)


def _is_image_without_suffix(entry: os.DirEntry[str]) -> bool:
    """Scanners name DICOM files `IM0001` or `1.2.840.7`, and downloads may lose their suffix."""
    suffix = entry.name.rpartition(".")[2]
    if (suffix != entry.name and not suffix.isdigit()) or entry.name == "DICOMDIR" or not os.access(entry, os.R_OK):
        return False
    with Path(entry).open("rb") as file:
        start = file.read(132)
    return start[128:] == b"DICM" or start.startswith((b"\xff\xd8\xff", b"\x89PNG"))


def printable(name: str) -> str:
    """A file name as text, which its bytes need not be."""
    return name if name.isascii() else os.fsencode(name).decode(errors="backslashreplace")


def printable_ids(names: list[str]) -> pd.Series:
    try:
        return pa.array(names, pa.large_string()).to_pandas()
    except UnicodeEncodeError:
        return pd.Series(map(printable, names))


def folder_of(path: str) -> str:
    """A file's folder, with its final slash."""
    return path[: path.rfind("/") + 1]


def stem(path: str) -> str:
    """A file's name without its folders and its image suffix."""
    name = path.rpartition("/")[2]
    return name.rpartition(".")[0] if is_image(name) else name


def entries(folder: str | Path) -> Iterator[os.DirEntry[str]]:
    with os.scandir(folder) as found:
        yield from (entry for entry in found if entry.name[0] != "." and entry.name not in _LITTER)


def subfolders(folder: Path) -> list[Path]:
    """The folders in `folder`; none if it cannot be listed, so that a search passes it by."""
    try:
        return sorted(Path(entry.path) for entry in entries(folder) if entry.is_dir())
    except OSError:
        return []


def is_image(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def sole_subfolder(folder: Path) -> Path | None:
    """The only folder in a wrapper. Anything with many entries is no wrapper, and is not listed to its end."""
    try:
        first = list(islice(entries(folder), _MOST_IN_A_WRAPPER + 1))
    except OSError:
        return None
    folders = [entry.path for entry in first if entry.is_dir()]
    return Path(folders[0]) if len(folders) == 1 and len(first) <= _MOST_IN_A_WRAPPER else None
