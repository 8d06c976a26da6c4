"""The weighted nearest-neighbour probe."""

from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from replens.compute.blocks import Matrix, spans
from replens.compute.memory import Device, block_bytes, solver_device
from replens.compute.neighbors import top_k
from replens.compute.splits import stratified_sample
from replens.core import registry
from replens.core.features import Rows
from replens.probes.base import ClassWeight, Probe
from replens.probes.inputs import candidates, checked_seed, counting_number, new_rows, positive
from replens.probes.selection import VALIDATION_ROWS, Scoring, can_validate, choose, unvalidated

DEFAULT_KS = (1, 3, 5, 10, 20, 50, 100, 200)
# Each search reads the whole gallery, so it takes as many queries as this many neighbours allow.
_NEIGHBORS_PER_SEARCH = 1 << 24
_VOTES_AT_ONCE = 1 << 20


@registry.probes.register("knn")
class KNNProbe(Probe):
    """The k most similar training images vote, each with weight exp(cosine / temperature).

    A tied vote goes to the class with the nearest image. The training features are kept by reference.

    Args:
        k: A number, a list to choose from, or None for `DEFAULT_KS`. The choice classifies training images with
            their own group left out.
        temperature: The smaller it is, the more the nearest images count.
        device, random_state, scoring: As for `LinearProbe`.
        class_weight: None, "balanced", or a weight for each class, which multiplies its votes.

    Attributes:
        k_: The value used.
        held_out_, cv_score_: As for `LinearProbe`.

    Example:
        >>> KNNProbe(k=1).fit([[0, 1], [1, 0]], ["cat", "dog"]).predict([[1, 3]]).tolist()
        ['cat']
    """

    def __init__(
        self,
        k: int | Sequence[int] | None = None,
        temperature: float = 0.1,
        device: Device = None,
        random_state: int = 0,
        class_weight: ClassWeight = None,
        scoring: Scoring | None = None,
    ) -> None:
        self.k = k
        self.temperature = temperature
        self.device = device
        self.random_state = random_state
        self.class_weight = class_weight
        self.scoring = scoring

    def fit(self, X: Matrix, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Keep the features and labels, and choose k."""
        wanted = candidates("k", DEFAULT_KS if self.k is None else self.k, counting_number)
        positive("temperature", self.temperature)
        seed, device = checked_seed(self.random_state), solver_device(self.device)
        self._gallery, self._labels, group_codes = self._training_data(X, y, groups)
        self._weights = self._class_weights(self.class_weight, self._labels)
        count = len(self._labels)
        ks = sorted({min(k, count) for k in wanted})
        if self.k is not None and wanted[-1] > count:
            self.notes_.append(f"k was reduced from {wanted[-1]} to {count}, the number of training images.")
        self.k_, self.cv_score_ = ks[0], np.nan
        self.held_out_: tuple[np.ndarray, np.ndarray] | None = None
        if self.k is None or np.ndim(self.k):
            if can_validate(self._labels, group_codes):
                self._tune(ks, group_codes, seed, device)
            elif len(ks) > 1:
                self.notes_.append(unvalidated("k", self.k_))
        return self

    def predict_proba(self, X: Matrix) -> np.ndarray:
        """Each row's share of the vote for each of `classes_`."""
        x = new_rows(self, X)
        chances = np.empty((x.shape[0], len(self.classes_)), np.float32)
        for span, ballots in self._ballot_blocks(x, self.k_):
            chances[span] = self._by_position(self._shares(ballots, self.k_).numpy())
        return chances

    def ranked_by_k(self, X: Matrix, ks: Sequence[int], depth: int = 5) -> dict[int, np.ndarray]:
        """`ranked` for each k, from one search. A k beyond the number of training images uses them all."""
        x = new_rows(self, X)
        shape = x.shape[0], counting_number("depth", depth)
        positions = {k: np.empty(shape, np.int64) for k in candidates("k", ks, counting_number)}
        for span, ballots in self._ballot_blocks(x, max(positions)):
            for k in positions:
                positions[k][span] = self._best_positions(self._scores(ballots, k), depth)
        return positions

    def _tune(self, ks: list[int], groups: np.ndarray, seed: int, device: torch.device) -> None:
        rows = stratified_sample(self._labels, None, VALIDATION_ROWS, seed)
        queries = self._gallery if len(rows) == len(groups) else self._gallery[rows]
        found = top_k(queries, self._gallery, ks[-1], query_groups=groups[rows], gallery_groups=groups, device=device)
        ballots = self._ballots(*found)
        truth = self._labels[rows]
        ratings = [self._rating(truth, self._shares(ballots, k).numpy(), self._weights, self.scoring) for k in ks]
        best = choose(ratings)
        self.k_, self.cv_score_ = ks[best], float(ratings[best].value)
        self.held_out_ = rows, self._by_position(self._shares(ballots, self.k_).numpy())

    def _score_blocks(self, x: Rows) -> Iterator[tuple[slice, Tensor]]:
        for span, ballots in self._ballot_blocks(x, self.k_):
            yield span, self._scores(ballots, self.k_)

    def _ballot_blocks(self, x: Rows, k: int) -> Iterator[tuple[slice, tuple[Tensor, Tensor]]]:
        k, device = min(k, len(self._labels)), solver_device(self.device)
        for span in spans(x.shape[0], min(_NEIGHBORS_PER_SEARCH // k, block_bytes(device) // x.shape[1])):
            similarities, indices = top_k(x[span], self._gallery, k, device=device)
            for part in spans(len(indices), _VOTES_AT_ONCE // len(self.classes_)):
                rows = slice(span.start + part.start, span.start + part.stop)
                yield rows, self._ballots(similarities[part], indices[part])

    def _ballots(self, similarities: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
        """Each neighbour's weight, relative to the nearest so that none overflows, and its class."""
        labels = self._labels[indices.numpy()]
        weights = (similarities.double() - similarities[:, :1]).div_(self.temperature).clamp_min_(-600).exp_()
        # A bonus as small as float32's rounding settles ties in favour of the nearest image.
        bonus = 1 + 1e-6 * 0.5 ** np.arange(labels.shape[1])
        return weights * torch.from_numpy(self._weights[labels] * bonus) * (indices >= 0), torch.from_numpy(labels)

    def _shares(self, ballots: tuple[Tensor, Tensor], k: int) -> Tensor:
        weights, labels = ballots
        votes = weights.new_zeros(len(labels), len(self.classes_)).scatter_add_(1, labels[:, :k], weights[:, :k])
        return votes.div_(votes.sum(1, keepdim=True))

    def _scores(self, ballots: tuple[Tensor, Tensor], k: int) -> Tensor:
        shares = self._shares(ballots, k)
        return shares.masked_fill_(shares == 0, -torch.inf)
