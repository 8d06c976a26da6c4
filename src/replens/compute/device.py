"""Choosing where the maths runs."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psutil
import torch

from replens.core.errors import InputError
from replens.core.ranks import launch

_cuda_flags = threading.RLock()


def pick_device(name: str | torch.device | None = None) -> torch.device:
    """The named device. `cuda` is this rank's GPU; None and `auto` are that where there is one, or else the CPU."""
    if name is None or name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if str(name) == "cuda" and launch().size > 1 and torch.cuda.is_available():
        name = f"cuda:{launch().local_rank % torch.cuda.device_count()}"
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"The device {name!r} is not available ({reason}). Use 'cpu', 'cuda' or 'auto'.") from error


def free_bytes(device: torch.device) -> int:
    """The memory that new tensors can take on the device."""
    if device.type != "cuda":
        return int(psutil.virtual_memory().available) // launch().local_size
    held_for_reuse = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + held_for_reuse


@contextmanager
def cuda_arithmetic(precision: str) -> Iterator[None]:
    """Keep float32 exact unless TF32 is asked for. The flags belong to the process, so they are put back."""
    cudnn: Any = torch.backends.cudnn
    backends = [torch.backends.cuda.matmul, cudnn.conv, cudnn.rnn]
    with _cuda_flags:
        before = [backend.fp32_precision for backend in backends]
        try:
            for backend in backends:
                backend.fp32_precision = "tf32" if precision == "tf32" else "ieee"
            yield
        finally:
            for backend, value in zip(backends, before, strict=True):
                backend.fp32_precision = value
