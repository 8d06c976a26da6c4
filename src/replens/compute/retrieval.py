"""Exact retrieval scores by cosine, a block of queries at a time."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from replens.compute.blocks import Transformed, as_tensor, cached_spans, empty, spans
from replens.compute.cosines import unit_rows
from replens.compute.memory import Device, backing_off, block_bytes, solver_device
from replens.compute.neighbors import without_own_group
from replens.compute.products import product
from replens.compute.selection import Best, as_integers, ascending
from replens.core.features import Rows

_BELOW_COSINES = -(1 << 30)  # what `as_integers` makes of nearly -2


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
    unit, best = Transformed(gallery, device, unit_rows).hold(), Best.of_none(asked, depth, device)
    room = empty((min(asked, max(16, block_bytes(device) // (4 * count))), count), device)
    codes = as_tensor(pd.factorize(np.concatenate([gallery_labels, query_labels]))[0], device, torch.int32)
    labels, wanted = codes[:count], codes[count:, None]
    parts = spans(count, count // (count // 2048 + 1) + 1)  # of like size, so that equal rows are rounded alike
    results = np.empty((2, asked))
    for rows in spans(asked, len(room)):
        some = unit_rows(queries[rows], device)
        scores = room[: len(some)]
        for columns in parts:
            scores[:, columns] = product(some, unit[columns])
        best.part(rows).offer(0, without_own_group(query_groups, gallery_groups, rows, slice(None), scores))
        for few in cached_spans(scores, device):
            irrelevant = (labels ^ wanted[rows][few]).clamp_max_(1)  # 0 or 1, several times faster than by !=
            results[:, rows][:, few] = _judged(scores[few], irrelevant)
    return Retrieved(results[0], results[1], best.result()[1].numpy())


def _judged(cosines: Tensor, irrelevant: Tensor) -> np.ndarray:
    """The average precision and first hit of each row of cosines, in which -inf stands for nothing."""
    asked, count = cosines.shape
    # A cosine leaves one bit of 32 free, so one sort carries relevance along, and puts relevant rows first in a tie.
    keys = as_integers(cosines).clamp_min_(_BELOW_COSINES).mul_(2).add_(irrelevant)
    keys.clamp_min_(2 * _BELOW_COSINES + 1)  # what stands for nothing is never relevant
    keys = ascending(keys).flatten()

    # The relevant rows of all queries form one run, which `ends` divides.
    places = np.flatnonzero(keys.numpy() & 1 == 0) if keys.is_cpu else (keys & 1 == 0).nonzero()[:, 0].cpu().numpy()
    row_ends = count * np.arange(1, asked + 1)
    ends = np.searchsorted(places, row_ends)
    sizes = np.diff(ends, prepend=0)
    some = sizes > 0
    starts, lasts = (ends - sizes)[some], ends[some] - 1

    found = keys.index_select(0, torch.from_numpy(places).to(keys.device)).cpu().numpy()
    untied = found != np.roll(found, 1)
    untied[starts] = True
    first_of_ties = np.maximum.accumulate(untied * np.arange(len(places)))
    hits = np.repeat(ends, sizes) - first_of_ties
    ranks = np.repeat(row_ends, sizes) - places[first_of_ties]
    results = np.full((2, asked), np.nan)
    results[0, some] = np.add.reduceat(hits / ranks, starts) / sizes[some]
    results[1, some] = ranks[lasts] - hits[lasts] + 1
    return results
