"""What the training loop asks of an objective."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import nn


class Sizes(NamedTuple):
    """The backbone's number of features, and the numbers of training images and of classes."""

    width: int
    images: int
    classes: int


class Minibatch(NamedTuple):
    """Each image's number among the training images, and its class (-1 if it has none)."""

    rows: torch.Tensor
    labels: torch.Tensor


class Objective(nn.Module):
    """A loss on pooled features, built as `Objective(task, **objective_options)`.

    Its parameters are trained with the backbone's. They and its buffers are saved for resuming, and are no part of a
    snapshot. It may use torch's global random generator, which is seeded anew each epoch.
    """

    views = 1
    """How many augmented copies of each image a step needs."""
    needs_labels = False

    def forward(self, features: torch.Tensor, batch: Minibatch) -> torch.Tensor:
        """The mean loss. `features` is (views * images) x width, with all first views before all second ones."""
        raise NotImplementedError

    def prepare(self, untrained: Iterable[tuple[torch.Tensor, Minibatch]]) -> None:
        """Called once before training, with the untrained features of every image, which cost nothing unless read."""

    def after_step(self) -> None:
        """Called after each update of the weights, without gradients."""
