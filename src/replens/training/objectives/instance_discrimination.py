from collections.abc import Iterable

import torch
from pydantic import PositiveInt, validate_call
from torch import nn
from torch.nn.functional import normalize

from replens.core import registry
from replens.training import ranks
from replens.training.objectives.base import Minibatch, Objective, Sizes
from replens.training.settings import Share, Temperature

_PRODUCT_ADVANTAGE = 32
"""About how many bank rows a matrix product scores in the time that gathering one takes."""


@registry.objectives.register("instance-discrimination")
class InstanceDiscrimination(Objective):
    """Match an image to its own row of a memory bank (Wu et al. 2018), with the InfoNCE loss.

    The loss is the cross-entropy of the image's own row among `negatives` other rows, drawn for each image with
    replacement. A bank with no more than that many other rows supplies each of them once.
    """

    bank: torch.Tensor

    @validate_call
    def __init__(
        self,
        task: Sizes,
        dimensions: PositiveInt = 128,
        temperature: Temperature = 0.07,
        negatives: PositiveInt = 4096,
        momentum: Share = 0.5,
    ) -> None:
        super().__init__()
        self.temperature, self.negatives, self.momentum = temperature, negatives, momentum
        self.head = nn.Linear(task.width, dimensions)
        self.register_buffer("bank", normalize(torch.randn(task.images, dimensions)))

    def prepare(self, untrained: Iterable[tuple[torch.Tensor, Minibatch]]) -> None:
        """Fill the bank from the untrained network. Against random rows the first epochs would learn only noise."""
        for features, batch in untrained:
            self.bank[ranks.gather(batch.rows)] = ranks.gather(normalize(self.head(features)))

    def forward(self, features: torch.Tensor, batch: Minibatch) -> torch.Tensor:
        embeddings = normalize(self.head(features))
        self._latest = batch.rows, embeddings.detach()
        queries, candidates = embeddings / self.temperature, self.candidates(batch.rows)
        if len(self.bank) <= _PRODUCT_ADVANTAGE * self.negatives:
            scores = (queries @ self.bank.T).gather(1, candidates)
        else:
            scores = (self.bank[candidates] @ queries[:, :, None]).squeeze(2)
        return -scores.log_softmax(1)[:, 0].mean()

    def candidates(self, rows: torch.Tensor) -> torch.Tensor:
        """For each image, its own bank row and then its negatives."""
        count = len(self.bank)
        if count - 1 <= self.negatives:
            shifts = torch.arange(count, device=rows.device)
        else:
            shifts = torch.randint(1, count, (len(rows), 1 + self.negatives), device=rows.device)
            shifts[:, 0] = 0
        return (rows[:, None] + shifts) % count

    def after_step(self) -> None:
        rows, embeddings = map(ranks.gather, self._latest)
        self.bank[rows] = normalize(embeddings.lerp(self.bank[rows], self.momentum))
