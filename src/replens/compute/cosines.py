"""Cosines between rows of any magnitude. A row of zeros has a cosine of 0 with every row."""

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from replens.compute.blocks import as_floats, device_of
from replens.compute.products import product
from replens.core.errors import InputError


def with_lengths(values: ArrayLike, device: torch.device | str | None = None) -> tuple[Tensor, Tensor]:
    """Float32 rows that point as those of `values` do and may share their memory, and their lengths as a column."""
    block = as_floats(values, device or device_of(values))
    lengths = torch.linalg.vector_norm(block, dim=1, keepdim=True)
    if not torch.equal(lengths, lengths.clamp(1e-12, 1e12)):  # products may leave the range of floats
        peaks = block.abs().amax(1, keepdim=True)
        if not peaks.isfinite().all():
            raise InputError("Features must be finite, but some hold NaN or infinity.")
        block = block / peaks.where(peaks > 0, 1)
        lengths = torch.linalg.vector_norm(block, dim=1, keepdim=True).clamp(min=1)
    return block.float(), lengths.float()


def unit_rows(values: ArrayLike, device: torch.device | str | None = None) -> Tensor:
    """A float32 copy with rows of length 1."""
    return torch.div(*with_lengths(values, device))


def cosines(first: tuple[Tensor, Tensor], second: tuple[Tensor, Tensor]) -> Tensor:
    """Between each row of one result of `with_lengths` and each of another."""
    (a, a_lengths), (b, b_lengths) = first, second
    return product(a, b).div_(a_lengths).div_(b_lengths.T)
