"""Exact cosine search that reads both sides a block at a time."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from replens.compute.blocks import BLOCK_BYTES
from replens.compute.cosines import TILE, cosine_tiles, spans, unit_rows
from replens.compute.pruning import Exclude, principal_directions, pruned_search
from replens.compute.selection import Best
from replens.core.features import Rows


def top_k(
    queries: Rows,
    gallery: Rows,
    k: int,
    *,
    query_groups: np.ndarray | None = None,
    gallery_groups: np.ndarray | None = None,
    device: torch.device | str = "cpu",
) -> tuple[Tensor, Tensor]:
    """Each query's `k` nearest gallery rows by cosine: (similarities, indices), on the CPU and best first.

    Of rows with the same similarity the first comes first. A gallery row in the query's group is left out, and a slot
    that cannot be filled holds -inf and -1.
    """
    best, exclude = Best(queries.shape[0], k, device), same_group(query_groups, gallery_groups)
    if not _search_pruned(queries, gallery, best, exclude, device, budget=0.8):
        _search_all(queries, gallery, best, exclude, device)
    return best.result()


def top_k_within(x: Rows, k: int, *, device: torch.device | str = "cpu") -> tuple[Tensor, Tensor]:
    """`top_k` of a matrix against itself, with no row its own neighbour. At most half the product is computed."""
    best, positions = Best(x.shape[0], k, device), np.arange(x.shape[0])
    if not _search_pruned(x, x, best, same_group(positions, positions), device, budget=0.45):
        for rows, columns, scores in cosine_tiles(x, device):
            best.offer(rows, columns.start, scores)
            if rows != columns:
                best.offer(columns, rows.start, scores.T)
    return best.result()


def _search_pruned(
    queries: Rows, gallery: Rows, best: Best, exclude: Exclude, device: torch.device | str, budget: float
) -> bool:
    on_cpu = torch.device(device).type == "cpu"
    basis = principal_directions(queries, gallery, best.k, exclude, budget) if on_cpu else None
    if basis is not None:
        pruned_search(queries, gallery, best, exclude, basis)
    return basis is not None


def _search_all(queries: Rows, gallery: Rows, best: Best, exclude: Exclude, device: torch.device | str) -> None:
    (count, width), asked = gallery.shape, queries.shape[0]
    step = max(1, min(count, max(2 * TILE, 80 * best.k), max(256, BLOCK_BYTES // (4 * width))))
    height = max(128, 8 * TILE**2 // step)
    # Fresh memory for each block would cost more in page faults than normalising it does.
    unit = torch.empty(step, width, dtype=torch.float32, device=device)
    tile = unit.new_empty(min(height, asked) * step)
    for panel in spans(asked, max(256, 2 * BLOCK_BYTES // (4 * width))):
        held = unit_rows(queries[panel], device)
        for columns in spans(count, step):
            block = unit_rows(gallery[columns], device, out=unit[: columns.stop - columns.start])
            for part in spans(len(held), height):
                rows, some = slice(panel.start + part.start, panel.start + part.stop), held[part]
                scores = torch.mm(some, block.T, out=tile[: len(some) * len(block)].view(len(some), -1))
                best.offer(rows, columns.start, exclude(scores, rows, columns))


def same_group(query_groups: np.ndarray | None, gallery_groups: np.ndarray | None) -> Exclude:
    def exclude(scores: Tensor, rows: Any, columns: Any) -> Tensor:
        if query_groups is None or gallery_groups is None:
            return scores
        own, others = query_groups[rows], gallery_groups[columns]
        # Few columns share a group with any of these queries, so only they are compared.
        near = np.flatnonzero(np.isin(others, own))
        row, column = np.nonzero(np.asarray(own)[:, None] == np.asarray(others)[near])
        scores[row, near[column]] = -torch.inf
        return scores

    return exclude
