"""Pretraining one architecture under different objectives, with everything else equal."""

from replens.training.api import folder_for, is_finished, pretrain, seen_images

__all__ = ["folder_for", "is_finished", "pretrain", "seen_images"]
