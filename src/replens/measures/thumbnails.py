"""Comparing thumbnails whatever their brightness and orientation, and finding each one's likely neighbours.

A thumbnail's spectrum is the band-passed cosine transform of its luma. Flipping the picture changes only the signs
of a spectrum, and turning it also transposes the spectrum.
"""

import math

import numpy as np
import torch
from scipy.fft import dct
from torch import Tensor
from torch.nn.functional import normalize

from replens.compute.blocks import spans

SIDE = 16
BAND = 12
WHITE = 255

_LUMA = torch.tensor([0.299, 0.587, 0.114])
_COSINES = torch.from_numpy(dct(np.eye(SIDE, dtype=np.float32), axis=0, norm="ortho")[:BAND])
_FREQUENCIES = torch.from_numpy(np.hypot(*np.indices((BAND, BAND), np.float32)))
_WEIGHTS = _FREQUENCIES * torch.exp(-((_FREQUENCIES / 8) ** 2))
_SIGNS = (-1.0) ** torch.arange(BAND)
_FLIPS = torch.stack([torch.outer(_SIGNS**down, _SIGNS**across) for down in (0, 1) for across in (0, 1)])

_SEARCHED_BAND = 8
_CELLS_JOINED = 4
_LARGEST_CELL = 4096


def spectra_of(thumbnails: Tensor) -> Tensor:
    """Images x BAND x BAND, from float RGB thumbnails of images x SIDE x SIDE x 3."""
    return _COSINES @ (thumbnails @ _LUMA) @ _COSINES.T * _WEIGHTS


def distances(spectra: Tensor, others: Tensor) -> Tensor:
    """1 minus the cosine between each spectrum and each of its own `others`: images x others x 8 orientations.

    The first orientation is the picture as it stands.
    """
    turned = torch.cat([spectra[:, None] * _FLIPS, spectra.mT[:, None] * _FLIPS], 1)
    products = others.flatten(2) @ turned.flatten(2).mT
    return 1 - products / (others.norm(dim=(2, 3)) * spectra.norm(dim=(1, 2))[:, None])[..., None].clamp(min=1e-12)


def equally_bright(thumbnails: Tensor, others: Tensor) -> Tensor:
    """Thumbnails brightened to the mean of `others` where those are brighter, with highlights that burn out."""
    wanted = others.mean((1, 2, 3), keepdim=True)
    for _ in range(4):
        gain = wanted / thumbnails.mean((1, 2, 3), keepdim=True)
        thumbnails = (thumbnails * gain.clamp(min=1)).clamp(max=WHITE)
    return thumbnails


def likely_neighbors(spectra: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """For each spectrum, the `k` that resemble it most when signs are ignored: their positions and distances.

    A slot that cannot be filled holds the image's own position and infinity.
    Each image joins the cells of its nearest few among some random images, and is searched for in the first of them.
    """
    count = len(spectra)
    neighbors = torch.arange(count)[:, None].repeat(1, k)
    apart = torch.full((count, k), torch.inf, dtype=torch.float32)
    if count < 2:
        return neighbors, apart
    points = _without_orientation(spectra)
    centred = normalize(points - points.mean(0))  # which evens the cells' sizes
    cell_count = math.ceil(min(count / 256, 2 * math.sqrt(count)))
    centres = centred[np.random.default_rng(0).permutation(count)[:cell_count]]
    joined = min(_CELLS_JOINED, cell_count)
    nearest = [(centred[rows] @ centres.T).topk(joined) for rows in spans(count, 1024)]
    closeness = torch.cat([part.values for part in nearest]).flatten().numpy()
    cells = torch.cat([part.indices for part in nearest]).flatten().numpy()

    for cell in np.split(np.lexsort((closeness, cells)), np.cumsum(np.bincount(cells))[:-1]):
        # Copies are equally close to the centre, so cutting an overfull cell in that order seldom parts them.
        for part in spans(len(cell), _LARGEST_CELL):
            members, choice = np.divmod(cell[part], joined)
            at_home = np.flatnonzero(choice == 0)
            gallery = points.index_select(0, torch.from_numpy(members))
            similarities = gallery[at_home] @ gallery.T
            similarities[np.arange(len(at_home)), at_home] = -torch.inf
            found = similarities.topk(min(k, len(members) - 1), sorted=False)
            slots = members[at_home], slice(found.indices.shape[1])
            neighbors[slots], apart[slots] = torch.from_numpy(members)[found.indices], 1 - found.values
    return neighbors, apart


def _without_orientation(spectra: Tensor) -> Tensor:
    """Unit vectors that no flip or turn changes: each magnitude and its transposed twin, the larger one first."""
    sizes = spectra[:, :_SEARCHED_BAND, :_SEARCHED_BAND].abs()
    return normalize((sizes.maximum(sizes.mT).triu() + sizes.minimum(sizes.mT).tril(-1)).flatten(1))
