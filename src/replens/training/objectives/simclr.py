import torch
from pydantic import PositiveInt, validate_call
from torch import nn
from torch.nn.functional import cross_entropy, normalize

from replens.core import registry
from replens.training import ranks
from replens.training.objectives.base import Minibatch, Objective, Sizes
from replens.training.settings import Temperature


@registry.objectives.register("simclr")
class SimCLR(Objective):
    """Match two views of an image against the rest of the batch (Chen et al. 2020).

    The loss is NT-Xent on the output of a two-layer head. Negatives come from every rank.
    """

    views = 2

    @validate_call
    def __init__(self, task: Sizes, dimensions: PositiveInt = 128, temperature: Temperature = 0.1) -> None:
        super().__init__()
        self.temperature = temperature
        self.head = nn.Sequential(
            nn.Linear(task.width, task.width, bias=False),
            nn.BatchNorm1d(task.width),
            nn.ReLU(),
            nn.Linear(task.width, dimensions),
        )

    def forward(self, features: torch.Tensor, batch: Minibatch) -> torch.Tensor:
        mine = normalize(self.head(features))
        everyone = ranks.gather(mine)
        own = torch.arange(len(everyone), device=mine.device)[ranks.share(len(everyone))]
        scores = (mine @ everyone.T / self.temperature).scatter(1, own[:, None], -torch.inf)
        return cross_entropy(scores, own.roll(len(batch.rows)))
