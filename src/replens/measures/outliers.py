"""Images that are unlike the others, by the mean cosine distance from their features to the nearest ones."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from replens.compute.cosines import unit_rows
from replens.compute.memory import Device
from replens.compute.neighbors import top_k
from replens.core.features import Rows

_REFERENCE_ROWS = 4096
_FLAGGED_SHARE = 0.01
_FEW_NEIGHBORS = 10
_MANY_NEIGHBORS = 20  # Inside a dataset, a handful of strays of one kind are each other's nearest.


@dataclass(frozen=True)
class Familiarity:
    """A sample of at most 4,096 training features. An image whose `distance` exceeds `threshold` is unlike them.

    >>> familiarity = Familiarity.fit(train_features)
    >>> unfamiliar = familiarity.distance(new_features) > familiarity.threshold
    """

    reference: np.ndarray
    threshold: float

    @classmethod
    def fit(cls, features: Rows, groups: np.ndarray | None = None, device: Device = None) -> Self:
        """Set the threshold so that about 1 in 100 images of a new group exceeds it."""
        sample = _sample(features)
        reference = unit_rows(features[sample]).half().numpy()
        groups = _usable(groups, features.shape[0])[sample]
        distances = _distances(reference, reference, _FEW_NEIGHBORS, device, groups, groups)
        ordinary = distances[distances <= _fence(distances, 3)]  # Gross strays must not vouch for new ones.
        threshold = float(np.quantile(ordinary, 1 - _FLAGGED_SHARE, method="weibull"))
        too_few = len(ordinary) < 1 / _FLAGGED_SHARE
        return cls(reference, max(threshold, _fence(distances, 1.5 if too_few else 0.25)))

    def distance(self, features: Rows, device: Device = None) -> np.ndarray:
        """How far each row lies from the training images, from 0 to 2."""
        return _distances(features, self.reference, _FEW_NEIGHBORS, device)


def find_outliers(
    features: Rows, groups: np.ndarray | None = None, device: Device = None
) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the images that lie far from those of other groups, the farthest first, and their distances."""
    sample, groups = _sample(features), _usable(groups, features.shape[0])
    if len(sample) < _FEW_NEIGHBORS:
        return np.zeros(0, int), np.zeros(0)
    k = int(np.clip(len(sample) // 10, 3, _MANY_NEIGHBORS))
    distances = _distances(features, features[sample], k, device, groups, groups[sample])
    positions = np.argsort(-distances, kind="stable")[: np.count_nonzero(distances > _fence(distances, 1.25))]
    return positions, distances[positions]


def _sample(features: Rows) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(features.shape[0])[:_REFERENCE_ROWS])


def _usable(groups: np.ndarray | None, count: int) -> np.ndarray:
    """The groups, or one for each image where there are not two."""
    return np.arange(count) if groups is None or len(np.unique(groups)) < 2 else np.asarray(groups)


def _distances(
    queries: Rows,
    reference: Rows,
    k: int,
    device: Device,
    query_groups: np.ndarray | None = None,
    reference_groups: np.ndarray | None = None,
) -> np.ndarray:
    k = min(k, reference.shape[0])
    similarities, found = top_k(
        queries, reference, k, query_groups=query_groups, gallery_groups=reference_groups, device=device
    )
    return 1 - similarities.where(found >= 0, torch.nan).nanmean(1).nan_to_num().clamp(-1, 1).numpy()


def _fence(distances: np.ndarray, spreads: float) -> float:
    """Tukey's fence: the upper quartile plus `spreads` times the range between the quartiles."""
    low, high = np.quantile(distances, [0.25, 0.75])
    return float(high + spreads * max(high - low, 1e-4))
