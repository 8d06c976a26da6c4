"""Filling the cache: decode each image once, pass it through every model of a group, and store the features."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import pairwise, product
from pathlib import Path

import numpy as np
import torch

from replens import store
from replens.core.dataset import Dataset
from replens.core.errors import InputError, UnreadableImageError, listing
from replens.core.progress import progress
from replens.extraction import surveying
from replens.extraction.cache import FeatureCache
from replens.extraction.feeding import CELL, SURVEY, Batch, Feeder, Prepared
from replens.extraction.forward import Forward
from replens.extraction.inputs import Need
from replens.extraction.pending import Job, Pending, pending
from replens.extraction.ranks import Ranks
from replens.extraction.workers import chunk_edges, run_chunks, worker_count
from replens.store.shards import ShardStore

_FLUSH_SECONDS = 10
_FLUSH_BYTES = 64 << 20
_SURVEY_CHUNK = 64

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
    ranks: Ranks | None = None,
) -> Outcome:
    """Compute whatever `needs` lack in this dataset, and survey the rows in `survey`.

    Unreadable images raise one error that names them all, unless they are to be skipped. A model that fails does
    not stop the others. `ranks` share the images; each must make this call, and each gets the same outcome.
    """
    if ranks is not None and ranks.size > 1:
        # What goes wrong in one share is met again below by every rank, so that they all agree on it.
        with suppress(Exception):
            _fill(cache, dataset, needs, survey, True, dataset.digests % np.uint64(ranks.size) == ranks.rank)
        ranks.barrier()
    outcome = _fill(cache, dataset, needs, survey, skip_unreadable, np.ones(len(dataset), bool))
    if outcome.unreadable and not skip_unreadable:
        reasons = "\n".join(f"  {reason}" for _, reason in sorted(outcome.unreadable.items()))
        raise InputError(
            f"{len(outcome.unreadable):,} of the images in {dataset.name} cannot be read:\n{reasons}\n"
            "Replace or remove them, or leave them out with --skip-unreadable (skip_unreadable=True). "
            "Finished work is kept."
        )
    return outcome


def _fill(
    cache: FeatureCache,
    dataset: Dataset,
    needs: Sequence[Need],
    survey: np.ndarray | None,
    skip: bool,
    mine: np.ndarray,
) -> Outcome:
    work, outcome = pending(cache, dataset, needs), Outcome()
    unseen = np.zeros(0, np.int64) if survey is None else survey[surveying.survey(dataset).pixels[survey] == 0]
    # Images that once failed to decode are tried first, before any model is loaded for them.
    suspects = store.rows("pixels", "unreadable")
    rows = np.unique(np.concatenate([unseen, *(job.cells["row"] for job in work.jobs)]))
    for row in rows[~suspects.find(dataset.digests[rows]).missing].tolist():
        try:
            dataset.images.open(row)
        except UnreadableImageError as error:
            outcome.unreadable[row] = str(error)
    crowded_out = []
    for group in work.groups(cache.device):
        _Pass(cache, work, group, outcome, skip).run(mine, unseen)
        unseen = unseen[:0]
        if len(group) > 1:
            crowded_out += [job for job in group if _forget_lack_of_memory(job, outcome)]
    for job in crowded_out:
        _Pass(cache, work, [job], outcome, skip).run(mine, unseen)
    if outcome.unreadable:
        _add_copies(dataset, outcome.unreadable)
        suspects.add(dataset.digests[list(outcome.unreadable)], np.ones(len(outcome.unreadable), np.uint64))
    return outcome


def _forget_lack_of_memory(job: Job, outcome: Outcome) -> bool:
    """Whether the job ran out of memory. Its error is dropped, since that holds on to the networks."""
    if not isinstance(outcome.failed.get(job.model.card.fingerprint), MemoryError | torch.OutOfMemoryError):
        return False
    del outcome.failed[job.model.card.fingerprint]
    return True


def _add_copies(dataset: Dataset, unreadable: dict[int, str]) -> None:
    """Of files with the same bytes, such as empty ones, only one was tried."""
    for row in np.flatnonzero(np.isin(dataset.digests, dataset.digests[list(unreadable)])).tolist():
        if row not in unreadable:
            try:
                dataset.images.open(row)
            except UnreadableImageError as error:
                unreadable[row] = str(error)


class _Pass:
    """One group of models over the images that any of them lacks."""

    def __init__(self, cache: FeatureCache, work: Pending, jobs: list[Job], outcome: Outcome, skip: bool) -> None:
        self.cache, self.dataset, self.views, self.jobs = cache, work.dataset, work.views, jobs
        self.outcome, self.skip_unreadable = outcome, skip
        self.forwards: dict[int, Forward] = {}
        self.shards: dict[tuple[int, int, bool], ShardStore] = {}
        self.survey_stores = surveying.survey_stores()
        self.stopped = False

    def run(self, mine: np.ndarray, unseen: np.ndarray) -> None:
        surveyed = np.zeros(len(unseen), CELL)
        surveyed["row"], surveyed["job"] = unseen, SURVEY
        for number, job in enumerate(self.jobs):
            job.cells["job"] = number
        cells = np.concatenate([surveyed, *(job.cells for job in self.jobs)])
        cells = cells[mine[cells["row"]] & ~np.isin(cells["row"], list(self.outcome.unreadable))]
        if not len(cells):
            return
        for number, job in enumerate(self.jobs):
            images = int(np.sum(cells["job"] == number)) // len(job.taps)
            if number in cells["job"] and self._goes_on(number):
                try:
                    self.forwards[number] = Forward(job.model, job.taps, self.cache, images)
                except Exception as error:
                    self._fail(number, error)
        self._compute(cells[np.lexsort((cells["view"], cells["row"]))])
        for number, forward in self.forwards.items():
            model, speed = self.jobs[number].model, forward.speed(worker_count(self.cache.device))
            if speed and model.resolve("") in self.jobs[number].taps:
                self.cache.remember_speed(model, speed)
        self.forwards.clear()

    def _compute(self, cells: np.ndarray) -> None:
        names = listing(dict.fromkeys(self.jobs[number].model.name for number in self.forwards), most=3)
        title = f"{self.dataset.name} through {names}" if names else f"Checking {self.dataset.name}"
        starts = _input_starts(cells)
        feeder = Feeder(self.dataset, self.views, [job.model for job in self.jobs])
        results = run_chunks(feeder, self._finish, self._chunks(cells, starts), len(starts), self.cache.device)
        buffer = _Buffer()
        try:
            with closing(results), progress(title, len(starts)) as advance:
                for count, pieces in results:
                    buffer.add(pieces)
                    advance(count)
        finally:
            self.stopped = True
            buffer.flush()
        for folder in buffer.written:
            ShardStore(folder).compact()

    def _chunks(self, cells: np.ndarray, starts: np.ndarray) -> Iterator[np.ndarray]:
        """Runs of one batch of inputs, without the models that have failed so far."""
        largest = max((forward.chunk_size for forward in self.forwards.values()), default=_SURVEY_CHUNK)
        edges = np.r_[starts, len(cells)][chunk_edges(len(starts), largest, self.cache.device)]
        for start, stop in pairwise(edges):
            chunk = cells[start:stop].copy()
            if self._is_doomed():
                chunk["job"] = SURVEY
            yield chunk[np.isin(chunk["job"], [SURVEY, *filter(self._goes_on, self.forwards)])]

    def _is_doomed(self) -> bool:
        """Once the run is sure to end in an error about unreadable images, the rest are only decoded, to name them."""
        return bool(self.outcome.unreadable) and not self.skip_unreadable

    def _goes_on(self, number: int) -> bool:
        failed = self.jobs[number].model.card.fingerprint in self.outcome.failed
        return not (failed or self.stopped or self._is_doomed())

    def _fail(self, number: int, error: Exception) -> None:
        self.outcome.failed.setdefault(self.jobs[number].model.card.fingerprint, error)

    def _finish(self, cells: np.ndarray, prepared: Prepared) -> tuple[int, list[Piece]]:
        self.outcome.unreadable.update(prepared.unreadable)
        for number, error in prepared.failed.items():
            self._fail(number, error)
        pieces: list[Piece] = []
        if prepared.surveyed:
            keys = self.dataset.digests[list(prepared.surveyed)]
            columns = zip(*prepared.surveyed.values(), strict=True)
            pieces += [(shards, keys, np.stack(rows)) for shards, rows in zip(self.survey_stores, columns, strict=True)]
        for number, batch in prepared.batches.items():
            try:
                if self._goes_on(number):
                    outputs = self.forwards[number](batch.pixels, batch.tiles)
                    pieces += self._pieces(number, batch, outputs, cells[cells["job"] == number])
            except Exception as error:
                self._fail(number, error)
        return len(_input_starts(cells)), pieces

    def _pieces(self, number: int, batch: Batch, outputs: list[torch.Tensor], cells: np.ndarray) -> list[Piece]:
        """The wanted rows of each tap's output. Those of altered images are stored apart from the clean ones."""
        job = self.jobs[number]
        position = {key: at for at, key in enumerate(batch.keys)}
        at = np.array([position.get(key, -1) for key in cells["key"].tolist()])
        pieces = []
        for tap, altered in product(range(len(outputs)), (False, True)):
            mine = (at >= 0) & (cells["tap"] == tap) & ((cells["view"] > 0) == altered)
            if mine.any():
                values = outputs[tap].flatten(1)[at[mine]]
                self.forwards[number].check_finite(values, self.dataset.ids[cells["row"][mine]])
                if (number, tap, altered) not in self.shards:
                    self.shards[number, tap, altered] = self.cache.shards(job.model, job.taps[tap], altered)
                pieces.append((self.shards[number, tap, altered], cells["key"][mine], values.numpy()))
        return pieces


def _input_starts(cells: np.ndarray) -> np.ndarray:
    """Where each input, one image in one view, begins among sorted cells."""
    return np.flatnonzero(np.diff(cells["row"], prepend=-1) | np.diff(cells["view"], prepend=-1))


class _Buffer:
    """Rows on their way to the cache. A kill loses at most the last few seconds of them."""

    def __init__(self) -> None:
        self.written: set[Path] = set()
        self._pieces: dict[Path, list[tuple[np.ndarray, np.ndarray]]] = defaultdict(list)
        self._bytes, self._since = 0, time.monotonic()

    def add(self, pieces: list[Piece]) -> None:
        for shards, keys, rows in pieces:
            # Copied, since small arrays that stay among a worker's large ones keep it from reusing their memory.
            self._pieces[shards.folder].append((keys.copy(), rows.copy()))
            self._bytes += rows.nbytes
        if self._bytes > _FLUSH_BYTES or time.monotonic() - self._since > _FLUSH_SECONDS:
            self.flush()

    def flush(self) -> None:
        while self._pieces:
            folder, pieces = self._pieces.popitem()
            ShardStore(folder).add(*(np.concatenate(arrays) for arrays in zip(*pieces, strict=True)))
            self.written.add(folder)
        self._bytes, self._since = 0, time.monotonic()
