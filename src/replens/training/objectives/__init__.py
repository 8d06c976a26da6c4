"""Pretraining objectives, one a file. Each owns its head and any memory bank."""

from replens.training.objectives.base import Batch, Objective, Sizes

__all__ = ["Batch", "Objective", "Sizes"]
