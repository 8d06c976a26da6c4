"""Reading a matrix a block of rows at a time, so that its size does not matter."""

import math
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
    elif values.is_mps:  # which cannot make float64, even on the way out
        values = values.to(device)
    return values.detach().to(device, dtype)


def as_floats(values: ArrayLike, device: torch.device | str = "cpu") -> Tensor:
    """`as_tensor` in float32, or in float64 where float32 would round the values."""
    array = values if isinstance(values, Tensor) else np.asarray(values)
    return as_tensor(array, device, torch.float64 if array.dtype.itemsize > 4 else torch.float32)


def empty(shape: tuple[int, ...], device: torch.device, dtype: torch.dtype = torch.float32) -> Tensor:
    """`torch.empty`, for a large matrix. NumPy asks the system for huge pages, which fill several times faster."""
    size = math.prod(shape) * dtype.itemsize
    if device.type != "cpu" or not size:
        return torch.empty(shape, dtype=dtype, device=device)
    room = np.empty(size + 64, np.uint8)
    start = -room.ctypes.data % 64  # of a cache line
    return torch.from_numpy(room[start : start + size]).view(dtype).view(shape)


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


class Transformed:
    """The rows of `x` as `transform(rows, device)` makes them. They are made again on each read until they are held."""

    def __init__(
        self,
        x: Rows,
        device: torch.device,
        transform: Callable[[ArrayLike, torch.device], Tensor],
        dtype: torch.dtype = torch.float32,
    ) -> None:
        self._x, self._transform = x, transform
        self.shape, self.device, self.dtype = tuple(x.shape), device, dtype
        self.held = False

    def hold(self) -> Self:
        """Keep the result on the device, if it fits."""
        if math.prod(self.shape) * self.dtype.itemsize <= resident_bytes(self.device):
            whole = empty(self.shape, self.device, self.dtype)
            for span in cached_spans(self, self.device):
                whole[span] = self[span]
            self._x, self.held = whole, True
        return self

    def __getitem__(self, rows: Positions) -> Tensor:
        return self._x[rows] if self.held else self._transform(self._x[rows], self.device)


def uploaded(x: Rows, device: torch.device) -> Rows:
    """`x`, for a caller that reads it several times: on `device` if that is a GPU with room for it."""
    return x if device.type == "cpu" else Transformed(x, device, as_floats, as_floats(x[:1]).dtype).hold()
