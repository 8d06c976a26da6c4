"""Where a dataset's pixels are kept: in files, in an array, or in other datasets."""

import copy
import os
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from replens.core.dataset import Images
from replens.core.errors import InputError, ReplensError, UnreadableImageError
from replens.core.hashing import digest
from replens.datasets.decode import DEEP_SUFFIXES, read_bytes, read_file, read_header, read_value
from replens.datasets.samples import Decoding, Header, Raw
from replens.store import file_digests

Headers = dict[int, Header | None]
_NAMES = 20_000
_SUSPECTS = 512


class ImageChangedError(ReplensError):
    """An image is no longer the one that its content key was made from."""

    def __str__(self) -> str:
        return f"{self.args[0]} changed while it was in use. Load the dataset again once nothing is writing to it."


class StoredImages(ABC):
    """Images that are decoded in one way, and checked against the content keys that were given out.

    Every kind can be pickled, and used from several threads or processes.
    """

    decoding: Decoding | None = None
    """None until `load_dataset` has looked at the images."""
    _keys: np.ndarray | None = None

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def raw(self, row: int) -> Raw:
        """The image before any choice of bands or scale."""

    @abstractmethod
    def content_keys(self) -> np.ndarray:
        """A key for what is stored for each image."""

    def open(self, row: int) -> Image.Image:
        return (self.decoding or Decoding()).render(self.raw(row), self.name(row))

    def digests(self) -> np.ndarray:
        if self._keys is None:
            self._keys = self.content_keys()
        keywords = (self.decoding or Decoding()).keywords()
        return self._keys ^ np.uint64(digest(repr(keywords).encode()) if keywords else 0)

    def afresh(self) -> Self:
        """A copy that works out its content keys again."""
        fresh = copy.copy(self)
        fresh._keys = None
        return fresh

    def name(self, row: int) -> str:
        return f"image {row}"

    def header(self, row: int) -> Header | None:
        """None for a damaged image, which is reported when it is decoded."""
        try:
            raw = self.raw(row)
        except UnreadableImageError:
            return None
        if isinstance(raw, Image.Image):
            return Header(*raw.size, plain=True)
        height, width, bands = raw.values.shape
        return Header(width, height, plain=raw.values.dtype == np.uint8 and bands == raw.colours)

    def sample(self, count: int) -> Headers:
        """The headers of about `count` images from all over the dataset."""
        return {row: self.header(row) for row in spread(range(len(self)), count)}

    def suspects(self) -> Headers:
        """Further headers, of images whose names allow that they are not plain."""
        return {}

    def _check(self, row: int, key: int) -> None:
        if self._keys is not None and key != int(self._keys[row]):
            raise ImageChangedError(self.name(row))


class EncodedImages(StoredImages):
    """Images that are each the bytes of an image file."""

    @abstractmethod
    def stored(self, row: int) -> bytes: ...

    def raw(self, row: int) -> Raw:
        data = self.stored(row)
        self._check(row, digest(data))
        return read_bytes(data, self.name(row))

    def header(self, row: int) -> Header | None:
        return read_header(BytesIO(self.stored(row)))


class FileImages(EncodedImages):
    """Image files, each named relative to `root` or absolutely."""

    def __init__(self, root: Path, names: Sequence[str]) -> None:
        self.root, self.names = root, names

    def __len__(self) -> int:
        return len(self.names)

    def name(self, row: int) -> str:
        return os.path.join(self.root, self.names[row])  # noqa: PTH118 (pathlib is slower)

    def stored(self, row: int) -> bytes:
        return read_file(self.name(row))

    def content_keys(self) -> np.ndarray:
        """A file without read permission is keyed by its path, and is reported with the other unreadable images."""
        try:
            with suppress(PermissionError):
                return file_digests(self.root, self.names)
            paths = [self.name(row) for row in range(len(self))]
            keys = np.array([digest(os.fsencode(path)) for path in paths], np.uint64)
            allowed = [row for row, path in enumerate(paths) if os.access(path, os.R_OK)]
            keys[allowed] = file_digests(self.root, [self.names[row] for row in allowed])
        except (FileNotFoundError, PermissionError) as error:
            raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error
        return keys

    def header(self, row: int) -> Header | None:
        with suppress(OSError), Path(self.name(row)).open("rb") as file:
            return read_header(file)
        return None

    def suspects(self) -> Headers:
        rows = [row for row in spread(range(len(self)), _NAMES) if self.names[row].lower().endswith(DEEP_SUFFIXES)]
        return {row: self.header(row) for row in spread(rows, _SUSPECTS)}


class ArrayImages(StoredImages):
    """One array whose first axis runs over the images."""

    def __init__(self, pixels: np.ndarray) -> None:
        self.pixels = pixels

    def __len__(self) -> int:
        return len(self.pixels)

    def raw(self, row: int) -> Raw:
        pixels = np.array(self.pixels[row])
        self._check(row, array_digest(pixels))
        is_rgb = pixels.dtype == np.uint8 and pixels.shape[2:] == (3,) and pixels.size > 0
        return Image.fromarray(pixels) if is_rgb else read_value(pixels, self.name(row))

    def content_keys(self) -> np.ndarray:
        return np.fromiter(map(array_digest, self.pixels), np.uint64, len(self))


class ChainedImages(StoredImages):
    """Several stores, one after another, under one decoding."""

    def __init__(self, parts: Sequence[Images], sizes: Sequence[int] = ()) -> None:
        """`sizes` are needed only where a part is an object of the user's own."""
        self._parts = [
            part.afresh() if isinstance(part, StoredImages) else _UserImages(part, sizes[number])
            for number, part in enumerate(parts)
        ]
        self._starts = np.cumsum([0, *map(len, self._parts)]).tolist()

    def __len__(self) -> int:
        return self._starts[-1]

    def raw(self, row: int) -> Raw:
        part, row = self._locate(row)
        return part.raw(row)

    def content_keys(self) -> np.ndarray:
        for part in self._parts:
            part._keys = part.content_keys()
        return np.concatenate([part._keys for part in self._parts])

    def afresh(self) -> Self:
        fresh = super().afresh()
        fresh._parts = [part.afresh() for part in self._parts]
        return fresh

    def name(self, row: int) -> str:
        part, row = self._locate(row)
        return part.name(row)

    def sample(self, count: int) -> Headers:
        shares = np.diff(np.searchsorted(spread(range(len(self)), count), self._starts))
        return self._joined([part.sample(int(n)) if n else {} for part, n in zip(self._parts, shares, strict=True)])

    def suspects(self) -> Headers:
        return self._joined([part.suspects() for part in self._parts])

    def _locate(self, row: int) -> tuple[StoredImages, int]:
        number = bisect_right(self._starts, int(row)) - 1
        return self._parts[number], int(row) - self._starts[number]

    def _joined(self, by_part: list[Headers]) -> Headers:
        joined: Headers = {}
        for start, headers in zip(self._starts, by_part, strict=False):
            joined.update({start + row: header for row, header in headers.items()})
        return joined


class _UserImages(StoredImages):
    """Any other object with `open` and `digests`, as a part of a chain."""

    def __init__(self, images: Images, size: int) -> None:
        self._images, self._size = images, size

    def __len__(self) -> int:
        return self._size

    def raw(self, row: int) -> Raw:
        return self._images.open(row)

    def content_keys(self) -> np.ndarray:
        return self._images.digests()


def array_digest(pixels: np.ndarray) -> int:
    """A content key that tells the same bytes in another shape or type apart."""
    return digest(f"{pixels.dtype.str}{pixels.shape}".encode() + pixels.tobytes())


def spread(rows: Sequence[int], count: int) -> list[int]:
    """`count` of the rows, in order: one from each equal stretch, at a place that no period in the data can match."""
    if len(rows) <= count:
        return list(rows)
    edges = np.arange(count + 1) * len(rows) // count
    return [rows[place] for place in np.random.default_rng(0).integers(edges[:-1], edges[1:]).tolist()]
