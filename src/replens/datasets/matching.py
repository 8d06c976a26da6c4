"""Finding the files that a table's cells name: by path, by a unique tail of the path, or by id."""

import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from replens.datasets.masks import remove_masks
from replens.datasets.splits import split_in
from replens.datasets.tree import TABLE_SUFFIXES, Tree, is_image, scan, stem

# A file, the several files that fit equally well, or nothing.
Match = str | tuple[str, ...] | None
_SIDECARS = (*TABLE_SUFFIXES, ".xml", ".xmp", ".npy", ".mat")


class Candidates:
    """Some files, looked up by name; then by name without the suffix; then whatever the case and leading zeros."""

    def __init__(self, files: list[str]) -> None:
        self._files = files

    def find(self, names: list[str]) -> list[Match]:
        found = list(map((self._by_name if is_image(names[0]) else self._by_stem).get, names))
        if all(found) or not self._files:
            return found
        taken = set(found)  # a missing 007.png is not the 7.png of another row
        rows = [row for row, match in enumerate(found) if match is None]
        for row, key in zip(rows, _loose([stem(names[row]) for row in rows]), strict=True):
            match = ("." in names[row] and self._by_name.get(names[row])) or self._by_loose.get(key)
            found[row] = None if match in taken else match
        return found

    @cached_property
    def _by_name(self) -> dict[str, Match]:
        return self._keyed([file.rpartition("/")[2] for file in self._files])

    @cached_property
    def _by_stem(self) -> dict[str, Match]:
        return self._keyed(list(map(stem, self._files)))

    @cached_property
    def _by_loose(self) -> dict[str, Match]:
        return self._keyed(_loose(list(map(stem, self._files))))

    def _keyed(self, keys: list[str]) -> dict[str, Match]:
        keyed: dict[str, Match] = dict(zip(keys, self._files, strict=True))
        if len(keyed) == len(keys):
            return keyed
        sharing = defaultdict(list)
        for key, file in zip(keys, self._files, strict=True):
            sharing[key].append(file)
        return {key: files[0] if len(files) == 1 else tuple(files) for key, files in sharing.items()}


class FileIndex:
    """The images under `root`. The whole tree is listed only when a cell is no plain path to a file."""

    def __init__(self, root: Path, tree: Tree | None = None) -> None:
        self.root = root
        self._tree = tree
        self._keys: dict[tuple[int, bool], pa.Array] = {}
        self._listed: dict[str, Candidates] = {}
        self._searched: dict[tuple[str, str], Candidates] = {}

    def find(self, cells: list[str], home: str = "", split: str | None = None) -> list[Match]:
        """The file that each cell names, for a table that lies in the folder `home` and describes `split`."""
        with suppress(UnicodeEncodeError):  # a file name that is not text
            unique = self._find_unique(cells, home, split) if cells else None
            if unique:
                return unique
        return self._search(cells, home, split)

    def _search(self, cells: list[str], home: str, split: str | None) -> list[Match]:
        folders, names = [], defaultdict(list)
        for cell in cells:
            folder, _, name = cell.replace("\\", "/").rpartition("/")
            folders.append(folder)
            names[folder].append(name)
        found = _closest({folder: self._find_in(folder, names[folder], home, split) for folder in names})
        in_turn = {folder: iter(matches) for folder, matches in found.items()}
        return [next(in_turn[folder]) for folder in folders]

    def _find_unique(self, cells: list[str], home: str, split: str | None) -> list[Match] | None:
        """The usual case, in one hash join: each cell is the tail of one file, or missing. Plain paths need no join."""
        first = cells[0]
        is_plain = self._tree is None and is_image(first)
        if re.match(r"[./~]|\w+:", first) or (is_plain and os.access(f"{self.root}/{home}{first}", os.F_OK)):
            return None
        kind = first.count("/"), is_image(first)
        if kind not in self._keys:
            self._keys[kind] = pa.array(_tails_of(list(self._folders.values()), *kind), pa.large_string())
        rows = pc.index_in(self._keys[kind], pa.array(cells, pa.large_string())).fill_null(-1).to_numpy()
        listed = np.flatnonzero(rows >= 0)
        counts = np.bincount(rows[listed], minlength=len(cells))
        absent = [cells[row] for row in np.flatnonzero(counts == 0)]
        if counts.max() > 1 or len(absent) > len(cells) / 10 or any(self._search(absent, home, split)):
            return None
        order = np.zeros(len(cells), np.intp)
        order[rows[listed]] = listed
        return self._paths.take(pa.array(order, mask=counts == 0)).to_numpy(zero_copy_only=False).tolist()

    @cached_property
    def _paths(self) -> pa.Array:
        return pa.array(list(chain.from_iterable(self._folders.values())), pa.large_string())

    def _find_in(self, folder: str, names: list[str], home: str, split: str | None) -> tuple[list[Match], int]:
        """The matches for names that share a folder, and how many of its levels agree with the disk."""
        found: list[Match] = [None] * len(names)
        for candidates, depth in self._places(folder, home, split):
            matches = candidates.find(names)
            found = [old or new for old, new in zip(found, matches, strict=True)] if any(found) else matches
            is_beside_the_table = not folder and depth > 0  # its other files may lie in subfolders
            if all(found) or (any(found) and not is_beside_the_table):
                return found, depth
        return found, 0

    def _places(self, folder: str, home: str, split: str | None) -> Iterator[tuple[Candidates, int]]:
        """Where the files of a listed folder may be, the likeliest first."""
        levels = [level for level in folder.split("/") if level not in ("", ".", "..")]
        for start in dict.fromkeys([home, "", ".."] if levels else [home]):
            yield self._listing(self._from_root(posixpath.join(start, folder))), len(levels) + 1
        while levels and _folded("/".join(levels)) not in self._tails:
            split = split_in(levels.pop(0)) or split
        tail = _folded("/".join(levels))
        for scope in [*filter(None, [home, split]), ""]:
            if (tail, scope) not in self._searched:
                folders = [path for path in self._tails.get(tail, []) if _is_in(path, scope)]
                self._searched[tail, scope] = Candidates([file for path in folders for file in self._folders[path]])
            yield self._searched[tail, scope], len(levels)

    def _from_root(self, folder: str) -> str:
        """A folder's path with a final slash: from the root if it lies under it, and otherwise as given."""
        root = self.root.as_posix().rstrip("/") + "/"
        whole = posixpath.normpath(posixpath.join(root, folder)) + "/"
        return whole.removeprefix(root) if whole.startswith(root) else posixpath.normpath(folder) + "/"

    def _listing(self, folder: str) -> Candidates:
        if folder not in self._listed:
            if self._tree is not None:
                files = self._folders.get(folder, [])
            else:
                files = [folder + name for name in _files_in(self.root / folder)]
            self._listed[folder] = Candidates(files)
        return self._listed[folder]

    @cached_property
    def _folders(self) -> dict[str, list[str]]:
        """The files in each folder, whose path ends in a slash."""
        tree = self._tree
        if tree is None:
            tree = scan(self.root)
            remove_masks(tree, self.root)
        return {below.files[0][: below.files[0].rfind("/") + 1]: below.files for below in tree.walk() if below.files}

    @cached_property
    def _tails(self) -> dict[str, list[str]]:
        """The folders whose paths end in each run of levels."""
        tails = defaultdict(list)
        for folder in self._folders:
            levels = _folded(folder).split("/")[:-1]
            for start in range(len(levels) + 1):
                tails["/".join(levels[start:])].append(folder)
        return dict(tails)


@dataclass(frozen=True)
class Place:
    """Where a table lies among the files: in the folder `home`, and describing `split` if its name gives one."""

    files: FileIndex
    home: str = ""
    split: str | None = None

    def find(self, cells: list[str]) -> list[Match]:
        return self.files.find(cells, self.home, self.split)

    def names_a_file(self, cell: str) -> bool:
        return self.find([cell])[0] is not None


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


def _tails_of(folders: list[list[str]], levels: int, has_suffix: bool) -> list[str]:
    """Each file's name, after the last few levels of its folder."""
    tails = []
    for files in folders:
        start = len(files[0]) - len("/".join(files[0].split("/")[-levels - 1 :]))
        suffix = "" if has_suffix else posixpath.splitext(files[0])[1]
        if has_suffix or (is_image(suffix) and "\0".join([*files, ""]).count(suffix + "\0") == len(files)):
            end = -len(suffix) or None
            tails += [file[start:end] for file in files]
        else:
            tails += [file[start:].rpartition(".")[0] if is_image(file) else file[start:] for file in files]
    return tails


def _files_in(folder: Path) -> list[str]:
    """Under any suffix but a sidecar's, since a table that lists a file says that it is an image."""
    try:
        with os.scandir(folder) as listed:
            return [entry.name for entry in listed if entry.is_file() and not entry.name.endswith(_SIDECARS)]
    except (OSError, ValueError):
        return []


def _is_in(folder: str, scope: str) -> bool:
    """Whether a folder lies under a path, or in a split."""
    if scope in ("train", "val", "test"):
        return scope in map(split_in, folder.split("/"))
    return folder.startswith(scope)


def _folded(text: str) -> str:
    """macOS decomposes the accents in file names, and Windows ignores their case."""
    return unicodedata.normalize("NFC", text).casefold()


def _loose(stems: list[str]) -> list[str]:
    """Each in lower case, and as a plain number if it is one: a spreadsheet turns the id 007 into 7 or 7.0."""
    return re.sub(r"/0*(\d+)(\.0)?(?=/)", r"/\1", _folded(f"/{'/'.join(stems)}/")).split("/")[1:-1]
