"""Exact cosine search that reads both sides a block at a time."""

from functools import partial
from math import ceil

import numpy as np
import torch
from torch import Tensor

from replens.compute.blocks import spans
from replens.compute.cosines import cosines, with_lengths
from replens.compute.memory import Device, backing_off, block_bytes, solver_device
from replens.compute.products import has_fast_int8
from replens.compute.screening import WIDEST, Screen
from replens.compute.selection import Best, best_first
from replens.core.features import Rows

_SHORT_SCAN = 1 << 15  # Up to this many gallery rows times k, it is quickest to pick each row's best k times over.


@backing_off
def top_k(
    queries: Rows,
    gallery: Rows,
    k: int,
    *,
    query_groups: np.ndarray | None = None,
    gallery_groups: np.ndarray | None = None,
    device: Device = "cpu",
) -> tuple[Tensor, Tensor]:
    """Each query's `k` nearest gallery rows by cosine: (similarities, indices), on the CPU and best first.

    Of rows with the same similarity the first comes first. A gallery row in the query's group is left out, and a slot
    that cannot be filled holds -inf and -1.
    """
    device = solver_device(device)
    (count, width), asked = gallery.shape, queries.shape[0]
    exclude = partial(without_own_group, query_groups, gallery_groups)
    height, step = _tile_shape(max(1, count), width, device)
    screened = _worth_screening(asked, count, width, k, device)
    if device.type == "cpu" and not screened and asked and 0 < count <= min(step, _SHORT_SCAN // k):
        slab, found = with_lengths(gallery[:], device), []
        for rows in spans(asked, max(height, (1 << 20) // max(count, width))):
            scores = cosines(with_lengths(queries[rows], device), slab)
            found.append(best_first(exclude(rows, slice(None), scores), k))
        return torch.cat([values for values, _ in found]), torch.cat([columns for _, columns in found])

    best = Best.of_none(asked, k, device)
    for columns in spans(count, step):
        slab = with_lengths(gallery[columns], device)
        screen = Screen(*slab, columns.start, min(asked, height)) if screened else None
        for rows in spans(asked, height):
            some = with_lengths(queries[rows], device)
            if not (screen and screen.search(*some, best.part(rows), partial(exclude, rows, columns))):
                screen = None
                best.part(rows).offer(columns.start, exclude(rows, columns, cosines(some, slab)))
    return best.result()


def without_own_group(
    query_groups: np.ndarray | None, gallery_groups: np.ndarray | None, rows: slice, columns: slice, scores: Tensor
) -> Tensor:
    """Set a tile's scores to -inf where the query and the gallery row are of one group."""
    if query_groups is not None and gallery_groups is not None:
        own, others = np.asarray(query_groups[rows]), np.asarray(gallery_groups[columns])
        # Few columns share a group with any of these queries, so only they are compared.
        near = np.flatnonzero(np.isin(others, own))
        row, column = np.divmod(np.flatnonzero(own[:, None] == others[near]), len(near))
        scores[row, near[column]] = -torch.inf
    return scores


def _tile_shape(count: int, width: int, device: torch.device) -> tuple[int, int]:
    """How many queries and gallery rows meet at once. Wide tiles keep fewer scores, and small ones stay in cache."""
    values, on_cpu = block_bytes(device) // 4, device.type == "cpu"
    most = max(256, 2 * values // width)
    slabs = ceil(count / (min(most, 1 << 15) if on_cpu else most))
    step = 32 * ceil(count / slabs / 32)
    height = values // max(step, width)
    if on_cpu:
        height = min(height // 2, width)
    return max(192, height // 32 * 32), step


def _worth_screening(asked: int, count: int, width: int, k: int, device: torch.device) -> bool:
    """Whether screening saves more than rounding the gallery and scoring the survivors cost."""
    enough = asked >= 256 and count >= 96 * k and count * width >= 1 << 20
    return enough and 64 <= width <= WIDEST and has_fast_int8(device)
