import torch
from torch import nn
from torch.nn.functional import cross_entropy

from replens.core import registry
from replens.training.objectives.base import Minibatch, Objective, Sizes


@registry.objectives.register("supervised")
class Supervised(Objective):
    """Cross-entropy on the labels, through one linear layer."""

    needs_labels = True

    def __init__(self, task: Sizes) -> None:
        super().__init__()
        self.head = nn.Linear(task.width, task.classes)

    def forward(self, features: torch.Tensor, batch: Minibatch) -> torch.Tensor:
        return cross_entropy(self.head(features), batch.labels)
