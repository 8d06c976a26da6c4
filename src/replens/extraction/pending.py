"""The forward passes that some needs still lack, merged so that none is made twice."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import torch

from replens.compute.device import free_bytes
from replens.core.dataset import Dataset
from replens.extraction.cache import FeatureCache
from replens.extraction.feeding import CELL
from replens.extraction.inputs import Need
from replens.models import Model
from replens.views import View

_GROUP_BYTES = 1 << 30
"""The most that networks take of the host's memory. Decoding again costs little beside so much work on a CPU."""
_BYTES_PER_PARAMETER = 10  # a float32 weight, and the copies that the fast forward pass lays out


@dataclass(eq=False)
class Job:
    """One network and the cells that it must compute."""

    model: Model
    taps: list[str] = field(default_factory=list)
    cells: np.ndarray = field(default_factory=lambda: np.zeros(0, CELL))

    @property
    def passes(self) -> int:
        return len(np.unique(self.cells["key"]))


@dataclass
class Pending:
    """What one dataset lacks."""

    dataset: Dataset
    views: list[View | None]
    jobs: list[Job]

    def groups(self, device: torch.device) -> Iterator[list[Job]]:
        """The jobs in groups whose networks fit in memory together. Each group decodes an image once."""
        room = free_bytes(device) // 4
        if device.type != "cuda":
            room = min(room, _GROUP_BYTES)
        group: list[Job] = []
        taken = 0
        for job in self.jobs:
            size = job.model.card.parameters * _BYTES_PER_PARAMETER
            if group and taken + size > room:
                yield group
                group, taken = [], 0
            group.append(job)
            taken += size
        yield group


def pending(cache: FeatureCache, dataset: Dataset, needs: Iterable[Need]) -> Pending:
    views: dict[str, View | None] = {"": None}
    jobs: dict[str, Job] = {}
    seen = set()
    for need in needs:
        if need.inputs.dataset is not dataset or need.model.stored is not None or (key := cache.key(need)) in seen:
            continue
        seen.add(key)
        inputs = need.inputs.take(cache.missing(need))
        if not len(inputs):
            continue
        job = jobs.setdefault(need.model.card.fingerprint, Job(need.model))
        if (tap := need.model.resolve(need.layer)) not in job.taps:
            job.taps.append(tap)
        views |= {view.key: view for view in inputs.views}
        numbers = np.array([list(views).index(view.key) for view in inputs.views] or [0])
        cells = np.zeros(len(inputs), CELL)
        cells["row"], cells["view"], cells["key"] = inputs.rows, numbers[inputs.view_numbers], inputs.keys
        cells["tap"] = job.taps.index(tap)
        cells = np.concatenate([job.cells, cells])
        cells = cells[np.lexsort((cells["row"], cells["key"], cells["tap"]))]
        job.cells = cells[np.r_[True, (np.diff(cells["key"]) != 0) | (np.diff(cells["tap"]) != 0)]]
    return Pending(dataset, list(views.values()), list(jobs.values()))
