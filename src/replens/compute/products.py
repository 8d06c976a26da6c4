"""Matrix products by the fastest route that torch has on this processor."""

from contextlib import AbstractContextManager, nullcontext

import scipy.linalg
import torch
from torch import Tensor

from replens.compute.device import cuda_arithmetic

# On AMD processors torch's default library leaves AVX-512 unused, and oneDNN is twice as fast.
_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
MANY_ROWS = 50_000
_LEAST_WORK = 1 << 21  # multiplications that repay the call


def product(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b.T`. It is fastest when `a` lies in row order."""
    if _ONEDNN and a.is_cpu and a.dtype == torch.float32 and len(a) * b.numel() >= _LEAST_WORK:
        b = b if b.T.is_contiguous() else b.contiguous()  # gaps between rows would make it 2,000 times slower
        return torch.ops.mkldnn._linear_pointwise(a, b, None, "none", [], "")
    return a @ b.T


def gram(a: Tensor) -> Tensor:
    """`a @ a.T`, computing little more than one triangle."""
    if len(a) < (256 if a.is_cpu else 2048):
        return product(a, a)
    a = a.contiguous()
    half = len(a) // 32 * 16
    whole = a.new_empty(len(a), len(a))
    whole[:half, :half], whole[half:, half:] = gram(a[:half]), gram(a[half:])
    whole[:half, half:] = corner = product(a[:half], a[half:])
    whole[half:, :half] = corner.T
    return whole


def eigh(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """The ascending eigenvalues of a symmetric matrix, which may be overwritten, and its eigenvectors as columns."""
    if not matrix.is_cpu or len(matrix) < 768:
        return torch.linalg.eigh(matrix)
    # On AMD processors SciPy's library is half as fast again as torch's.
    values, vectors = scipy.linalg.eigh(matrix.numpy().T, overwrite_a=True, check_finite=False, driver="evd")
    return torch.from_numpy(values), torch.from_numpy(vectors)


def rounded_products(device: torch.device, rows: int) -> AbstractContextManager[None]:
    """Within this, a GPU multiplies in TF32 if there are so many `rows` that the rounding averages out."""
    return cuda_arithmetic("tf32") if device.type == "cuda" and rows > MANY_ROWS else nullcontext()


def has_fast_int8(device: torch.device) -> bool:
    """Whether `device` multiplies 8-bit integers several times as fast as float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return _ONEDNN and bool(torch.backends.mkldnn.enabled) and torch.cpu._is_vnni_supported()
