"""The feature cache: what is stored under which key."""

import json
import platform
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from replens.core.dataset import Dataset
from replens.core.errors import InputError, ReplensError
from replens.core.features import Features
from replens.core.files import atomic, cache_dir
from replens.core.hashing import fingerprint
from replens.extraction.inputs import Need
from replens.models import Model
from replens.store.shards import ShardStore

PIPELINE_VERSION = 1
"""Raised whenever the same file would be decoded or prepared into other pixels."""


@dataclass(frozen=True)
class FeatureCache:
    """The features computed at one precision, and the device that computes the missing ones."""

    device: torch.device
    precision: str = "float32"

    def identity(self, model: Model, layer: str) -> str:
        """A key for everything but the image that these features depend on."""
        tap = layer if model.stored is not None else model.resolve(layer)
        return fingerprint(PIPELINE_VERSION, model.card.fingerprint, tap, self.precision)

    def key(self, need: Need) -> str:
        """A key for these very features, row for row."""
        inputs = need.inputs
        images = inputs.keys if need.model.stored is None else inputs.dataset.ids[inputs.rows]
        return fingerprint(self.identity(need.model, need.layer), images)

    def store(self, model: Model, layer: str, altered: bool) -> ShardStore:
        return ShardStore(cache_dir("features", self.identity(model, layer), "altered" if altered else "clean"))

    def missing(self, need: Need) -> np.ndarray:
        """The positions of the inputs that have no features yet."""
        if need.model.stored is not None:
            return np.zeros(0, np.int64)
        store = self.store(need.model, need.layer, bool(need.inputs.views))
        return np.flatnonzero(store.find(need.inputs.keys).missing)

    def read(self, need: Need) -> Features:
        model, inputs = need.model, need.inputs
        ids = inputs.dataset.ids[inputs.rows]
        if model.stored is not None:
            if need.layer or inputs.views:
                raise InputError(f"{model.name} is stored features, so it has no layers and cannot see altered images.")
            try:
                return model.stored.select(ids)
            except InputError as error:
                raise InputError(f"{model.name} does not match the dataset {inputs.dataset.name}. {error}") from None
        found = self.store(model, need.layer, bool(inputs.views)).find(inputs.keys)
        if found.missing.any():
            raise ReplensError(f"Features of {model.name} left the cache during the run. Run it again.")
        return Features(found.blocks, found.block, found.row, ids)

    def speed(self, model: Model) -> float | None:
        """Images a second through the model on this machine, as measured when it last ran."""
        with suppress(OSError, ValueError):
            return float(json.loads(self._speed_file(model).read_bytes()))
        return None

    def remember_speed(self, model: Model, images_per_second: float) -> None:
        with atomic(self._speed_file(model)) as scratch:
            scratch.write_text(json.dumps(images_per_second))

    def _speed_file(self, model: Model) -> Path:
        return cache_dir(
            "speeds", fingerprint(model.card.fingerprint, platform.node(), self.device.type, self.precision)
        )


def pixel_store() -> ShardStore:
    """The key of each image's decoded pixels, by the key of its bytes."""
    return ShardStore(cache_dir("pixels", fingerprint(PIPELINE_VERSION)))


def suspect_store() -> ShardStore:
    """Images that once failed to decode. They are tried first, before any model is loaded for them."""
    return ShardStore(cache_dir("pixels", fingerprint("unreadable")))


def pixel_keys(dataset: Dataset) -> np.ndarray:
    """Equal for images with the same pixels; 0 for an image that has not been decoded."""
    return pixel_store().find(dataset.digests).values()
