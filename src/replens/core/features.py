"""Features: one row of numbers for each image, known by id and read from disk only when asked for."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, Self
from zipfile import BadZipFile, ZipFile

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, DTypeLike

from replens.core.errors import InputError, listing
from replens.core.files import atomic, check_can_create
from replens.core.hashing import fingerprint

Positions = int | slice | Sequence[int] | np.ndarray
_COLUMNS = ("labels", "split", "digests")


class Rows(Protocol):
    """A matrix that hands out some rows at a time: an array, a memory map, a tensor or `Features`."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: Any, /) -> Any: ...


@dataclass(frozen=True, eq=False, repr=False)
class Features:
    """A float32 matrix whose row `i` is `blocks[block[i]][row[i]]` and belongs to the image `ids[i]`.

    Indexing by a slice or an array of positions reads those rows; `np.asarray` reads them all.

    Attributes:
        ids: Each row's image.
        labels, split: Each row's label and split, where they are known.

    Example:
        >>> features = replens.extract("resnet18.tv_in1k", "photos/")
        >>> np.asarray(features), features[:10], features.labels
    """

    blocks: Sequence[np.ndarray]
    block: np.ndarray
    row: np.ndarray
    ids: np.ndarray
    labels: np.ndarray | None = None
    split: np.ndarray | None = None
    digests: np.ndarray | None = None
    """The content key of each image. An id such as a row number could also be another dataset's."""

    @classmethod
    def from_array(
        cls,
        values: ArrayLike,
        ids: ArrayLike,
        labels: ArrayLike | None = None,
        split: ArrayLike | None = None,
        digests: ArrayLike | None = None,
    ) -> Self:
        """Features made elsewhere, which `compare` takes in place of a model.

        `values` has one row for each of `ids`, which are the dataset's ids in any order. The rest is optional.

        Example:
            >>> Features.from_array([[0.1, 0.9], [0.8, 0.3]], ["cat/1.jpg", "dog/1.jpg"])
            Features(2 images x 2)
        """
        values, ids = np.asarray(values), np.asarray(ids).astype(str).astype(object)
        if values.ndim != 2 or values.dtype.kind not in "fiub" or ids.shape != (len(values),):
            raise InputError(
                f"Features need a matrix of numbers and one id for each row; got {values.dtype} values of shape "
                f"{values.shape} and ids of shape {ids.shape}."
            )
        if len(repeated := ids[pd.Index(ids).duplicated()]):
            raise InputError(f"Each id must appear once, but these repeat: {listing(repeated)}.")
        columns = [None if column is None else np.asarray(column) for column in (labels, split, digests)]
        for name, column in zip(_COLUMNS, columns, strict=True):
            if column is not None and column.shape[:1] != ids.shape:
                raise InputError(f"The features have {len(ids):,} rows, but their {name} have shape {column.shape}.")
        return cls([values], np.zeros(len(ids), np.int32), np.arange(len(ids)), ids, *columns)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read an `.npz` that holds `features` and `ids`, and perhaps `labels`, `split` and `digests`."""
        try:
            with np.load(path, allow_pickle=False) as file:
                held = list(file)
                arrays = {name: file[name] for name in ("features", "ids", *_COLUMNS) if name in held}
        except (OSError, ValueError, TypeError, EOFError, BadZipFile) as error:
            raise InputError(
                f"Cannot read {path} as an .npz without pickle: {error}. Save ids as text: np.array(ids, dtype=str)."
            ) from error
        if not {"features", "ids"} <= set(arrays):
            raise InputError(f"{path} must hold the arrays 'features' and 'ids', but it holds {listing(held)}.")
        return cls.from_array(arrays.pop("features"), **arrays)

    @staticmethod
    def check_replaceable(path: Path) -> None:
        """Refuse a path that cannot be written, or that holds any file but an earlier `save`."""
        check_can_create(path.parent)
        if not path.exists():
            return
        with suppress(BadZipFile, OSError), ZipFile(path) as archive:
            if archive.comment == _signature(archive):
                return
        raise InputError(f"{path} exists, and replens did not write it. Choose another --out, or remove it.")

    def save(self, path: str | Path) -> None:
        """Write an `.npz` that loads without pickle. A missing label or split is empty text."""
        arrays = {"features": np.asarray(self)}
        for name, column in ("ids", self.ids), ("labels", self.labels), ("split", self.split):
            arrays[name] = pd.Series(column, range(len(self)), object).fillna("").to_numpy(str)
        if self.digests is not None:
            arrays["digests"] = self.digests
        with atomic(Path(path)) as scratch:
            with scratch.open("wb") as file:
                np.savez(file, allow_pickle=False, **arrays)
            with ZipFile(scratch, "a") as archive:
                archive.comment = _signature(archive)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.ids), self.blocks[0].shape[1] if self.blocks else 0

    def take(self, rows: Positions) -> Self:
        """The features of these positions, still unread."""
        columns = [None if column is None else column[rows] for column in (self.labels, self.split, self.digests)]
        return type(self)(self.blocks, self.block[rows], self.row[rows], self.ids[rows], *columns)

    def select(self, ids: ArrayLike) -> Self:
        """The features of these ids, in their order."""
        rows = pd.Index(self.ids).get_indexer(ids)
        if (rows < 0).any():
            raise InputError(
                f"The features have no row for {listing(np.asarray(ids)[rows < 0], 3)}. "
                f"Their ids look like {listing(self.ids[:3])}."
            )
        return self.take(rows)

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: Positions) -> np.ndarray:
        return gather(self.blocks, self.block[rows], self.row[rows], np.float32)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __repr__(self) -> str:
        return f"Features({self.shape[0]:,} images x {self.shape[1]:,})"


def gather(blocks: Sequence[np.ndarray], block: np.ndarray, row: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """The rows `blocks[block[i]][row[i]]` as one array, with one read from each block."""
    if np.ndim(block) == 0:
        return np.array(blocks[int(block)][row], dtype)
    if len(blocks) == 1:
        return np.asarray(blocks[0][row], dtype)
    values = np.empty((len(block), blocks[0].shape[1] if blocks else 0), dtype)
    order = np.argsort(block, kind="stable")
    for part in np.split(order, np.flatnonzero(np.diff(block[order])) + 1) if len(order) else []:
        values[part] = blocks[block[part[0]]][row[part]]
    return values


def _signature(archive: ZipFile) -> bytes:
    """The comment that tells our archive from a user's own with the same arrays, and from ours once it is changed."""
    return f"replens {fingerprint([member.CRC for member in archive.infolist()])}".encode()
