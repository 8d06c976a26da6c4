"""The second stage: prepared pixels to the device, through a network, and back."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import torch
from torch import Tensor

from replens.core.errors import InputError
from replens.extraction.cache import FeatureCache
from replens.models import Model

_CHUNK_PIXELS = 128 * 224 * 224
"""In one chunk for an accelerator: enough to keep it busy, and little enough that every worker can hold one."""
_COMPILED_OPERATIONS = 4e16
"""Several minutes of a fast GPU, beside the minute or so that compiling takes."""
_TIMED_IMAGES = 8
"""Fewer images than this say nothing about a model's speed."""


def upload(pixels: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """The pixels copied to a CUDA device through pinned memory, on a stream of their own while others compute."""
    stream = _copy_stream(device)
    with torch.cuda.device(device), torch.cuda.stream(stream):
        pinned = torch.as_tensor(pixels).pin_memory()
        try:
            tensor = pinned.to(device, non_blocking=True)
        except torch.OutOfMemoryError:  # the network copies them itself, once earlier batches have left
            return pinned
    stream.synchronize()
    tensor.record_stream(torch.cuda.default_stream(device))
    return tensor


@cache
def _copy_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


@cache
def _driver() -> ThreadPoolExecutor:
    """One thread drives an accelerator, since each further one would build its own kernel plans and workspaces."""
    return ThreadPoolExecutor(1, "replens-device")


class Forward:
    """An open network that worker threads share. `images` is about how many will pass through it."""

    def __init__(self, model: Model, taps: Sequence[str], cache: FeatureCache, images: int | None = None) -> None:
        device, precision = cache.device, cache.precision
        self._name, self._device, self._precision = model.name, device, precision
        long_run = device.type == "cuda" and (images or 0) * model.card.operations > _COMPILED_OPERATIONS
        self._network = model.open(taps, device, precision, compile=long_run, images=images)
        self.chunk_size = min(self._network.batch_size, max(1, _CHUNK_PIXELS // model.card.image_size**2))
        self._timings: list[tuple[int, float]] = []

    def __call__(self, pixels: np.ndarray | Tensor, tiles: list[int], to: torch.device | str = "cpu") -> list[Tensor]:
        """Each tap's features, one row for each input: the mean over its tiles. They are ready on return."""
        if self._device.type == "cuda":
            outputs, started, finished = _driver().submit(self._enqueue, pixels, tiles, to).result()
            finished.synchronize()
            seconds = started.elapsed_time(finished) / 1000
        elif self._device.type == "cpu":
            outputs, seconds = self._timed(pixels, tiles, to)
        else:
            outputs, seconds = _driver().submit(self._timed, pixels, tiles, to).result()
        self._timings.append((len(pixels), seconds))
        return outputs

    def speed(self, workers: int) -> float | None:
        """Images a second so far, without decoding."""
        if sum(images for images, _ in self._timings) < _TIMED_IMAGES:
            return None
        images, seconds = np.sum(self._timings, axis=0)
        side_by_side = min(workers, len(self._timings)) if self._device.type == "cpu" else 1
        return float(images / seconds * side_by_side)

    def check_finite(self, features: Tensor, ids: np.ndarray) -> None:
        """Refuse features that hold NaN or infinity. `ids` names their rows."""
        broken = ~features.isfinite().flatten(1).all(1).cpu().numpy()
        if broken.any():
            advice = ', or use --precision float32 (precision="float32")' if self._precision == "float16" else ""
            raise InputError(f"{self._name} gives NaN or infinity for {ids[broken][0]}. Check its weights{advice}.")

    def _features(self, pixels: np.ndarray | Tensor, tiles: list[int]) -> list[Tensor]:
        outputs = self._network(pixels)
        if len(tiles) == len(pixels):
            return outputs
        return [_tile_means(output, tiles) for output in outputs]

    def _timed(
        self, pixels: np.ndarray | Tensor, tiles: list[int], to: torch.device | str
    ) -> tuple[list[Tensor], float]:
        start = time.perf_counter()
        outputs = [output.to(to) for output in self._features(pixels, tiles)]
        return outputs, time.perf_counter() - start

    def _enqueue(
        self, pixels: np.ndarray | Tensor, tiles: list[int], to: torch.device | str
    ) -> tuple[list[Tensor], torch.cuda.Event, torch.cuda.Event]:
        """Queue the pass and the copy back without waiting, so that the next batch is queued while this one runs."""
        with torch.cuda.device(self._device):
            started, finished = (torch.cuda.Event(enable_timing=True, blocking=True) for _ in range(2))
            started.record()
            outputs = [output.to(to, non_blocking=True) for output in self._features(pixels, tiles)]
            finished.record()
        return outputs, started, finished


def _tile_means(features: Tensor, tiles: list[int]) -> Tensor:
    return torch.stack([own.mean(0) for own in features.split(tiles)])
