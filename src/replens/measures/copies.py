"""Finding copies of an image, also re-encoded, resized, flipped, turned or brightened ones, without any model.

The distance between two images is 1 minus the cosine of their thumbnails' band-passed luma, in the best of the eight
flips and turns. Distinct digits or garments can be as close as true copies of a photo are, so no one limit serves: a
pair must be much closer than the other neighbours of both its images are.
"""

from dataclasses import astuple, dataclass
from typing import Self

import numpy as np
import pandas as pd
import torch
from PIL import Image
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from replens.compute.blocks import as_tensor, spans
from replens.core.features import Rows
from replens.measures.thumbnails import BAND, SIDE, WHITE, distances, equally_bright, likely_neighbors, spectra_of

SIGNATURE_SIZE = 3 * SIDE * SIDE

_NEIGHBORS = 24
_BACKGROUND_RANK = 16  # The distance to this neighbour is an image's background: how close distinct images come.
_FARTHEST_BACKGROUND = 0.6
_SIGNS_FACTOR = 5  # About how much farther photos lie apart with their spectra's signs than without.
_SHARE = 0.1  # A copy lies within this share of the background,
_ALWAYS_NEAR = 0.004  # or within this distance, since an image with very many copies has no background.
_SECOND_LOOK = 0.5  # Within this share, burnt-out highlights may be all that differs.
_FLAT = 15  # A spectrum shorter than this holds little but the thumbnail's rounding.
_MOST_GAIN = 4
_FAINT_TINT = 8
_FEW = 4  # This many copies may be all of a small class.
_BLOCK = 512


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

    def take(self, keep: np.ndarray) -> Self:
        """The pairs that a mask keeps."""
        return type(self)(*(values[keep] for values in astuple(self)))

    def groups(self, count: int) -> np.ndarray:
        """A code for each of `count` rows, equal for rows that the pairs join."""
        return _components(self.first, self.second, count)


def signature(image: Image.Image) -> np.ndarray:
    """What `find_copies` needs of an RGB image: a thumbnail of `SIGNATURE_SIZE` bytes."""
    thumbnail = image.resize((SIDE, SIDE), Image.Resampling.BILINEAR, reducing_gap=3)
    return np.frombuffer(thumbnail.tobytes(), np.uint8)


def find_copies(signatures: Rows, pixels: np.ndarray, classes: np.ndarray | None = None) -> Copies:
    """The copies and near-copies among images.

    Args:
        signatures: Each image's `signature`.
        pixels: A key of each image's exact pixels, or 0 if it is unreadable.
        classes: Class codes, with -1 for no label. Look-alikes that make up most of a class are no copies.

    Example:
        >>> groups = find_copies(np.stack([signature(image) for image in images]), keys).groups(len(images))
    """
    exact = exact_copies(pixels)
    distinct = np.setdiff1d(np.flatnonzero(pixels), exact.second)
    pairs = _near_pairs(signatures, distinct)
    # Among look-alikes, first only the pairs that stand out from their background are kept, and failing that none.
    stand_out = pairs["distance"] <= _SHARE * pairs["background"]
    pairs = pairs[stand_out | ~_in_look_alikes(pairs, distinct, len(pixels), classes)]
    groups = _components(pairs["first"].to_numpy(), pairs["second"].to_numpy(), len(pixels))[distinct]
    if np.bincount(groups).max(initial=0) > _BACKGROUND_RANK / 2:
        # An image's many copies hide its true background, so search again with one of each group.
        representatives = np.sort(distinct[np.unique(groups, return_index=True)[1]])
        pairs = pd.concat([pairs, _near_pairs(signatures, representatives)])
    pairs = pairs[~_in_look_alikes(pairs, distinct, len(pixels), classes)]
    score = 1 - pairs["distance"].clip(lower=0)
    near = pairs["first"], pairs["second"], score, np.zeros(len(pairs), bool), pairs["mirrored"]
    return Copies(*map(np.concatenate, zip(astuple(exact), near, strict=True)))


def exact_copies(keys: np.ndarray) -> Copies:
    """Each image paired with the first one that has its key. A key of 0 matches nothing."""
    _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
    original = firsts[inverse]
    second = np.flatnonzero((original != np.arange(len(keys))) & (keys != 0))
    count = len(second)
    return Copies(original[second], second, np.ones(count), np.ones(count, bool), np.zeros(count, bool))


def _near_pairs(signatures: Rows, rows: np.ndarray) -> pd.DataFrame:
    """The near-copies among `rows`: first, second, distance, background and mirrored."""
    spectra = torch.empty(len(rows), BAND, BAND, dtype=torch.float32)
    for part in spans(len(rows), _BLOCK):
        spectra[part] = spectra_of(_thumbnails(signatures, rows[part]))
    textured = spectra.norm(dim=(1, 2)) > _FLAT
    spectra, rows = spectra[textured], rows[textured.numpy()]

    neighbors, without_signs = likely_neighbors(spectra, _NEIGHBORS)
    apart = torch.empty(neighbors.shape, dtype=torch.float32)
    for part in spans(len(rows), _BLOCK):
        others = spectra.index_select(0, neighbors[part].flatten()).unflatten(0, (-1, _NEIGHBORS))
        apart[part] = distances(spectra[part], others).amin(2)
    apart[neighbors == torch.arange(len(rows))[:, None]] = torch.inf
    own = apart.kthvalue(_BACKGROUND_RANK).values.clamp(max=_FARTHEST_BACKGROUND)
    # Simple outlines have many false neighbours that differ only in signs, and these hide the true ones.
    own = own.minimum(_SIGNS_FACTOR * without_signs.kthvalue(_BACKGROUND_RANK).values)
    backgrounds = torch.minimum(own[:, None], own[neighbors])

    image, slot = torch.where(apart <= (_SECOND_LOOK * backgrounds).clamp(min=_ALWAYS_NEAR))
    first, second = np.sort([rows[image.numpy()], rows[neighbors[image, slot].numpy()]], axis=0)
    pairs = pd.DataFrame({"first": first, "second": second, "background": backgrounds[image, slot].numpy()})
    pairs = pairs.drop_duplicates(["first", "second"]).sort_values(["first", "second"])

    ends, closer = pairs[["first", "second"]].to_numpy(), np.empty((len(pairs), 8))
    for part in spans(len(pairs), _BLOCK):
        closer[part] = _closer_look(_thumbnails(signatures, ends[part, 0]), _thumbnails(signatures, ends[part, 1]))
    limit = np.maximum(_SHARE * pairs["background"], _ALWAYS_NEAR)
    pairs = pairs.assign(distance=closer.min(1), mirrored=closer[:, 0] > limit)
    return pairs[pairs["distance"] <= limit]


def _closer_look(a: Tensor, b: Tensor) -> np.ndarray:
    """Each pair's distance in the eight orientations; infinite where contrast or colour tells them apart."""
    spectra_a, spectra_b = spectra_of(a), spectra_of(b)
    apart = distances(spectra_a, spectra_b[:, None])[:, 0]

    burnt = torch.maximum(a, b).amax((1, 2, 3)) > 0.95 * WHITE
    level_a, level_b = equally_bright(a[burnt], b[burnt]), equally_bright(b[burnt], a[burnt])
    apart[burnt] = apart[burnt].minimum(distances(spectra_of(level_a), spectra_of(level_b)[:, None])[:, 0])

    gain = spectra_a.norm(dim=(1, 2)) / spectra_b.norm(dim=(1, 2))
    tint_a, tint_b = _tints(a), _tints(b)
    tinted = torch.minimum(tint_a.norm(dim=1), tint_b.norm(dim=1)) > _FAINT_TINT
    recoloured = tinted & (torch.cosine_similarity(tint_a, tint_b) < 0.5)
    apart[recoloured | (gain > _MOST_GAIN) | (gain < 1 / _MOST_GAIN)] = torch.inf
    return apart.numpy()


def _tints(thumbnails: Tensor) -> Tensor:
    """How far each thumbnail's mean colour is from grey."""
    colours = thumbnails.mean((1, 2))
    return colours - colours.mean(1, keepdim=True)


def _in_look_alikes(pairs: pd.DataFrame, rows: np.ndarray, count: int, classes: np.ndarray | None) -> np.ndarray:
    """Which pairs lie in a group too large to be one picture: most of a class, or a fifth of all the images.

    A fixed camera gives such images. What tells them apart is too small for a thumbnail.
    """
    first = pairs["first"].to_numpy()
    groups = _components(first, pairs["second"].to_numpy(), count)
    too_large = np.bincount(groups) > max(_BACKGROUND_RANK, len(rows) / 5)
    if classes is not None:
        labelled = rows[classes[rows] >= 0]
        images = pd.DataFrame({"group": groups[labelled], "label": classes[labelled]})
        in_group = images.groupby(["group", "label"]).transform("size")
        in_class = images.groupby("label").transform("size")
        too_large[images["group"][in_group > np.maximum(_FEW, in_class / 2)]] = True
    return too_large[groups[first]]


def _thumbnails(signatures: Rows, rows: np.ndarray) -> Tensor:
    return as_tensor(signatures[rows]).view(len(rows), SIDE, SIDE, 3)


def _components(first: np.ndarray, second: np.ndarray, count: int) -> np.ndarray:
    graph = coo_array((np.ones(len(first), bool), (first, second)), (count, count))
    return connected_components(graph, directed=False)[1]
