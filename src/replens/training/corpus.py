"""The images that a run may train on."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from replens.core.dataset import Dataset
from replens.core.errors import InputError, UnreadableImageError
from replens.core.hashing import fingerprint

STANDARD_SIZE = 224


@dataclass(frozen=True, eq=False)
class Corpus:
    """A dataset's training rows. `labels` are class numbers, with -1 for an unlabelled image."""

    dataset: Dataset
    rows: np.ndarray
    labels: np.ndarray

    @classmethod
    def load(cls, data: object, label: str | None = None) -> Self:
        from replens.datasets import load_dataset

        dataset = load_dataset(data, label=label)
        split = dataset.table["split"]
        splits = {"train", *dataset.sides()[0]} - {"test"}
        rows = np.flatnonzero(split.isin(splits) | split.isna().all())
        if len(rows) < 2:
            raise InputError(
                f"Pretraining needs at least 2 training images, but {dataset.name} has {len(rows)} "
                f"among its {len(dataset):,} images. Test images are never trained on."
            )
        return cls(dataset, rows, pd.factorize(dataset.table["label"].iloc[rows], sort=True)[0])

    def __len__(self) -> int:
        return len(self.rows)

    def keys(self, with_labels: bool) -> dict[str, str | None]:
        """What tells this data from other data, wherever its files lie."""
        labels_key = fingerprint(self.labels) if with_labels else None
        return {"images_key": fingerprint(self.dataset.digests[self.rows]), "labels_key": labels_key}

    def labelled(self) -> Self:
        known = self.labels >= 0
        if (classes := self.labels.max() + 1) < 2:
            raise InputError(
                f"This objective needs at least 2 classes, but the training images of {self.dataset.name} have "
                f"{classes}. Name the label column with --label (label= in Python), or use simclr, which needs none."
            )
        return type(self)(self.dataset, self.rows[known], self.labels[known])

    def natural_size(self) -> int:
        """The images' own size if they are all one square smaller than 224 px, and otherwise 224."""
        side = None
        for row in self.rows:
            try:
                width, height = self.dataset.images.open(row).size
            except UnreadableImageError:
                continue  # `DecodedImages.load` names them all
            if width != height or width >= STANDARD_SIZE or side not in (None, width):
                return STANDARD_SIZE
            side = width
        return side or STANDARD_SIZE
