"""Choosing where the maths runs."""

import psutil
import torch

from replens.core.errors import InputError
from replens.core.ranks import launch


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
