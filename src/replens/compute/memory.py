"""Where a solver runs, and how much memory it may take there."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import ParamSpec, TypeVar

import torch

from replens.compute.device import free_bytes, pick_device

Device = torch.device | str | None
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# The CPU's budgets are fixed, since they steer the order of sums and a result should not depend on other programs.
BLOCK_BYTES = 64 << 20
RESIDENT_BYTES = 1 << 30
_CACHE_BYTES = 2 << 20
_GPU_BLOCK_BYTES = 2 << 30
_SMALLEST_SHARE = 1 / 64
_share: ContextVar[float] = ContextVar("share", default=1.0)  # of the GPU's free memory


def solver_device(name: Device) -> torch.device:
    """`pick_device`, except that the CPU stands in for Apple's GPU, which has no float64."""
    device = pick_device(name)
    return torch.device("cpu") if device.type == "mps" else device


def resident_bytes(device: torch.device | str) -> int:
    """The size of the largest matrix that is worth holding on `device`."""
    device = torch.device(device)
    if device.type != "cuda":
        return RESIDENT_BYTES
    return int(free_bytes(device) * _share.get() / 3)


def block_bytes(device: torch.device | str) -> int:
    """The size of a block of rows or a tile of scores."""
    if torch.device(device).type != "cuda":
        return BLOCK_BYTES
    return min(_GPU_BLOCK_BYTES, resident_bytes(device) // 8)


def cached_values(device: torch.device | str) -> int:
    """How many floats to take through elementwise steps at once: what a CPU keeps in its cache, or a GPU's block."""
    size = block_bytes(device)
    return (size if torch.device(device).type == "cuda" else min(size, _CACHE_BYTES)) // 4


def backing_off(work: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Start `work` again with a quarter of the budgets whenever the GPU's memory runs out."""

    @wraps(work)
    def attempt(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        share = _share.get()
        while True:
            token = _share.set(share)
            try:
                return work(*args, **kwargs)
            except torch.OutOfMemoryError:
                if share <= _SMALLEST_SHARE:
                    raise
            finally:
                _share.reset(token)
            share /= 4

    return attempt
