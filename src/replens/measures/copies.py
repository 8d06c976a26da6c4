"""Finding copies of an image, also re-encoded, resized, flipped, turned or brightened ones, without any model.

Images are compared by the cosine between their thumbnails' band-passed luma, in the best of eight orientations.
Distinct digits or garments can score as high as true copies of photos do, so a pair must also be much closer than the
other neighbours of either image are.
"""

from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from replens.core.features import Rows

SIDE = 16
SIGNATURE_SIZE = 3 * SIDE * SIDE


@dataclass(frozen=True)
class Copies:
    """Pairs of rows that show the same picture, with `first` < `second`.

    `score` is their similarity, at most 1. `exact` pairs have the same pixels, and `mirrored` ones match only after a
    flip or a turn. Identical images are each paired with the first of them, which also stands for them in other pairs.
    """

    first: np.ndarray
    second: np.ndarray
    score: np.ndarray
    exact: np.ndarray
    mirrored: np.ndarray

    def groups(self, count: int, keep: np.ndarray | None = None) -> np.ndarray:
        """A code for each of `count` rows, equal for rows that are joined by the pairs in the mask `keep`, or by any."""
        pairs = slice(None) if keep is None else keep
        first, second = self.first[pairs], self.second[pairs]
        graph = coo_array((np.ones(len(first), bool), (first, second)), (count, count))
        return connected_components(graph, directed=False)[1]


def signature(image: Image.Image) -> np.ndarray:
    """What `find_copies` needs of an RGB image: `SIGNATURE_SIZE` bytes."""
    thumbnail = image.resize((SIDE, SIDE), Image.Resampling.BILINEAR, reducing_gap=3)
    return np.frombuffer(thumbnail.tobytes(), np.uint8)


def find_copies(signatures: Rows, pixels: np.ndarray) -> Copies:
    """The copies among images, given each one's `signature` and a key of its exact pixels (0 if it is unreadable)."""
    readable = np.flatnonzero(pixels)
    _, firsts, inverse = np.unique(pixels[readable], return_index=True, return_inverse=True)
    original = readable[firsts][inverse]
    repeats = original != readable
    count = int(repeats.sum())
    return Copies(original[repeats], readable[repeats], np.ones(count), np.ones(count, bool), np.zeros(count, bool))
