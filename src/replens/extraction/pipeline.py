"""Filling the cache: decode each image once, pass it through every model of a group, and store the features."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from replens.core.dataset import Dataset
from replens.core.errors import InputError, UnreadableImageError, listing
from replens.core.hashing import digest
from replens.core.progress import progress
from replens.extraction.cache import FeatureCache, pixel_keys, pixel_store, suspect_store
from replens.extraction.inputs import Decoded, Need
from replens.extraction.pending import CELL, Job, Pending, pending
from replens.extraction.workers import in_parallel, worker_count
from replens.store.shards import ShardStore

_FLUSH_SECONDS = 10
_FLUSH_BYTES = 128 << 20
_TIMED_IMAGES = 8
"""Fewer images than this say nothing about a model's speed."""

Piece = tuple[ShardStore, np.ndarray, np.ndarray]


@dataclass
class Outcome:
    """What could not be computed."""

    unreadable: dict[int, str] = field(default_factory=dict)
    """The reason, by row."""
    failed: dict[str, Exception] = field(default_factory=dict)
    """The error, by the model's fingerprint."""


def fill(
    cache: FeatureCache,
    dataset: Dataset,
    needs: Sequence[Need],
    *,
    survey: np.ndarray | None = None,
    skip_unreadable: bool = False,
    share: tuple[int, int] = (0, 1),
) -> Outcome:
    """Compute whatever `needs` lack, and the pixel keys of the rows in `survey`.

    Unreadable images raise one error that names them all, unless they are to be skipped. A model that fails does
    not stop the others. `share=(i, n)` does only the i-th of n parts of the images.
    """
    outcome = Outcome()
    work = pending(cache, dataset, needs)
    unseen = np.zeros(0, np.int64) if survey is None else survey[pixel_keys(dataset)[survey] == 0]
    for row in unseen[~suspect_store().find(dataset.digests[unseen]).missing]:
        try:
            dataset.images.open(row)
        except UnreadableImageError as error:
            outcome.unreadable[row] = str(error)
    wanted = dataset.digests % np.uint64(share[1]) == share[0]
    for group in work.groups():
        wanted[list(outcome.unreadable)] = False
        _Pass(cache, work, group, outcome, skip_unreadable).run(wanted, unseen)
        unseen = unseen[:0]
    if outcome.unreadable:
        suspect_store().add(dataset.digests[list(outcome.unreadable)], np.ones(len(outcome.unreadable), np.uint64))
        if not skip_unreadable:
            reasons = "\n".join(f"  {reason}" for _, reason in sorted(outcome.unreadable.items()))
            raise InputError(
                f"{len(outcome.unreadable):,} of the images in {dataset.name} cannot be read:\n{reasons}\n"
                "Replace or remove them, or leave them out with --skip-unreadable. Finished work is kept."
            )
    return outcome


class _Pass:
    """One group of models over the images that any of them lacks."""

    def __init__(self, cache: FeatureCache, work: Pending, jobs: list[Job], outcome: Outcome, skip: bool) -> None:
        self.cache, self.dataset, self.views, self.jobs = cache, work.dataset, work.views, jobs
        self.outcome, self.skip_unreadable = outcome, skip
        self.workers = worker_count(cache.device)
        # An accelerator takes one batch at a time, while the other workers decode.
        self.turn: AbstractContextManager[object] = nullcontext() if cache.device.type == "cpu" else threading.Lock()
        self.timings: dict[int, list[tuple[int, float]]] = defaultdict(list)
        self.stopped = False

    def run(self, wanted: np.ndarray, unseen: np.ndarray) -> None:
        surveyed = np.zeros(len(unseen), CELL)
        surveyed["row"], surveyed["job"] = unseen, -1
        for number, job in enumerate(self.jobs):
            job.cells["job"] = number
        cells = np.concatenate([surveyed, *(job.cells for job in self.jobs)])
        cells = cells[wanted[cells["row"]]]
        if not len(cells):
            return
        cells = cells[np.lexsort((cells["view"], cells["row"]))]
        self.networks = {}
        for number in np.unique(cells["job"][cells["job"] >= 0]):
            job = self.jobs[number]
            try:
                if self._goes_on(job):
                    self.networks[number] = job.model.open(job.taps, self.cache.device, self.cache.precision)
            except Exception as error:
                self.outcome.failed[job.model.card.fingerprint] = error
        self._compute(cells)
        side_by_side = self.workers if self.cache.device.type == "cpu" else 1
        for number, timings in self.timings.items():
            images, seconds = np.sum(timings, axis=0)
            if images >= _TIMED_IMAGES and self.jobs[number].model.resolve("") in self.jobs[number].taps:
                self.cache.remember_speed(self.jobs[number].model, images / seconds * min(side_by_side, len(timings)))

    def _compute(self, cells: np.ndarray) -> None:
        names = listing(dict.fromkeys(self.jobs[number].model.name for number in self.networks), most=3)
        title = f"{self.dataset.name} through {names}" if names else f"Checking {self.dataset.name}"
        starts = np.flatnonzero(np.r_[True, (np.diff(cells["row"]) != 0) | (np.diff(cells["view"]) != 0)])
        buffer = _Buffer()
        try:
            with progress(title, len(starts)) as advance:
                for count, pieces in in_parallel(self._chunk, self._chunks(cells, starts), self.workers):
                    buffer.add(pieces)
                    advance(count)
        finally:
            self.stopped = True
            buffer.flush()
        for folder in buffer.written:
            ShardStore(folder).compact()

    def _chunks(self, cells: np.ndarray, starts: np.ndarray) -> Iterator[np.ndarray]:
        """Runs of about one batch of inputs, smaller towards the end so that the workers finish together."""
        batch = max((network.batch_size for network in self.networks.values()), default=64)
        edges, at = np.r_[starts, len(cells)], 0
        while at < len(starts):
            size = int(np.clip((len(starts) - at) // (2 * self.workers), max(1, batch // 4), batch))
            yield cells[edges[at] : edges[min(at + size, len(starts))]]
            at += size

    def _goes_on(self, job: Job) -> bool:
        """Once the run is sure to end in an error about unreadable images, the rest are only decoded, to name them."""
        doomed = self.outcome.unreadable and not self.skip_unreadable
        return not (self.stopped or doomed or job.model.card.fingerprint in self.outcome.failed)

    def _chunk(self, cells: np.ndarray) -> tuple[int, list[Piece]]:
        prepared: dict[int, dict[int, np.ndarray]] = defaultdict(dict)
        pixels = {}
        for own in np.split(cells, np.flatnonzero(np.diff(cells["row"])) + 1):
            row = int(own["row"][0])
            try:
                decoded = Decoded(self.dataset, row)
            except UnreadableImageError as error:
                self.outcome.unreadable[row] = str(error)
                continue
            for _, view, number, _, key in own.tolist():
                if number < 0:
                    pixels[row] = digest(decoded.image.tobytes() + repr(decoded.image.size).encode())
                elif self._goes_on(job := self.jobs[number]):
                    decoded.seen_as(self.views[view])  # a view's own error is no fault of the model
                    try:
                        prepared[number][key] = decoded.prepared(job.model, self.views[view])
                    except Exception as error:
                        self.outcome.failed[job.model.card.fingerprint] = error
        pieces = []
        if pixels:
            pieces.append((pixel_store(), self.dataset.digests[list(pixels)], np.fromiter(pixels.values(), np.uint64)))
        for number, arrays in prepared.items():
            try:
                if self._goes_on(self.jobs[number]):
                    pieces += self._forward(number, arrays, cells[cells["job"] == number])
            except Exception as error:
                self.outcome.failed[self.jobs[number].model.card.fingerprint] = error
        return len(set(zip(cells["row"].tolist(), cells["view"].tolist(), strict=True))), pieces

    def _forward(self, number: int, arrays: dict[int, np.ndarray], cells: np.ndarray) -> list[Piece]:
        job, batch = self.jobs[number], np.stack(list(arrays.values()))
        with self.turn:
            start = time.perf_counter()
            outputs = [output.flatten(1).cpu().numpy() for output in self.networks[number](batch)]
            self.timings[number].append((len(batch), time.perf_counter() - start))
        position = {key: at for at, key in enumerate(arrays)}
        at = np.array([position.get(key, -1) for key in cells["key"].tolist()])
        pieces = []
        for tap, output in enumerate(outputs):
            for altered in (False, True):
                mine = (at >= 0) & (cells["tap"] == tap) & ((cells["view"] > 0) == altered)
                if not mine.any():
                    continue
                values = output[at[mine]]
                if len(broken := cells["row"][mine][~np.isfinite(values).all(axis=1)]):
                    raise InputError(
                        f"{job.model.name} gives NaN or infinity for {self.dataset.ids[broken[0]]}. Check its weights"
                        + ("." if self.cache.precision == "float32" else ", or use --precision float32.")
                    )
                pieces.append((self.cache.store(job.model, job.taps[tap], altered), cells["key"][mine], values))
        return pieces


class _Buffer:
    """Rows on their way to the cache. A kill loses at most the last few seconds of them."""

    def __init__(self) -> None:
        self.written: set[Path] = set()
        self._pieces: dict[Path, list[tuple[np.ndarray, np.ndarray]]] = defaultdict(list)
        self._bytes, self._since = 0, time.monotonic()

    def add(self, pieces: list[Piece]) -> None:
        for store, keys, rows in pieces:
            self._pieces[store.folder].append((keys, rows))
            self._bytes += rows.nbytes
        if self._bytes > _FLUSH_BYTES or time.monotonic() - self._since > _FLUSH_SECONDS:
            self.flush()

    def flush(self) -> None:
        while self._pieces:
            folder, pieces = self._pieces.popitem()
            ShardStore(folder).add(*(np.concatenate(arrays) for arrays in zip(*pieces, strict=True)))
            self.written.add(folder)
        self._bytes, self._since = 0, time.monotonic()
