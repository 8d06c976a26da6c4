"""The first stage: from stored images to the pixels that each model takes. It may run in another process."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
from PIL import Image
from torch import Tensor

from replens.core.dataset import Dataset
from replens.core.errors import UnreadableImageError
from replens.extraction.inputs import Decoded
from replens.extraction.surveying import inspect
from replens.models import Model
from replens.views import View

CELL = np.dtype([("row", "i8"), ("view", "i4"), ("job", "i4"), ("tap", "i4"), ("key", "u8")])
"""One wanted feature vector. `view` and `job` number the feeder's views and models."""
SURVEY = -1
"""The job that asks for no features, only that the image be decoded and surveyed."""


@dataclass(eq=False)
class Batch:
    """One model's inputs. Models that take the same pixels share a batch."""

    keys: list[int]
    tiles: list[int]
    """How many rows of `pixels` belong to each input."""
    pixels: np.ndarray | Tensor


@dataclass
class Prepared:
    batches: dict[int, Batch] = field(default_factory=dict)
    """By job."""
    surveyed: dict[int, tuple[np.uint64, np.ndarray]] = field(default_factory=dict)
    """By row."""
    unreadable: dict[int, str] = field(default_factory=dict)
    """The reason, by row."""
    failed: dict[int, Exception] = field(default_factory=dict)
    """What a model's own preprocessing raised, by job."""


@dataclass(frozen=True, eq=False)
class Feeder:
    dataset: Dataset
    views: Sequence[View | None]
    models: Sequence[Model]

    def warm_up(self) -> None:
        """Load what is loaded on first use, so that each process need not. Errors are met again with real images."""
        if any(self.views):
            _ = self.dataset.digests
        for model in self.models:
            with suppress(Exception):
                model.prepare(Image.new("RGB", (64, 64)))

    def prepare(self, cells: np.ndarray) -> Prepared:
        """Neighbouring cells of one row share one decoding."""
        prepared = Prepared()
        inputs: dict[int, dict[int, list[np.ndarray]]] = defaultdict(dict)
        for own in np.split(cells, np.flatnonzero(np.diff(cells["row"])) + 1) if len(cells) else []:
            row = int(own["row"][0])
            try:
                decoded = Decoded(self.dataset, row)
            except UnreadableImageError as error:
                prepared.unreadable[row] = str(error)
                continue
            if SURVEY in own["job"]:
                prepared.surveyed[row] = inspect(decoded.image)
            for _, number, job, _, key in own[own["job"] != SURVEY].tolist():
                view = self.views[number]
                if view is not None:
                    decoded.rendered(view)  # a view's own error is no fault of the model
                try:
                    inputs[job][key] = decoded.prepared(self.models[job], view)
                except Exception as error:
                    prepared.failed[job] = error
        shared: dict[tuple[object, ...], Batch] = {}
        for job, arrays in inputs.items():
            content = (self.models[job].input_key, *arrays)
            try:
                shared[content] = prepared.batches[job] = shared.get(content) or _stacked(arrays)
            except ValueError as error:  # a user's function gave several shapes
                prepared.failed[job] = error
        return prepared


def _stacked(inputs: dict[int, list[np.ndarray]]) -> Batch:
    pixels = np.stack(list(chain.from_iterable(inputs.values())))
    return Batch(list(inputs), [len(tiles) for tiles in inputs.values()], pixels)
