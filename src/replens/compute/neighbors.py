"""Exact cosine search that reads both sides a block at a time."""

from functools import partial
from math import ceil

import numpy as np
import torch
from torch import Tensor

from replens.compute.blocks import as_floats, spans
from replens.compute.cosines import cosine_tiles, unit_rows
from replens.compute.memory import Device, backing_off, block_bytes, solver_device
from replens.compute.products import coarse_dtype, product
from replens.compute.screening import Screen
from replens.compute.selection import Best
from replens.core.features import Rows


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
    best, dtype = Best(asked, k, device), _screening_dtype(asked, count, width, k, device)
    height, step = _tile_shape(max(1, count), width, k, device, screened=dtype is not None)
    for columns in spans(count, step):
        slab, unit = as_floats(gallery[columns], device), None
        screen = Screen(slab, dtype) if dtype and len(slab) >= k else None
        for rows in spans(asked, height):
            some = unit_rows(queries[rows], device)
            exclude = partial(without_own_group, query_groups, gallery_groups, rows, columns)
            found = screen.search(some, k, best.floor(rows), exclude) if screen else None
            if found:
                row, column, scores = found
                best.add(rows, row, columns.start + column, scores)
            else:
                screen, unit = None, unit_rows(slab) if unit is None else unit
                best.offer(rows, columns.start, exclude(product(some, unit)))
    return best.result()


@backing_off
def top_k_within(x: Rows, k: int, *, device: Device = "cpu") -> tuple[Tensor, Tensor]:
    """`top_k` of a matrix against itself, with no row its own neighbour."""
    device, count = solver_device(device), x.shape[0]
    if device.type != "cpu":
        return top_k(x, x, k, query_groups=np.arange(count), gallery_groups=np.arange(count), device=device)
    best = Best(count, k, device)
    for rows, columns, scores in cosine_tiles(x, device):
        best.offer(rows, columns.start, scores)
        if rows != columns:
            best.offer(columns, rows.start, scores.T)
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


def _tile_shape(count: int, width: int, k: int, device: torch.device, screened: bool) -> tuple[int, int]:
    """How many queries and gallery rows meet at once. Wide tiles keep fewer scores, and small ones stay in cache."""
    budget = block_bytes(device)
    most, values = max(256, budget // (2 * width)), budget // 4
    if device.type == "cpu":
        most = min(most, 1 << 15 if screened else max(2048, 40 * k))
        values //= 2 if screened else 16
    step = 16 * ceil(count / ceil(count / most) / 16)
    return max(128, values // max(step, width)), step


def _screening_dtype(asked: int, count: int, width: int, k: int, device: torch.device) -> torch.dtype | None:
    """None where rounding the gallery and scoring the survivors would cost more than screening saves."""
    return coarse_dtype(device) if asked >= 512 and width >= 32 and count >= 128 * k else None
