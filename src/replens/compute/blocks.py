"""Reading a matrix a block of rows at a time, so that its size does not matter."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from replens.core.features import Rows

BLOCK_BYTES = 64 << 20


def as_tensor(values: Any, device: torch.device | str = "cpu", dtype: torch.dtype = torch.float32) -> torch.Tensor:
    """`values` as a tensor that may share their memory, and so must not be changed in place."""
    if not isinstance(values, torch.Tensor):
        values = np.require(values, requirements=["C", "W"])
        # torch refuses a negative stride even along a single row, which NumPy calls contiguous.
        values = torch.from_numpy(values.copy() if min(values.strides, default=0) < 0 else values)
    return values.detach().to(device, dtype)


def row_blocks(
    x: Rows,
    device: torch.device | str = "cpu",
    dtype: torch.dtype = torch.float32,
    rows: int | None = None,
    outputs: int = 1,
) -> Iterator[tuple[slice, torch.Tensor]]:
    """Each block of `x` with the rows that it covers. A block must not be changed in place."""
    count, columns = x.shape
    step = rows or max(1, BLOCK_BYTES // (dtype.itemsize * max(outputs, columns)))
    for start in range(0, count, step):
        span = slice(start, min(start + step, count))
        yield span, as_tensor(x[span], device, dtype)
