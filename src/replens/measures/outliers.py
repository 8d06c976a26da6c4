"""Images that are unlike the others, by the distance from their features to the nearest ones."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from replens.compute.cosines import unit_rows
from replens.compute.device import pick_device
from replens.compute.neighbors import top_k
from replens.core.features import Rows

_REFERENCE_ROWS = 4096
_NEIGHBORS = 3

Device = str | torch.device | None


@dataclass(frozen=True)
class Familiarity:
    """A bounded sample of training features. A new image whose `distance` exceeds `threshold` is unlike them."""

    reference: np.ndarray
    threshold: float

    @classmethod
    def fit(cls, features: Rows, groups: np.ndarray | None = None, device: Device = None) -> Self:
        reference, distances = _within(features, groups, device)
        return cls(reference, float(np.quantile(distances, 0.995, method="higher")))

    def distance(self, features: Rows, device: Device = None) -> np.ndarray:
        similarities, _ = top_k(features, self.reference, _NEIGHBORS, device=pick_device(device))
        return _distances(similarities)

    def state(self) -> dict[str, np.ndarray]:
        return {"reference": self.reference, "threshold": np.array([self.threshold])}

    @classmethod
    def from_state(cls, state: Mapping[str, np.ndarray]) -> Self:
        return cls(state["reference"], state["threshold"].item())


def find_outliers(
    features: Rows, groups: np.ndarray | None = None, device: Device = None
) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the images that are far from all of other groups, the farthest first, and their distances."""
    _, distances = _within(features, groups, device)
    low, high = np.quantile(distances, [0.25, 0.75])
    positions = np.argsort(-distances, kind="stable")[: np.count_nonzero(distances > high + 2 * (high - low))]
    return positions, distances[positions]


def _within(features: Rows, groups: np.ndarray | None, device: Device) -> tuple[np.ndarray, np.ndarray]:
    count = features.shape[0]
    groups = np.arange(count) if groups is None else groups
    sample = np.sort(np.random.default_rng(0).permutation(count)[:_REFERENCE_ROWS])
    reference = unit_rows(features[sample]).half().numpy()
    similarities, _ = top_k(
        features, reference, _NEIGHBORS, query_groups=groups, gallery_groups=groups[sample], device=pick_device(device)
    )
    return reference, _distances(similarities)


def _distances(similarities: torch.Tensor) -> np.ndarray:
    return 1 - similarities.clamp(-1, 1).mean(1).numpy()
