"""The clustering probe."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from replens.compute.blocks import as_tensor, row_blocks
from replens.compute.cosines import unit_rows
from replens.compute.device import pick_device
from replens.compute.kmeans import BATCH_SIZE, closeness, fits_in_memory, kmeans, minibatch_kmeans
from replens.compute.prepared import Prepared
from replens.core import registry
from replens.core.features import Rows
from replens.probes.base import Probe
from replens.probes.inputs import checked_seed, new_rows, positive
from replens.probes.matching import match_clusters


@registry.probes.register("kmeans", seeded=True)
class KMeansProbe(Probe):
    """k-means on L2-normalised features, with clusters matched to classes on the training labels.

    `n_clusters=None` gives one for each class. With no more clusters than classes the matching is one to one;
    with more, each takes its most common class. Mini-batches are used when `batch_size` is given, or the data is
    too large to hold. `groups` is accepted and unused, since nothing is tuned.
    """

    def __init__(
        self,
        n_clusters: int | None = None,
        n_init: int = 10,
        random_state: int = 0,
        batch_size: int | None = None,
        device: str | torch.device | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.n_init = n_init
        self.random_state = random_state
        self.batch_size = batch_size
        self.device = device

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        wanted, batch_size = (
            None if value is None else positive(name, value, whole=True)
            for name, value in (("n_clusters", self.n_clusters), ("batch_size", self.batch_size))
        )
        n_init, seed = positive("n_init", self.n_init, whole=True), checked_seed(self.random_state)
        x, labels, _ = self._training_data(X, y, groups)
        wanted = wanted or len(self.classes_)
        k = min(wanted, len(labels))
        unit = Prepared(x, lambda block: unit_rows(block, block.device), pick_device(self.device))
        if batch_size is None and not fits_in_memory(unit, k):
            batch_size = BATCH_SIZE
            self.notes_.append(f"k-means ran in mini-batches of {BATCH_SIZE:,} because of the size of the data.")
        found = minibatch_kmeans(unit, k, n_init, seed, batch_size) if batch_size else kmeans(unit[:], k, n_init, seed)
        self.cluster_centers_, self.labels_ = found.centers.cpu().numpy(), found.labels.cpu().numpy()
        self.n_clusters_, self.inertia_ = len(found.centers), found.inertia
        if self.n_clusters_ < wanted:
            self.notes_.append(f"The training images fill only {self.n_clusters_} of the {wanted} clusters.")
        n_classes = len(self.classes_)
        self._codes = match_clusters(self.labels_, labels, self.n_clusters_, n_classes, wanted <= n_classes)
        self.cluster_classes_ = self._positions[self._codes]
        return self

    def assign(self, X: Any) -> np.ndarray:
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
        centers = as_tensor(self.cluster_centers_, pick_device(self.device))
        for span, block in row_blocks(x, centers.device, outputs=max(len(centers), len(self.classes_))):
            yield span, closeness(unit_rows(block, block.device), centers)
