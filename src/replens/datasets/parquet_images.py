"""Random access to the images inside a Parquet file."""

import mmap
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from replens.core.errors import InputError
from replens.core.files import cache_dir
from replens.core.hashing import digest
from replens.datasets.decode import decode
from replens.store import file_digest
from replens.store.shards import ShardStore


class ParquetImages:
    """Parquet can only be read a whole compressed page at a time, from the start of a row group.

    So the first `open` streams the images into a nameless scratch file, which is mapped and goes with the process.
    """

    def __init__(self, path: Path, column: str) -> None:
        self._path, self._column = path, column
        self._lock = threading.Lock()
        self._unpacked: tuple[mmap.mmap, np.ndarray] | None = None

    def __reduce__(self) -> tuple[type, tuple[Path, str]]:
        return ParquetImages, (self._path, self._column)

    def open(self, row: int) -> Image.Image:
        with self._lock:
            data, starts = self._unpacked = self._unpacked or self._unpack()
        return decode(data[starts[row] : starts[row + 1]], f"row {row} of {self._path}")

    def digests(self) -> np.ndarray:
        """Remembered by the file's own key, so an unchanged file is not read again."""
        store = ShardStore(cache_dir("files", f"{file_digest(self._path)}-{digest(self._column.encode()):x}"))
        rows = np.arange(pq.read_metadata(self._path).num_rows, dtype=np.uint64)
        if not (found := store.find(rows)).missing.any():
            return found.values()
        digests = np.fromiter(map(digest, self._stream()), np.uint64, len(rows))
        store.add(rows, digests)
        return digests

    def _unpack(self) -> tuple[mmap.mmap, np.ndarray]:
        cache_dir().mkdir(parents=True, exist_ok=True)  # the system's temporary folder is often kept in memory
        with tempfile.TemporaryFile(dir=cache_dir()) as scratch:
            starts = np.cumsum([0, *map(scratch.write, self._stream())])
            scratch.write(b"\0")  # an empty file cannot be mapped
            scratch.flush()
            return mmap.mmap(scratch.fileno(), 0, access=mmap.ACCESS_READ), starts

    def _stream(self) -> Iterator[bytes]:
        try:
            with pq.ParquetFile(self._path, buffer_size=1 << 20, pre_buffer=False) as file:
                for batch in file.iter_batches(64, columns=[self._column], use_threads=False):
                    values = batch[self._column]
                    if pa.types.is_struct(values.type):
                        values = values.flatten()[values.type.get_field_index("bytes")]
                    yield from (value or b"" for value in values.to_pylist())
        except (pa.ArrowInvalid, OSError, KeyError) as error:
            raise InputError(f"Cannot read the column {self._column!r} of {self._path}: {error}") from error
