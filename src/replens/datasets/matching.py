"""Finding the files that a table's cells name: by path, by a unique tail of the path, or by id."""

import os
import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from replens.datasets.masks import remove_masks
from replens.datasets.splits import split_in
from replens.datasets.tree import TABLE_SUFFIXES, Tree, entries, is_image, scan, stem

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
        found = [match or self._by_name.get(name) for match, name in zip(found, names, strict=True)]
        taken = set(found)  # a missing 007.png is not the 7.png of another row
        loose = (self._by_loose.get(_loose(name)) for name in names)
        return [match or (None if other in taken else other) for match, other in zip(found, loose, strict=True)]

    @cached_property
    def _by_name(self) -> dict[str, Match]:
        return self._keyed([file.rpartition("/")[2] for file in self._files])

    @cached_property
    def _by_stem(self) -> dict[str, Match]:
        return self._keyed([file[file.rfind("/") + 1 : file.rfind(".")] for file in self._files])

    @cached_property
    def _by_loose(self) -> dict[str, Match]:
        return self._keyed([_loose(file) for file in self._files])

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
        self._listed: dict[str, Candidates] = {}
        self._searched: dict[tuple[str, str], Candidates] = {}

    def find(self, cells: Sequence[str], home: str = "", split: str | None = None) -> list[Match]:
        """The file that each cell names, for a table that lies in the folder `home` and describes `split`."""
        text = "".join(cells)
        if cells and "/" not in text and "\\" not in text:
            return self._find_in("", list(cells), home, split)[0]
        rows, names = defaultdict(list), []
        for row, cell in enumerate(cells):
            folder, _, name = cell.replace("\\", "/").rpartition("/")
            rows[folder].append(row)
            names.append(name)
        results = {folder: self._find_in(folder, [names[row] for row in rows[folder]], home, split) for folder in rows}
        return _closest(results, rows, len(cells))

    def names_a_file(self, cell: str, home: str = "") -> bool:
        return self.find([cell], home)[0] is not None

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
                try:
                    files = [folder + entry.name for entry in entries(self.root / folder) if _may_be_image(entry)]
                except (OSError, ValueError):
                    files = []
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


def _closest(results: dict[str, tuple[list[Match], int]], rows: dict[str, list[int]], count: int) -> list[Match]:
    """Every row's match. A folder that is gone must not borrow the files of another that has the same file names."""
    matches: list[Match] = [None] * count
    depths = {depth for found, depth in results.values() if any(found)}
    taken: set[Match] = set()
    for depth in sorted(depths, reverse=True):
        for folder, (found, own_depth) in results.items():
            is_gone = depth == 0 and len(depths) > 1 and folder != ""
            if own_depth == depth and not (is_gone and taken.intersection(found)):
                for row, match in zip(rows[folder], found, strict=True):
                    matches[row] = None if match in taken else match
        taken = set(matches) - {None} if len(depths) > 1 else taken
    return matches


def _may_be_image(entry: os.DirEntry[str]) -> bool:
    return entry.is_file() and not entry.name.lower().endswith(_SIDECARS)


def _is_in(folder: str, scope: str) -> bool:
    """Whether a folder lies under a path, or in a split."""
    if scope in ("train", "val", "test"):
        return scope in map(split_in, folder.split("/"))
    return folder.startswith(scope)


def _folded(text: str) -> str:
    """macOS decomposes the accents in file names, and Windows ignores their case."""
    return unicodedata.normalize("NFC", text).casefold()


def _loose(name: str) -> str:
    """A spreadsheet turns the id 007 into 7 or 7.0."""
    key = _folded(stem(name))
    number = key.removesuffix(".0")
    return number.lstrip("0") or "0" if number.isdigit() else key
