"""Counting the arithmetic of a forward pass."""

from collections.abc import Callable, Mapping, Sequence

from torch import Tensor
from torch.overrides import TorchFunctionMode


class OperationCounter(TorchFunctionMode):
    """Counts two operations for each multiply-add in convolutions, matrix products and attention.

    It agrees with torch's `FlopCounterMode`, which takes longer to start than a small network takes to run.
    """

    total = 0

    def __torch_function__(
        self, func: Callable[..., Tensor], types: object, args: Sequence[Tensor] = (), kwargs: Mapping | None = None
    ) -> object:
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "")
        operands = [*args, *(kwargs or {}).values()]
        if name in ("conv1d", "conv2d", "conv3d", "linear"):
            self.total += 2 * result.numel() * operands[1].shape[1:].numel()
        elif name in ("matmul", "__matmul__", "bmm", "mm"):
            self.total += 2 * result.numel() * operands[0].shape[-1]
        elif name == "scaled_dot_product_attention":
            query, key = operands[:2]
            self.total += 2 * (query.numel() + result.numel()) * key.shape[-2]
        elif name == "multi_head_attention_forward":
            query, key = operands[:2]
            self.total += 4 * (query.numel() + key.numel()) * query.shape[-1] + 4 * query.numel() * len(key)
        return result
