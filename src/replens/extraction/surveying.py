"""What decoding shows of each image, whatever the model: the keys by which its copies are found."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from replens import store
from replens.core.dataset import Dataset
from replens.core.features import Positions, gather
from replens.core.hashing import digest
from replens.measures.copies import SIGNATURE_SIZE, signature
from replens.store.shards import Found, ShardStore


class Signatures:
    """Each image's signature, read from disk when it is indexed. An image that has not been decoded has zeros."""

    def __init__(self, found: Found) -> None:
        self._found = found
        self._blocks = [*found.blocks, np.zeros((1, SIGNATURE_SIZE), np.uint8)]  # a missing key is in block -1
        self.shape = len(found.row), SIGNATURE_SIZE

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Positions) -> np.ndarray:
        return gather(self._blocks, self._found.block[rows], self._found.row[rows], np.uint8)


@dataclass(frozen=True, eq=False)
class Survey:
    pixels: np.ndarray
    """Equal for images with the same pixels; 0 for an image that is unreadable or has not been decoded."""
    signatures: Signatures


def survey(dataset: Dataset) -> Survey:
    """What `fill(..., survey=rows)` has recorded of the dataset's images. Nothing is decoded here."""
    pixels, signatures = (shards.find(dataset.digests) for shards in survey_stores())
    return Survey(np.where(signatures.missing, np.uint64(0), pixels.values()), Signatures(signatures))


def inspect(image: Image.Image) -> tuple[np.uint64, np.ndarray]:
    """One image's row for each of `survey_stores`."""
    return np.uint64(digest(image.tobytes()) ^ digest(repr(image.size).encode())), signature(image)


def survey_stores() -> tuple[ShardStore, ShardStore]:
    return store.rows("pixels", "keys"), store.rows("pixels", "signatures")
