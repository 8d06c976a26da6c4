"""Features straight from the backbone and never stored: for predictions, and for training on fresh augmentations."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from itertools import chain, islice, pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from replens.core.dataset import Dataset
from replens.core.errors import UnreadableImageError
from replens.extraction.cache import FeatureCache
from replens.extraction.feeding import CELL, Feeder, Prepared
from replens.extraction.forward import Forward
from replens.extraction.inputs import Inputs
from replens.extraction.workers import chunk_edges, run_chunks
from replens.models import Model


class Embedded(NamedTuple):
    rows: np.ndarray
    features: np.ndarray
    """Float32, one row for each of `rows`. There may be none."""
    unreadable: dict[int, str]
    """The reason, by row."""


class _Chunk(NamedTuple):
    rows: np.ndarray
    outputs: list[Tensor]
    unreadable: dict[int, str]


class Stream:
    """One open network, which any number of epochs or datasets can run through."""

    def __init__(self, cache: FeatureCache, model: Model, layers: Sequence[str], images: int | None = None) -> None:
        self._model, self._device = model, cache.device
        taps = [model.resolve(layer) for layer in layers]
        self._forward = Forward(model, taps, cache, images)

    def batches(self, inputs: Inputs, size: int) -> Iterator[tuple[slice, list[Tensor]]]:
        """Each batch's positions in `inputs`, with one unflattened tensor on the device for each layer."""
        step = min(size, self._forward.chunk_size)
        spans = [slice(start, min(start + size, len(inputs))) for start in range(0, len(inputs), size)]
        starts = [range(span.start, span.stop, step) for span in spans]
        with closing(self._chunks(inputs, list(chain.from_iterable(starts)), self._device)) as chunks:
            for span, own in zip(spans, starts, strict=True):
                parts = list(islice(chunks, len(own)))
                for part in parts:
                    if part.unreadable:
                        raise UnreadableImageError("\n".join(part.unreadable.values()))
                yield span, [torch.cat(layer) for layer in zip(*(part.outputs for part in parts), strict=True)]

    def embed(self, dataset: Dataset) -> Generator[Embedded, None, None]:
        """The first layer's features of every image, a few rows at a time and in order."""
        starts = chunk_edges(len(dataset), self._forward.chunk_size, self._device)[:-1]
        with closing(self._chunks(Inputs(dataset, np.arange(len(dataset))), starts, "cpu")) as chunks:
            for rows, outputs, unreadable in chunks:
                features = outputs[0].flatten(1).numpy().copy() if outputs else np.zeros((0, 0), np.float32)
                yield Embedded(rows, features, unreadable)

    def _chunks(self, inputs: Inputs, starts: Sequence[int], to: torch.device | str) -> Generator[_Chunk, None, None]:
        cells = np.zeros(len(inputs), CELL)
        cells["row"], cells["view"], cells["key"] = inputs.rows, inputs.view_numbers, np.arange(len(inputs))

        def finish(_: np.ndarray, prepared: Prepared) -> _Chunk:
            if prepared.failed:
                raise prepared.failed[0]
            if not prepared.batches:
                return _Chunk(inputs.rows[:0], [], prepared.unreadable)
            batch = prepared.batches[0]
            rows = inputs.rows[batch.keys]
            outputs = self._forward(batch.pixels, batch.tiles, to)
            for output in outputs:
                self._forward.check_finite(output, inputs.dataset.ids[rows])
            return _Chunk(rows, outputs, prepared.unreadable)

        feeder = Feeder(inputs.dataset, inputs.views or [None], [self._model])
        chunks = (cells[start:stop] for start, stop in pairwise([*starts, len(inputs)]))
        return run_chunks(feeder, finish, chunks, len(inputs), self._device)


def embed(
    model: Model, dataset: Dataset, layer: str, device: torch.device, precision: str = "float32"
) -> Iterator[Embedded]:
    """The features of every image, a few rows at a time and in order, without reading or filling the cache."""
    return Stream(FeatureCache(device, precision), model, [layer], len(dataset)).embed(dataset)
