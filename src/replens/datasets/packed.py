"""Random access to images that lie one after another in a container file."""

import struct
import uuid
import weakref
from abc import abstractmethod
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from filelock import FileLock

from replens import store
from replens.core.files import atomic
from replens.core.hashing import digest
from replens.datasets.images import EncodedImages, ImageChangedError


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
        self._loaded_state = self._state()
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
        unpacked = self._scratch.file
        if not unpacked.exists():
            self._unpack(unpacked)
        with unpacked.open("rb", buffering=0) as file:
            file.seek(8 * row)
            start, end = struct.unpack("=2q", file.read(16))
            file.seek(start)
            return file.read(end - start)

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

    def _state(self) -> tuple[int, int]:
        status = self._path.stat()
        return status.st_size, status.st_mtime_ns

    def _check_unchanged(self) -> None:
        """The labels were read from this file too, and would no longer belong to its images."""
        if not self._path.exists() or self._state() != self._loaded_state:
            raise ImageChangedError(str(self._path))
