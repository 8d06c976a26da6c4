"""Pretraining objectives, one a file. Each owns its head and any memory bank."""

from replens.training.objectives.base import Minibatch, Objective, Sizes

__all__ = ["Minibatch", "Objective", "Sizes"]
