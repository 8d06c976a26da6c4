"""Finding the files that a table's cells name: by path, by a unique tail of the path, or by id."""

import os
import posixpath
import re
import string
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, repeat
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from replens.datasets.masks import remove_masks
from replens.datasets.splits import split_in
from replens.datasets.tree import TABLE_SUFFIXES, Tree, folder_of, is_image, scan, stem

# A file, the several files that fit equally well, or nothing.
Match = str | tuple[str, ...] | None
_SIDECARS = (*TABLE_SUFFIXES, ".xml", ".xmp", ".npy", ".mat")
_IN_NAMES = string.printable.replace("/", "")


class Candidates:
    """Some files, looked up by name; then by name without the suffix; then whatever the case and leading zeros."""

    def __init__(self, files: list[str]) -> None:
        self.files = files

    def find(self, names: list[str]) -> list[Match]:
        found = list(map((self._by_name if is_image(names[0]) else self._by_stem).get, names))
        if all(found) or not self.files:
            return found
        taken = set(found)  # a missing 007.png is not the 7.png of another row
        rows = [row for row, match in enumerate(found) if match is None]
        for row, key in zip(rows, _loose([stem(names[row]) for row in rows]), strict=True):
            match = ("." in names[row] and self._by_name.get(names[row])) or self._by_loose.get(key)
            found[row] = None if match in taken else match
        return found

    @cached_property
    def _by_name(self) -> dict[str, Match]:
        return self._keyed([file.rpartition("/")[2] for file in self.files])

    @cached_property
    def _by_stem(self) -> dict[str, Match]:
        return self._keyed(list(map(stem, self.files)))

    @cached_property
    def _by_loose(self) -> dict[str, Match]:
        return self._keyed(_loose(list(map(stem, self.files))))

    def _keyed(self, keys: list[str]) -> dict[str, Match]:
        keyed: dict[str, Match] = dict(zip(keys, self.files, strict=True))
        if len(keyed) == len(keys):
            return keyed
        sharing = defaultdict(list)
        for key, file in zip(keys, self.files, strict=True):
            sharing[key].append(file)
        return {key: files[0] if len(files) == 1 else tuple(files) for key, files in sharing.items()}


class FileIndex:
    """The images under `root`. The whole tree is listed only when a cell is no plain path to a file."""

    def __init__(self, root: Path, tree: Tree | None = None) -> None:
        self.root, self._tree = root, tree
        self._listed: dict[str, Candidates] = {}
        self._searched: dict[tuple[str, str], Candidates] = {}
        self._tails: dict[tuple[int, bool], pa.Array] = {}

    def listing(self, folder: str) -> Candidates:
        """The files directly in a folder, named from the root if they lie under it, and otherwise as given."""
        root = self.root.as_posix().rstrip("/") + "/"
        whole = posixpath.normpath(posixpath.join(root, folder)) + "/"
        folder = whole.removeprefix(root) if whole.startswith(root) else posixpath.normpath(folder) + "/"
        if folder not in self._listed:
            files = _files_in(self.root, folder) if self._tree is None else self._folders.get(folder, [])
            self._listed[folder] = Candidates(files)
        return self._listed[folder]

    def ending_in(self, tail: str, scope: str) -> Candidates:
        """The files in all folders whose paths end in `tail`, and that lie under the path or in the split `scope`."""
        if (tail, scope) not in self._searched:
            folders = self.folders_by_tail.get(tail, [])
            if scope in ("train", "val", "test"):
                folders = [folder for folder in folders if scope in map(split_in, folder.split("/"))]
            else:
                folders = [folder for folder in folders if folder.startswith(scope)]
            self._searched[tail, scope] = Candidates([file for folder in folders for file in self._folders[folder]])
        return self._searched[tail, scope]

    def tails(self, levels: int, has_suffix: bool) -> pa.Array:
        """Each of `paths`, from the last few levels of its folder on."""
        if (levels, has_suffix) not in self._tails:
            tails = (_tails_of(files, levels, has_suffix) for files in self._folders.values())
            self._tails[levels, has_suffix] = _as_arrow(tails)
        return self._tails[levels, has_suffix]

    @cached_property
    def paths(self) -> pa.Array:
        return _as_arrow(self._folders.values())

    @cached_property
    def folders_by_tail(self) -> dict[str, list[str]]:
        """The folders whose paths end in each run of levels."""
        tails = defaultdict(list)
        for folder in self._folders:
            levels = _folded(folder).split("/")[:-1]
            for start in range(len(levels) + 1):
                tails["/".join(levels[start:])].append(folder)
        return dict(tails)

    @cached_property
    def _folders(self) -> dict[str, list[str]]:
        """The files in each folder, whose path ends in a slash."""
        tree = self._tree
        if tree is None:
            tree = scan(self.root)
            remove_masks(tree, self.root)
        return {folder_of(below.files[0]): below.files for below in tree.walk() if below.files}


@dataclass(frozen=True)
class Place:
    """Where a table lies among the files: in the folder `home`, and describing `split` if its name gives one."""

    files: FileIndex
    home: str = ""
    split: str | None = None

    def find(self, cells: pd.Series) -> pd.Series:
        """The `Match` of each cell. Unless the result has the type `object`, they are distinct names or missing."""
        cells = cells.str.replace("\\", "/")
        with suppress(UnicodeEncodeError):  # a file name that is not text
            files = self._join(cells) if len(cells) else None
            if files is not None:
                return files.to_pandas().set_axis(cells.index)
        return pd.Series(self._search(cells.tolist()), cells.index, object)

    def names_a_file(self, *cells: str) -> bool:
        return self.find(pd.Series(cells, dtype=object)).count() > 0

    def _search(self, cells: list[str]) -> list[Match]:
        """The match of each cell, however it is spelt."""
        folders, names = [], defaultdict(list)
        for cell in cells:
            folder, _, name = cell.rpartition("/")
            folders.append(folder)
            names[folder].append(name)
        found = _closest({folder: self._search_folder(folder, names[folder]) for folder in names})
        in_turn = {folder: iter(matches) for folder, matches in found.items()}
        return [next(in_turn[folder]) for folder in folders]

    def _join(self, cells: pd.Series) -> pa.Array | None:
        """The usual case, in one hash join: each cell is the path or the tail of just one file, or is missing."""
        first, wanted = cells.iloc[0], pa.array(cells, pa.large_string())
        if is_image(first) and os.access(os.path.join(self.files.root, self.home, first), os.F_OK):  # noqa: PTH118
            keys, paths = self._beside(wanted)
        elif re.match(r"[./~]|\w+:", first):
            return None
        else:
            keys, paths = self.files.tails(first.count("/"), is_image(first)), self.files.paths
        rows = pc.index_in(keys, wanted).fill_null(-1).to_numpy()
        listed = np.flatnonzero(rows >= 0)
        counts = np.bincount(rows[listed], minlength=len(cells))
        absent = cells[counts == 0]
        if counts.max() > 1 or len(absent) > len(cells) / 10 or any(self._search(absent.tolist())):
            return None
        order = np.zeros(len(cells), np.intp)
        order[rows[listed]] = listed
        return paths.take(pa.array(order, mask=counts == 0))

    def _beside(self, cells: pa.Array) -> tuple[pa.Array, pa.Array]:
        """The files in the folders that these cells name: as the cells would spell them, and by their own paths."""
        starts = pc.unique(pc.utf8_rtrim(cells, _IN_NAMES)).to_pylist()  # so that Python sees few of them
        spelt, paths = {}, {}  # under one spelling of each folder, so that no file can be matched twice
        for folder in set(map(folder_of, starts)):
            if files := self.files.listing(posixpath.join(self.home, folder)).files:
                own = folder_of(files[0])
                paths[own] = files
                spelt[own] = files if own == folder else [file.replace(own, folder, 1) for file in files]
        keys = _as_arrow(spelt.values())
        return keys, keys if spelt == paths else _as_arrow(paths.values())

    def _search_folder(self, folder: str, names: list[str]) -> tuple[list[Match], int]:
        """The matches for names that share a folder, and how many of its levels agree with the disk."""
        found: list[Match] = [None] * len(names)
        for candidates, depth in self._places(folder):
            found = [old or new for old, new in zip(found, candidates.find(names), strict=True)]
            is_beside_the_table = not folder and depth > 0  # its other files may lie in subfolders
            if all(found) or (any(found) and not is_beside_the_table):
                return found, depth
        return found, 0

    def _places(self, folder: str) -> Iterator[tuple[Candidates, int]]:
        """Where the files of a listed folder may be, the likeliest first."""
        levels, split = [level for level in folder.split("/") if level not in ("", ".", "..")], self.split
        for start in dict.fromkeys([self.home, "", ".."] if levels else [self.home]):
            yield self.files.listing(posixpath.join(start, folder)), len(levels) + 1
        while levels and _folded("/".join(levels)) not in self.files.folders_by_tail:
            split = split_in(levels.pop(0)) or split
        for scope in [*filter(None, [self.home, split]), ""]:
            yield self.files.ending_in(_folded("/".join(levels)), scope), len(levels)


def _closest(results: dict[str, tuple[list[Match], int]]) -> dict[str, list[Match]]:
    """Each folder's matches. One that is gone must not borrow the files of another that has the same file names."""
    depths = {depth for found, depth in results.values() if any(found)}
    matches = {folder: found for folder, (found, _) in results.items()}
    taken: set[Match] = set()
    for depth in sorted(depths, reverse=True) if len(depths) > 1 else ():
        folders = [folder for folder in results if results[folder][1] == depth]
        for folder in folders:
            is_gone = depth == 0 and folder != "" and not taken.isdisjoint(matches[folder])
            matches[folder] = [None if is_gone or match in taken else match for match in matches[folder]]
        taken.update(*(filter(None, matches[folder]) for folder in folders))
    return matches


def _tails_of(files: list[str], levels: int, has_suffix: bool) -> list[str]:
    """The names of one folder's files, after the last few levels of that folder."""
    start = len(files[0]) - len("/".join(files[0].split("/")[-levels - 1 :]))
    suffix = "" if has_suffix else posixpath.splitext(files[0])[1]
    if has_suffix or (is_image(suffix) and all(map(str.endswith, files, repeat(suffix)))):
        end = -len(suffix) or None
        return [file[start:end] for file in files]
    return [file[start : file.rfind(".")] if is_image(file) else file[start:] for file in files]


def _as_arrow(folders: Iterable[list[str]]) -> pa.Array:
    return pa.array(list(chain.from_iterable(folders)), pa.large_string())


def _files_in(root: Path, folder: str) -> list[str]:
    """Under any suffix but a sidecar's, since a table that lists a file says that it is an image."""
    try:
        with os.scandir(root / folder) as listed:
            return [folder + entry.name for entry in listed if entry.is_file() and not entry.name.endswith(_SIDECARS)]
    except (OSError, ValueError):
        return []


def _folded(text: str) -> str:
    """macOS decomposes the accents in file names, and Windows ignores their case."""
    return unicodedata.normalize("NFC", text).casefold()


def _loose(stems: list[str]) -> list[str]:
    """Each in lower case, and as a plain number if it is one: a spreadsheet turns the id 007 into 7 or 7.0."""
    return re.sub(r"/0*(\d+)(\.0)?(?=/)", r"/\1", _folded(f"/{'/'.join(stems)}/")).split("/")[1:-1]
