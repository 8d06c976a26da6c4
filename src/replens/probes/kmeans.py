"""The clustering probe."""

from collections.abc import Iterator
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from replens.compute.blocks import Matrix, Transformed, as_tensor, row_blocks
from replens.compute.cosines import unit_rows
from replens.compute.kmeans import BATCH_SIZE, closeness, kmeans, minibatch_kmeans
from replens.compute.memory import Device, backing_off, resident_bytes, solver_device
from replens.compute.products import rounded_products
from replens.core import registry
from replens.core.features import Rows
from replens.probes.base import Probe
from replens.probes.inputs import checked_seed, counting_number, new_rows
from replens.probes.matching import match_clusters


@registry.probes.register("kmeans", seeded=True)
class KMeansProbe(Probe):
    """k-means on L2-normalised features, with clusters matched to classes on the training labels.

    With no more clusters than classes the matching is one to one; with more, each takes its most common class.

    Args:
        n_clusters: None gives one for each class.
        n_init: The number of starts. None gives 10, or fewer beyond 512 clusters, where starts hardly differ.
        random_state: Seeds the starts.
        batch_size: Forces mini-batches, which are otherwise used only when the data is too large to hold.
        device: Where to compute. None is CUDA where there is one.

    Example:
        >>> KMeansProbe().fit([[0, 1], [1, 0]], ["cat", "dog"]).predict([[1, 3]]).tolist()
        ['cat']
    """

    def __init__(
        self,
        n_clusters: int | None = None,
        n_init: int | None = None,
        random_state: int = 0,
        batch_size: int | None = None,
        device: Device = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.n_init = n_init
        self.random_state = random_state
        self.batch_size = batch_size
        self.device = device

    @backing_off
    def fit(self, X: Matrix, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Cluster the features and name the clusters. `groups` is unused, since nothing is tuned."""
        for name in ("n_clusters", "n_init", "batch_size"):
            if getattr(self, name) is not None:
                counting_number(name, getattr(self, name))
        seed, batch_size = checked_seed(self.random_state), self.batch_size
        x, labels, _ = self._training_data(X, y, groups)
        wanted = self.n_clusters or len(self.classes_)
        k = min(wanted, len(labels))
        n_init = self.n_init or min(10, max(1, 5_120 // k))
        unit = Transformed(x, solver_device(self.device), unit_rows).hold()
        fits_in_memory = unit.held and 4 * len(labels) * k <= resident_bytes(unit.device)
        if batch_size is None and not fits_in_memory:
            batch_size = BATCH_SIZE
            self.notes_.append(f"k-means ran in mini-batches of {BATCH_SIZE:,} because of the size of the data.")
        with rounded_products(unit.device, len(labels)):
            if batch_size:
                found = minibatch_kmeans(unit, k, n_init, seed, batch_size)
            else:
                found = kmeans(unit[:], k, n_init, seed)
        self.cluster_centers_, self.labels_ = found.centers.cpu().numpy(), found.labels.cpu().numpy()
        self.n_clusters_, self.inertia_ = len(found.centers), found.inertia
        if self.n_clusters_ < wanted:
            self.notes_.append(f"The training images fill only {self.n_clusters_} of the {wanted} clusters.")
        n_classes = len(self.classes_)
        self._codes = match_clusters(self.labels_, labels, self.n_clusters_, n_classes, wanted <= n_classes)
        self.cluster_classes_ = self._positions[self._codes]
        return self

    def assign(self, X: Matrix) -> np.ndarray:
        """Each row's nearest cluster."""
        x = new_rows(self, X)
        clusters = np.empty(x.shape[0], np.int64)
        for span, scores in self._cluster_scores(x):
            clusters[span] = scores.argmax(1).cpu().numpy()
        return clusters

    def _score_blocks(self, x: Rows) -> Iterator[tuple[slice, Tensor]]:
        """A class scores as its nearest cluster does."""
        for span, scores in self._cluster_scores(x):
            codes = as_tensor(self._codes, scores.device, torch.int64).expand_as(scores)
            unsupported = scores.new_full((len(scores), len(self.classes_)), -torch.inf)
            yield span, unsupported.scatter_reduce_(1, codes, scores, "amax")

    def _cluster_scores(self, x: Rows) -> Iterator[tuple[slice, Tensor]]:
        centers = as_tensor(self.cluster_centers_, solver_device(self.device))
        for span, block in row_blocks(x, centers.device, outputs=max(len(centers), len(self.classes_))):
            yield span, closeness(unit_rows(block), centers)
