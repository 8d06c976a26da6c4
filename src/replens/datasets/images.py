"""Where a dataset's pixels are kept: in files, in an array, or in other datasets."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from replens.core.dataset import Images
from replens.core.errors import InputError
from replens.core.hashing import digest
from replens.datasets.decode import as_image, decode
from replens.store import file_digests


@dataclass(frozen=True, eq=False, repr=False)
class FileImages:
    """Image files, each named relative to `root` or absolutely."""

    root: Path
    names: Sequence[str]

    def open(self, row: int) -> Image.Image:
        path = str(self.root / self.names[row])
        return decode(path, path)

    def digests(self) -> np.ndarray:
        try:
            return file_digests(self.root, self.names)
        except (FileNotFoundError, PermissionError) as error:
            raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error


@dataclass(frozen=True, eq=False, repr=False)
class ArrayImages:
    """One array whose first axis runs over the images."""

    pixels: np.ndarray

    def open(self, row: int) -> Image.Image:
        return as_image(self.pixels[row])

    def digests(self) -> np.ndarray:
        return np.fromiter(map(array_digest, self.pixels), np.uint64, len(self.pixels))


class ChainedImages:
    """Several stores, one after another."""

    def __init__(self, parts: Sequence[Images], sizes: Sequence[int]) -> None:
        self._parts = parts
        self._starts = np.cumsum([0, *sizes[:-1]])

    def open(self, row: int) -> Image.Image:
        part = int(self._starts.searchsorted(row, side="right")) - 1
        return self._parts[part].open(int(row - self._starts[part]))

    def digests(self) -> np.ndarray:
        return np.concatenate([part.digests() for part in self._parts])


def array_digest(pixels: np.ndarray) -> int:
    """A content key that tells the same bytes in another shape or type apart."""
    return digest(f"{pixels.dtype.str}{pixels.shape}".encode() + pixels.tobytes())
