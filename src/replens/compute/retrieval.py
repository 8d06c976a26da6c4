"""Exact retrieval scores by cosine, a block of queries at a time."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from replens.compute.blocks import Prepared, spans
from replens.compute.cosines import unit_rows
from replens.compute.memory import Device, backing_off, block_bytes, solver_device
from replens.compute.neighbors import without_own_group
from replens.compute.products import product
from replens.compute.selection import Best, ascending
from replens.core.features import Rows


class Retrieved(NamedTuple):
    """For each query. With nothing relevant to find, the first two are NaN."""

    average_precision: np.ndarray
    first_hit: np.ndarray  # the rank of the nearest relevant row, from 1
    neighbors: np.ndarray  # positions in the gallery, nearest first; -1 where it has run out


@backing_off
def retrieve(
    queries: Rows,
    gallery: Rows,
    query_labels: np.ndarray,
    gallery_labels: np.ndarray,
    query_groups: np.ndarray | None = None,
    gallery_groups: np.ndarray | None = None,
    depth: int = 5,
    device: Device = "cpu",
) -> Retrieved:
    """Rank the whole gallery for each query. Rows with its label are relevant, and rows of its group are left out.

    Order decides no score: rows that tie share the last of their ranks, as in scikit-learn's average precision, and
    the first hit comes after every other row that ties with it.
    """
    asked, count = queries.shape[0], gallery.shape[0]
    device = solver_device(device)
    unit, best = Prepared(gallery, device).apply(unit_rows), Best(asked, depth, device)
    room = torch.empty(min(asked, max(16, block_bytes(device) // (4 * count))), count, device=device)
    by_label = np.argsort(gallery_labels, kind="stable")
    starts = np.searchsorted(gallery_labels, query_labels, "left", by_label)
    sizes = np.searchsorted(gallery_labels, query_labels, "right", by_label) - starts
    parts = spans(count, count // (count // 2048 + 1) + 1)  # of like size, so that equal rows are rounded alike
    precisions, first_hits = np.empty(asked), np.empty(asked)
    for rows in spans(asked, len(room)):
        some = unit_rows(queries[rows], device)
        scores = room[: len(some)]
        for columns in parts:
            scores[:, columns] = product(some, unit[columns])
        best.offer(rows, 0, without_own_group(query_groups, gallery_groups, rows, slice(None), scores))
        places = np.arange(max(1, sizes[rows].max()))
        members = by_label.take(starts[rows, None] + places, mode="clip")
        relevant = scores.gather(1, torch.from_numpy(members).to(device))
        relevant.masked_fill_(torch.from_numpy(places >= sizes[rows, None]).to(device), -torch.inf)
        precisions[rows], first_hits[rows] = _judged(ascending(scores), ascending(relevant))
    return Retrieved(precisions, first_hits, best.result()[1].numpy())


def _judged(scores: Tensor, relevant: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """The average precision and first hit of rows of ascending scores, in which -inf stands for nothing."""
    ranks = scores.shape[1] - torch.searchsorted(scores, relevant, out_int32=True)
    places = torch.arange(relevant.shape[1], device=relevant.device, dtype=torch.int32)
    first_of_ties = (places * (relevant != relevant.roll(1, 1))).cummax(1).values
    hits = relevant.shape[1] - first_of_ties
    real = relevant > -torch.inf
    precision = (real * hits / ranks).sum(1) / real.sum(1)
    first_hit = (ranks[:, -1] - hits[:, -1] + 1).where(real[:, -1], torch.nan)
    return precision.cpu().numpy(), first_hit.cpu().numpy()
