"""The feature cache: what is stored under which key."""

import platform
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from PIL import Image

from replens import store
from replens.compute.device import pick_device
from replens.core.dataset import Dataset
from replens.core.errors import InputError, ReplensError
from replens.core.features import Features
from replens.core.hashing import fingerprint
from replens.extraction.inputs import Inputs, Need, resampling
from replens.extraction.stored import matched
from replens.models import Model
from replens.store.shards import ShardStore
from replens.views import get_view


@dataclass(frozen=True)
class FeatureCache:
    """The features computed on one kind of device at one precision."""

    device: torch.device
    precision: str = "float32"

    @classmethod
    def on(cls, device: str | torch.device | None, precision: str) -> Self:
        """From a user's settings. The precision `auto` is TF32 on CUDA, where it is fast and hardly moves a score."""
        device = pick_device(device)
        if precision == "auto":
            precision = "tf32" if device.type == "cuda" else "float32"
        return cls(device, precision)

    def identity(self, model: Model, layer: str) -> str:
        """A key for everything but the input that these features depend on, the decoders and the code included."""
        if model.stored is not None:
            return fingerprint(model.card.fingerprint, layer)
        arithmetic = self.device.type, self.precision
        return fingerprint(model.card.fingerprint, model.resolve(layer), arithmetic, store.version_of("features"))

    def key(self, need: Need) -> str:
        """A key for these very features, row for row."""
        inputs = need.inputs
        ids = None if need.model.stored is None else inputs.dataset.ids[inputs.rows]
        return fingerprint(self.identity(need.model, need.layer), inputs.keys, ids)

    def shards(self, model: Model, layer: str, altered: bool) -> ShardStore:
        return store.rows("features", [self.identity(model, layer), altered])

    def canvas_inputs(self, model: Model, dataset: Dataset, rows: np.ndarray, size: int) -> Inputs:
        """The canvas that views alter, unaltered. For many models it is the very input that they have already seen."""
        if dataset.framing == "crop":
            same = model.standard_view == size
        else:
            same = model.card.image_size == size and resampling(model) == Image.Resampling.BILINEAR
        return Inputs(dataset, rows, () if same else (get_view("canvas", size),))

    def missing(self, need: Need) -> np.ndarray:
        """The positions of the inputs that have no features yet."""
        if need.model.stored is not None:
            return np.zeros(0, np.int64)
        shards = self.shards(need.model, need.layer, bool(need.inputs.views))
        return np.flatnonzero(shards.find(need.inputs.keys).missing)

    def read(self, need: Need) -> Features:
        model, inputs = need.model, need.inputs
        if model.stored is not None:
            if need.layer or inputs.views:
                raise InputError(f"{model.name} is stored features, so it has no layers and cannot see altered images.")
            try:
                return matched(model.stored, inputs.dataset, inputs.rows)
            except InputError as error:
                raise InputError(f"{model.name} does not match the dataset {inputs.dataset.name}. {error}") from None
        found = self.shards(model, need.layer, bool(inputs.views)).find(inputs.keys)
        if found.missing.any():
            raise ReplensError(f"Features of {model.name} left the cache during the run. Run it again.")
        return Features(found.blocks, found.block, found.row, inputs.dataset.ids[inputs.rows])

    def speed(self, model: Model) -> float | None:
        """Images a second through the model on this machine, as measured when it last ran."""
        arrays = store.recall("speeds", self._speed_key(model))
        return None if arrays is None else float(arrays["speed"])

    def remember_speed(self, model: Model, images_per_second: float) -> None:
        store.keep("speeds", self._speed_key(model), {"speed": images_per_second})

    def _speed_key(self, model: Model) -> list[str]:
        return [model.card.fingerprint, platform.node(), self.device.type, self.precision]
