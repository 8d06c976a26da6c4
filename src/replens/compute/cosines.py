"""Unit rows, and the cosines between all rows of one matrix at half the cost of the full product."""

from collections.abc import Iterator

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from replens.compute.blocks import as_floats, device_of, spans
from replens.compute.memory import block_bytes
from replens.compute.products import gram, product
from replens.core.features import Rows

TILE = 1024


def unit_rows(values: ArrayLike, device: torch.device | str | None = None) -> Tensor:
    """A float32 copy with rows of length 1. A row of zeros stays so, and has a cosine of 0 with every row."""
    block = as_floats(values, device or device_of(values))
    lengths = torch.linalg.vector_norm(block, dim=1, keepdim=True)
    if not torch.equal(lengths, lengths.clamp(1e-15, 1e15)):  # the squares may have left the range of floats
        peaks = block.abs().amax(1, keepdim=True)
        block = block / peaks.where(peaks > 0, 1)
        lengths = torch.linalg.vector_norm(block, dim=1, keepdim=True).clamp(min=1)
    return (block / lengths).float()


def cosine_tiles(x: Rows, device: torch.device | str = "cpu") -> Iterator[tuple[slice, slice, Tensor]]:
    """The tiles on and above the diagonal of the matrix of cosines, with -inf for a row against itself.

    A tile is the caller's to change. Several blocks of rows are held at once, so the rest are read less often.
    """
    blocks = spans(x.shape[0], TILE)
    for panel in spans(len(blocks), block_bytes(device) // (2 * TILE * x.shape[1])):
        held: list[tuple[slice, Tensor]] = []
        for number, columns in enumerate(blocks[panel.start :], panel.start):
            block = unit_rows(x[columns], device)
            for rows, other in held:
                yield rows, columns, product(other, block)
            if number < panel.stop:
                held.append((columns, block))
                yield columns, columns, gram(block).fill_diagonal_(-torch.inf)
