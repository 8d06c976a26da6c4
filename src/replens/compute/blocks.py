"""Reading a matrix a block of rows at a time, so that its size does not matter."""

from collections.abc import Callable, Iterator
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from replens.compute.memory import block_bytes, cached_values, resident_bytes
from replens.core.features import Rows

Matrix = Rows | ArrayLike
Positions = slice | np.ndarray


def as_tensor(values: ArrayLike, device: torch.device | str = "cpu", dtype: torch.dtype = torch.float32) -> Tensor:
    """`values` as a tensor that may share their memory, and so must not be changed in place."""
    if not isinstance(values, Tensor):
        array = np.require(values, requirements=["C", "W"])
        # torch refuses a negative stride even along a single row, which NumPy calls contiguous.
        values = torch.from_numpy(array.copy() if min(array.strides, default=0) < 0 else array)
    return values.detach().to(device, dtype)


def as_floats(values: ArrayLike, device: torch.device | str = "cpu") -> Tensor:
    """`as_tensor` in float32, or in float64 where float32 would round the values."""
    array = values if isinstance(values, Tensor) else np.asarray(values)
    return as_tensor(array, device, torch.float64 if array.dtype.itemsize > 4 else torch.float32)


def device_of(x: Matrix) -> torch.device:
    """Where the values of `x` can be looked at without copying them."""
    return x.device if isinstance(x, Tensor) else torch.device("cpu")


def spans(count: int, most: int) -> list[slice]:
    """Consecutive slices that cover `count` rows, each of at most `most`, but of one at least."""
    step = max(1, most)
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


def cached_spans(x: Rows, device: torch.device | str) -> list[slice]:
    """Blocks of rows that suit elementwise steps."""
    return spans(x.shape[0], cached_values(device) // x.shape[1])


def row_blocks(
    x: Rows, device: torch.device | str = "cpu", dtype: torch.dtype = torch.float32, outputs: int = 1
) -> Iterator[tuple[slice, Tensor]]:
    """Each block of `x`, after the rows that it covers. There is room for `outputs` more values for each row."""
    for span in spans(x.shape[0], block_bytes(device) // (dtype.itemsize * max(outputs, x.shape[1]))):
        yield span, as_tensor(x[span], device, dtype)


class Prepared:
    """Rows as float32 tensors on `device`: held there when they fit, and otherwise read again on each pass."""

    def __init__(self, x: Rows, device: torch.device | str) -> None:
        self._x, self.shape, self.device = x, tuple(x.shape), torch.device(device)
        self._transform: Callable[[Tensor], Tensor] = lambda block: block
        self.resident: Tensor | None = None
        if 4 * self.shape[0] * self.shape[1] <= resident_bytes(device):
            self.resident = torch.empty(self.shape, dtype=torch.float32, device=device)
            for span in cached_spans(x, device):
                self.resident[span] = as_tensor(x[span], device)

    def apply(self, transform: Callable[[Tensor], Tensor]) -> Self:
        """From now on, give the rows as `transform` returns them. It may be called once."""
        self._transform = transform
        if self.resident is not None:
            for span in cached_spans(self, self.device):
                self.resident[span] = transform(self.resident[span])
        return self

    def __getitem__(self, rows: Positions) -> Tensor:
        if self.resident is not None:
            return self.resident[rows]
        return self._transform(as_tensor(self._x[rows], self.device))
