"""Matrix products by the fastest route that torch has on this processor."""

import torch
from torch import Tensor

# On AMD processors torch's default library leaves AVX-512 unused, and oneDNN is twice as fast.
_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
_LEAST_WORK = 1 << 22  # multiplications that repay the call
_LEAST_SIDE = 64  # of `b`, to repay copying `a` and the result
_LEAST_REUSE = 256  # uses of each value that repay copying a matrix into row order


def product(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b.T`. It is fastest when both lie in row order and `a` is the smaller."""
    worthwhile = (
        len(a) * b.numel() >= _LEAST_WORK
        and min(b.shape) >= _LEAST_SIDE
        and (a.stride(1) == 1 or len(b) >= _LEAST_REUSE)
        and (b.is_contiguous() or len(a) >= _LEAST_REUSE)
    )
    if _ONEDNN and worthwhile and a.is_cpu and a.dtype == torch.float32:
        return torch.nn.functional.linear(a.contiguous().to_mkldnn(), b.contiguous()).to_dense()
    return a @ b.T


def gram(a: Tensor) -> Tensor:
    """`a @ a.T`, computing little more than one triangle."""
    if len(a) < 256:
        return product(a, a)
    a = a.contiguous()
    half = len(a) // 32 * 16
    whole = a.new_empty(len(a), len(a))
    whole[:half, :half], whole[half:, half:] = gram(a[:half]), gram(a[half:])
    whole[:half, half:] = corner = product(a[:half], a[half:])
    whole[half:, :half] = corner.T
    return whole


def coarse_dtype(device: torch.device) -> torch.dtype | None:
    """A 16-bit type whose products are at least twice as fast as float32's on `device`, if there is one."""
    if device.type == "cuda":
        return torch.float16 if torch.cuda.get_device_capability(device) >= (7, 0) else None
    return torch.bfloat16 if _ONEDNN and torch.cpu.get_capabilities().get("avx512_bf16") else None
