"""A dataset: a table with one row for each image, and a way to open each image."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Protocol, Self

import numpy as np
import pandas as pd
from PIL import Image

from replens.core import cells
from replens.core.errors import unknown_name

Framing = Literal["crop", "tiles", "squash", "pad"]


class Images(Protocol):
    """The pixels behind a dataset's rows, in the table's order."""

    def open(self, row: int) -> Image.Image:
        """The upright 8-bit RGB image. Safe to call from several threads. Raises `UnreadableImageError`."""

    def digests(self) -> np.ndarray:
        """Each image's 64-bit content key, from its stored bytes."""


@dataclass(eq=False)
class Dataset:
    """Images with their labels, split and any further columns.

    Attributes:
        table: A range index and the text columns `id` (unique), `label` (missing where unlabelled) and `split`
            (`train`, `val` or `test` as distributed; missing throughout when the dataset is unsplit), then any others.
        images: `images.open(row)` gives the upright RGB Pillow image.
        label_source, group, notes: How it was read.
        missing, unread: Files that have no row: those that the disk lacks, and those of an unreadable kind.

    Example:
        >>> data = replens.load_dataset("shapes", images=60)
        >>> len(data), data.images.open(0).size
        (60, (96, 96))
    """

    name: str
    table: pd.DataFrame
    images: Images
    source: str | None = None
    """The DATA text that loads it again; None for an object made in Python."""
    layout: str | None = None
    """The registered name of the layout that read it."""
    official: bool = False
    """Whether the split is a benchmark's own, which stays whole even where it holds copies."""
    train_on: tuple[str, ...] | None = None
    """The splits that a benchmark's protocol trains on, where they are not all those besides the test split."""
    group: str | None = None
    """The column whose values must stay on one side of any split that replens makes."""
    slices: tuple[str, ...] = ()
    """The columns that accuracy is reported by, unless the user names some."""
    factors: tuple[str, ...] = ()
    """The columns that are probed as further targets, unless the user names some."""
    missing: list[str] = field(default_factory=list)
    """Files that the index lists but the disk lacks. They have no row."""
    label_columns: tuple[str, ...] = ("label",)
    """The columns that hold the target: several for a multi-label table."""
    label_source: str = ""
    """Where the labels came from, in words, such as `the column 'sex'` or `the folder names`."""
    label_candidates: tuple[str, ...] = ()
    """The columns that could be the target, where none was named and none is evident. No image then has a label."""
    notes: list[str] = field(default_factory=list)
    """What was decided while reading it, each as a sentence."""
    unread: list[str] = field(default_factory=list)
    """Files that look like images, but are of a kind that cannot be read. They have no row."""
    decoding: dict[str, list[float] | list[int]] = field(default_factory=dict)
    """The options of `load_dataset`, such as `bands` and `intensity`, that decode other images in the same way."""
    framing: Framing = "crop"
    """How an image becomes a model's square input."""

    def __len__(self) -> int:
        return len(self.table)

    def __repr__(self) -> str:
        return f"Dataset({self.name!r}, {len(self):,} images, {self.table['label'].nunique():,} classes)"

    def column(self, name: str) -> pd.Series:
        """The column of this name, in any letter case."""
        matches = [name] if name in self.table else [each for each in self.table if each.lower() == name.lower()]
        if len(matches) != 1:
            raise unknown_name(f"column of {self.name}", name, self.table.columns)
        return self.table[matches[0]]

    def categories(self, name: str) -> pd.Series:
        """The column with one spelling for each value: `1.0` is `1`, `rose` joins `Rose`, and `NA` is missing."""
        column = self.column(name)
        return column if column.name in ("id", "label") else cells.categories(column)

    def sides(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The splits to train on and to test on; no test split means that the dataset is cross-validated.

        `val` is the test set when no `test` image has a label, and otherwise joins training.
        """
        labelled = self.table["label"].notna()
        present = set(self.table["split"][labelled | ~labelled.any()].dropna())
        splits = [split for split in ("train", "val", "test") if split in present]
        if len(splits) < 2:
            return tuple(splits), ()
        return self.train_on or tuple(splits[:-1]), (splits[-1],)

    def afresh(self, name: str | None = None) -> Self:
        """A copy that works out its ids and content keys again, since files may have changed since an earlier run."""
        images = self.images.afresh() if hasattr(self.images, "afresh") else self.images
        return replace(self, name=name or self.name, images=images)

    @cached_property
    def ids(self) -> np.ndarray:
        return self.table["id"].to_numpy(dtype=object)

    @cached_property
    def digests(self) -> np.ndarray:
        return self.images.digests()
