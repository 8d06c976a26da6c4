"""Working as one of the processes that `torchrun` starts. With a single process each function is trivial."""

import atexit
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from replens.core.errors import ReplensError
from replens.core.ranks import launch
from replens.extraction.ranks import Ranks

T = TypeVar("T")


def join(device: torch.device) -> None:
    """Meet the other ranks, unless the caller has. The group then lasts as long as the process."""
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if launch().size > 1 and not dist.is_initialized():
        Ranks()  # Extraction would later take this group for the caller's own, and then not share its work.
        dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
        atexit.register(lambda: dist.destroy_process_group() if dist.is_initialized() else None)


def count() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def index() -> int:
    return dist.get_rank() if count() > 1 else 0


def share(total: int) -> slice:
    """This rank's part of `total` things."""
    return slice(total * index() // count(), total * (index() + 1) // count())


def parallel(module: torch.nn.Module) -> torch.nn.Module:
    """`module` with its gradients averaged over the ranks. Buffers are not sent, since one may be a whole bank."""
    if count() == 1:
        return module
    renamed = "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
    options: dict[str, Any] = {"forward_sync_buffers" if renamed else "broadcast_buffers": False}
    return DistributedDataParallel(module, **options)


def on_first(function: Callable[[], T]) -> T:
    """Call `function` on the first rank only. Every rank gets its result, or its error."""
    if count() == 1:
        return function()
    outcome: list[Any] = [None, None]
    if index() == 0:
        try:
            outcome[0] = function()
        except (ReplensError, OSError) as error:
            outcome[1] = error
    dist.broadcast_object_list(outcome)
    if outcome[1] is not None:
        raise outcome[1]
    return outcome[0]


def mean(value: torch.Tensor) -> float:
    """The mean of one number over the ranks."""
    return gather(value.detach()[None]).mean().item()


def gather(rows: torch.Tensor) -> torch.Tensor:
    """Every rank's rows in rank order. Gradients flow back to the rank that each row came from."""
    return _Gather.apply(rows) if count() > 1 else rows


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: object, rows: torch.Tensor) -> torch.Tensor:
        parts = [rows.new_empty(rows.shape) for _ in range(count())]
        dist.all_gather(parts, rows.contiguous())
        return torch.cat(parts)

    @staticmethod
    def backward(ctx: object, gradient: torch.Tensor) -> torch.Tensor:
        total = gradient.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total[share(len(total))]
