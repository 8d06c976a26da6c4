"""Refusing features that nothing can be computed from, without ever reading a large matrix whole."""

import math
from collections.abc import Callable

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from replens.compute.blocks import as_floats, cached_spans, device_of
from replens.core.errors import InputError
from replens.core.features import Features, Rows


def check_values(
    x: Rows, name: str, *, varied: bool = True, read: Callable[[ArrayLike, torch.device], Tensor] = as_floats
) -> None:
    """Refuse NaN and infinity and, if `varied`, rows that differ by no more than rounding, as `read` gives them."""
    device = device_of(x)
    for rows in cached_spans(x, device):
        block = read(x[rows], device)
        if not math.isfinite(block.sum()) and not block.isfinite().all():
            row = rows.start + int(block.isfinite().all(1).int().argmin())
            where = f"the row of {x.ids[row]!r}" if isinstance(x, Features) else f"row {row}"
            raise InputError(f"{name} holds NaN or infinity, first in {where}. Features must be finite.")
        if varied:
            first = read(x[:1], device)
            rounding = 4 * torch.finfo(first.dtype).eps * first.abs().max()
            varied = bool((block.amax(0) - first).max() <= rounding and (first - block.amin(0)).max() <= rounding)
    if varied:
        raise InputError(
            f"{name} is constant: every image has the same features, so the representation has collapsed or the "
            "images are identical. Check the model's weights and the layer."
        )
