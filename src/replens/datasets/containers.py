"""Files that hold many images: finding them and their splits, and random access to the images inside."""

import re
import struct
import uuid
import weakref
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from io import BytesIO, FileIO
from pathlib import Path

import numpy as np
import pandas as pd
from filelock import FileLock

from replens import store
from replens.core.errors import InputError, listing
from replens.core.files import atomic
from replens.core.hashing import digest
from replens.datasets.decode import read_header
from replens.datasets.images import EncodedImages, Headers, ImageChangedError, spread
from replens.datasets.splits import one_for_each_split, split_in
from replens.datasets.table import columns_called
from replens.datasets.tree import entries, is_image

_MOST_ILLUSTRATIONS = 10
_READ_FOR_A_SAMPLE = 16
_COUNTED = re.compile(r"(?P<name>.*?)[-_.]?(?P<number>\d+)[-_]of[-_](?P<total>\d+)")
_NUMBERED = re.compile(r"(?P<name>.*?)(?:^|[-_.]|(?=0\d))(?P<number>\d+)$")


def find_files(path: Path, wanted: Callable[[str], bool]) -> list[Path]:
    """The files with wanted names at `path` or up to two folders below. There are none in a folder of images."""
    if not path.is_dir():
        return [path] if wanted(path.name.lower()) else []
    files, images, folders = [], 0, [(path, 0)]
    while folders:
        folder, depth = folders.pop()
        for entry in entries(folder):
            images += is_image(entry.name)
            if images > _MOST_ILLUSTRATIONS:
                return []
            if entry.is_dir():
                if depth < 2:
                    folders.append((Path(entry.path), depth + 1))
            elif wanted(entry.name.lower()):
                files.append(Path(entry.path))
    return sorted(files)


def shard_splits(path: Path, files: list[Path], kind: str) -> tuple[dict[Path, str | None], list[str]]:
    """Each file to read, with the split in its folder's name or its own, and notes on what is left out."""
    if not files:
        raise InputError(f"{path} holds no {kind} files.")
    if not path.is_dir():
        counted = _COUNTED.match(path.name)
        is_part = counted is not None and int(counted["total"]) > 1
        notes = [f"{path.name} is one shard of several. Give its folder to read them all."] if is_part else []
        return {path: split_in(_stem(path))}, notes
    in_split_folder = {file: file.parent != path and bool(split_in(file.parent.name)) for file in files}
    names = {file: file.parent.name if in_split_folder[file] else _series(file) for file in files}
    meanings = one_for_each_split(dict.fromkeys(names.values()), "shards")
    splits = {file: meanings.get(name) for file, name in names.items() if name in meanings or not meanings}
    homes = {file.parent.parent if in_split_folder[file] else file.parent for file in splits}
    if len(homes) > 1:
        raise InputError(f"{path} holds several {kind} datasets. Name one of them: {listing(sorted(homes))}.")
    series = defaultdict(list)
    for file in splits:
        series[file.parent, _series(file)].append(file)
    for shards in series.values():
        _check_complete(shards)
    outside = sorted({name for file, name in names.items() if file not in splits})
    return splits, [f"The files of {listing(map(repr, outside))} are in no split, and are left out."] if outside else []


def shard_table(frames: list[pd.DataFrame], splits: list[str | None]) -> pd.DataFrame:
    """The shards' tables as one. Splits in their names overrule a column."""
    table = pd.concat(frames, ignore_index=True)
    if len(set(splits)) < 2:
        return table
    by_name = np.repeat(np.array(splits, object), [len(frame) for frame in frames])
    return table.drop(columns=columns_called(table.columns, ["split"])).assign(split=by_name)


def _stem(file: Path) -> str:
    return Path(file.name.removesuffix(".gz")).stem


def _series(file: Path) -> str:
    """A shard's name without its number."""
    match = _COUNTED.match(file.name) or _NUMBERED.match(_stem(file))
    return match["name"] if match else _stem(file)


def _check_complete(shards: list[Path]) -> None:
    where = f"The shards {listing(file.name for file in shards)} in {shards[0].parent}"
    counted = [match for file in shards if (match := _COUNTED.match(file.name))]
    if counted:
        totals, numbers = {int(match["total"]) for match in counted}, {int(match["number"]) for match in counted}
        if len(totals) > 1 or len(numbers) < len(shards) or len(shards) > max(totals):
            raise InputError(f"{where} come from different exports. Delete the stale ones.")
        expected = totals.pop()
    else:
        digits = [match["number"] for file in shards if (match := _NUMBERED.match(_stem(file)))]
        if not any(number.startswith("0") for number in digits):  # a year or a site, perhaps, and no count
            return
        expected = max(map(int, digits)) - min(map(int, digits)) + 1
    if len(shards) < expected:
        raise InputError(
            f"{where} are only {len(shards):,} of {expected:,}. Download the missing ones. To use a part on purpose, "
            "give one file as the dataset, or rename the shards 1, 2, 3 and so on."
        )


class _Scratch:
    """A file in the cache that goes with the object. A copy in a worker process shares it and leaves it be."""

    def __init__(self) -> None:
        self.file = store.path("files", uuid.uuid4().hex, ".images")  # the system's temporary folder is often in memory
        self.lock = self.file.with_suffix(".lock")
        for path in self.file, self.lock:
            weakref.finalize(self, path.unlink, missing_ok=True)


class PackedImages(EncodedImages):
    """The images of a file that can only be read from its start.

    The first use copies them to a scratch file, which begins with their offsets. No file is held open between reads.
    """

    def __init__(self, path: Path, part: str, count: int) -> None:
        self._path, self._part, self._count = path, part, count
        self._loaded_state = _state(path)
        self._scratch = _Scratch()
        self._is_whole = True
        """Whether every image that has been streamed lay inside the file."""

    @abstractmethod
    def _stream(self) -> Iterator[bytes]:
        """Each image's bytes, in order."""

    def __len__(self) -> int:
        return self._count

    def name(self, row: int) -> str:
        return f"row {row} of {self._path}"

    def stored(self, row: int) -> bytes:
        with suppress(FileNotFoundError), FileIO(self._scratch.file) as file:
            file.seek(8 * row)
            start, end = struct.unpack("=2q", file.read(16))
            file.seek(start)
            return file.read(end - start)
        self._unpack(self._scratch.file)
        return self.stored(row)

    def content_keys(self) -> np.ndarray:
        """Remembered by the file's own key, so that an unchanged file is not read again."""
        self._check_unchanged()
        key = store.file_digest(self._path), self._part
        if remembered := store.recall("files", key):
            return remembered["keys"]
        keys = np.fromiter(map(digest, self._stream()), np.uint64, self._count)
        if store.file_digest(self._path) != key[0]:
            raise ImageChangedError(str(self._path))
        if self._is_whole:
            store.keep("files", key, {"keys": keys})
        return keys

    def _sample_start(self, stream: Iterator[bytes], rows: range, count: int) -> Headers:
        """The headers of `count` of the first few of `rows`, which `stream` gives, so that nothing is unpacked."""
        first = rows[: count * _READ_FOR_A_SAMPLE]
        chosen = set(spread(first, count))
        return {row: read_header(BytesIO(data)) for row, data in zip(first, stream, strict=False) if row in chosen}

    def _unpack(self, unpacked: Path) -> None:
        unpacked.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self._scratch.lock):
            if unpacked.exists():
                return
            self._check_unchanged()
            with atomic(unpacked) as partial, partial.open("wb") as file:
                first = file.seek(8 * (self._count + 1))
                offsets = np.cumsum([first, *map(file.write, self._stream())], dtype=np.int64)
                file.seek(0)
                file.write(offsets.tobytes())
                self._check_unchanged()

    def _check_unchanged(self) -> None:
        """The labels were read from this file too, and would no longer belong to its images."""
        if not self._path.exists() or _state(self._path) != self._loaded_state:
            raise ImageChangedError(str(self._path))


def _state(file: Path) -> tuple[int, int]:
    return file.stat().st_size, file.stat().st_mtime_ns
