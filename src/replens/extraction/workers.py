"""The worker threads. Each has a chunk of images prepared, by itself or by its own process, and runs the models."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from queue import SimpleQueue
from typing import TypeVar

import numpy as np
import torch

from replens.core.ranks import launch
from replens.extraction.feeding import Feeder, Prepared
from replens.extraction.forward import upload
from replens.extraction.processes import FeedingProcess, forked

T = TypeVar("T")
_FORKED_INPUTS = 1000
"""Fewer inputs than this do not repay starting processes."""
_FEW_WORKERS = 4
_WAITING_CHUNKS = 4
"""So many may wait on a GPU before any decoding pauses."""
_LARGE_SIDE = 128
_LARGE_BLOCK = 31 << 20
"""Once a block has been freed, glibc reuses smaller ones without faulting them in again. It learns up to 32 MiB."""


def worker_count(device: torch.device) -> int:
    """On a CPU, whole batches side by side beat one batch split over the cores; past 8 they contend for Python."""
    if device.type == "cpu":
        return min(8, torch.get_num_threads())
    from joblib import cpu_count  # it knows a container's limit

    return max(2, min(32, cpu_count() // launch().local_size))


def chunk_edges(inputs: int, largest: int, device: torch.device) -> list[int]:
    """Where chunks begin and end. On a CPU they shrink towards the end, so that the workers finish together."""
    smallest = max(1, largest // 4) if device.type == "cpu" else largest
    edges, workers = [0], worker_count(device)
    while left := inputs - edges[-1]:
        edges.append(edges[-1] + min(left, largest, max(smallest, left // (2 * workers))))
    return edges


def _processes_pay(feeder: Feeder, inputs: int, workers: int) -> bool:
    """Pillow lets go of the interpreter lock, so a few threads are faster on large pictures that no view alters."""
    if workers == 1 or inputs < _FORKED_INPUTS:
        return False
    large = any(model.card.image_size >= _LARGE_SIDE for model in feeder.models)
    return workers > _FEW_WORKERS or any(feeder.views) or not large


def run_chunks(
    feeder: Feeder,
    finish: Callable[[np.ndarray, Prepared], T],
    chunks: Iterable[np.ndarray],
    inputs: int,
    device: torch.device,
) -> Generator[T, None, None]:
    """`finish(cells, prepared)` for each chunk of cells, in order and a bounded number ahead of the consumer.

    `inputs` is how many the chunks hold in all. What `finish` returns must not refer to the prepared arrays.
    """
    workers, threads = min(worker_count(device), max(1, inputs)), torch.get_num_threads()
    idle: SimpleQueue[Feeder | FeedingProcess] = SimpleQueue()

    def work(cells: np.ndarray) -> T:
        with ExitStack() as turn:
            source = idle.get()
            turn.callback(idle.put, source)
            prepared = source.prepare(cells)
            if device.type == "cuda":
                for batch in set(prepared.batches.values()):
                    batch.pixels = upload(batch.pixels, device)
                turn.close()  # the source decodes its next chunk while this one waits for the device
            return finish(cells, prepared)

    np.empty(_LARGE_BLOCK, np.uint8)
    with ExitStack() as cleanup:
        if _processes_pay(feeder, inputs, workers):
            for process in cleanup.enter_context(forked(feeder, workers)):
                idle.put(process)
        while idle.qsize() < workers:
            idle.put(feeder)
        spare = _WAITING_CHUNKS if device.type == "cuda" else 0
        pool = ThreadPoolExecutor(workers + spare, "replens", torch.set_num_threads, (max(1, threads // workers),))
        cleanup.callback(torch.set_num_threads, threads)
        cleanup.callback(pool.shutdown, wait=False, cancel_futures=True)
        running: deque[Future[T]] = deque()
        for cells in chunks:
            running.append(pool.submit(work, cells))
            if len(running) > 2 * workers + spare:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
