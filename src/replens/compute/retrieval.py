"""Exact retrieval scores by cosine, a block of queries at a time."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from replens.compute.blocks import BLOCK_BYTES, row_blocks
from replens.compute.cosines import spans, unit_rows
from replens.compute.neighbors import same_group
from replens.compute.prepared import Prepared
from replens.compute.selection import Best
from replens.core.features import Rows


class Retrieved(NamedTuple):
    """For each query. With nothing relevant to find, the first two are NaN."""

    average_precision: np.ndarray
    first_hit: np.ndarray  # the rank of the nearest relevant row, from 1
    neighbors: np.ndarray  # positions in the gallery, nearest first; -1 where it has run out


def retrieve(
    queries: Rows,
    gallery: Rows,
    query_labels: np.ndarray,
    gallery_labels: np.ndarray,
    query_groups: np.ndarray | None = None,
    gallery_groups: np.ndarray | None = None,
    depth: int = 5,
    device: torch.device | str = "cpu",
) -> Retrieved:
    """Rank the whole gallery for each query. Rows with its label are relevant, and rows of its group are left out.

    Order decides no score: rows that tie share the last of their ranks, as in scikit-learn's average precision, and
    the first hit comes after every other row that ties with it.
    """
    asked, count = queries.shape[0], gallery.shape[0]
    unit = Prepared(gallery, lambda block: unit_rows(block, device), device)
    exclude, best = same_group(query_groups, gallery_groups), Best(asked, depth, device)
    by_label = np.argsort(gallery_labels, kind="stable")
    starts = np.searchsorted(gallery_labels, query_labels, "left", by_label)
    sizes = np.searchsorted(gallery_labels, query_labels, "right", by_label) - starts
    precisions, first_hits = np.empty(asked), np.empty(asked)
    for rows in spans(asked, max(16, BLOCK_BYTES // (4 * count))):
        some = unit_rows(queries[rows], device)
        scores = torch.cat([some @ block.T for _, block in row_blocks(unit, device)], 1)
        best.offer(rows, 0, exclude(scores, rows, slice(None)))
        places = np.arange(max(1, sizes[rows].max()))
        columns = by_label[(starts[rows, None] + places).clip(max=count - 1)]
        relevant = scores.gather(1, torch.from_numpy(columns).to(device))
        relevant.masked_fill_(torch.from_numpy(places >= sizes[rows, None]).to(device), -torch.inf)
        precisions[rows], first_hits[rows] = _judged(_sorted(scores), _sorted(relevant))
    return Retrieved(precisions, first_hits, best.result()[1].numpy())


def _judged(scores: Tensor, relevant: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """The average precision and first hit of rows of ascending scores, in which -inf stands for nothing."""
    ranks = scores.shape[1] - torch.searchsorted(scores, relevant)
    hits = relevant.shape[1] - torch.searchsorted(relevant, relevant)
    real = relevant > -torch.inf
    precision = (real * hits / ranks).sum(1) / real.sum(1)
    first_hit = (ranks[:, -1] - hits[:, -1] + 1).where(real[:, -1], torch.nan)
    return precision.cpu().numpy(), first_hit.cpu().numpy()


def _sorted(scores: Tensor) -> Tensor:
    """Each row in ascending order. On the CPU that is done in place by NumPy, whose sort is vectorised."""
    if not scores.is_cpu:
        return scores.sort().values
    scores.numpy().sort()
    return scores
