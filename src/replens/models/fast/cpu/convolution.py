"""Convolutions on the CPU by oneDNN with weights laid out once, or by matrix products where those are faster."""

from collections.abc import Callable
from functools import partial
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from replens.compute.small_maps import as_matrix, convolve
from replens.models.fast.cpu.winograd import Winograd

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "none": nn.Identity(),
    "relu": torch.relu_,
    "gelu": functional.gelu,
}
_LEAST_CHANNELS = 16
"""A stem, or a depthwise convolution, is no faster this way."""


def has_avx512() -> bool:
    """With these instructions oneDNN's direct convolution beats Winograd's method."""
    return torch.backends.cpu.get_cpu_capability() == "AVX512"


class Convolution(nn.Module):
    """`conv`, then perhaps adding a residual, then perhaps an activation, in one pass over memory.

    The first call, which must come from one thread, picks the method for the size of its input.
    """

    def __init__(self, conv: nn.Conv2d, activation: Literal["none", "relu", "gelu"] = "none") -> None:
        super().__init__()
        self._waiting = [conv]  # In a list, so that it is no part of the network.
        self.unfused: Callable[[Tensor], Tensor] | None = None
        self.activation = activation
        self.geometry = (conv.padding, conv.stride, conv.dilation, conv.groups)

    @staticmethod
    def suits(part: nn.Module) -> bool:
        if type(part) is not nn.Conv2d:
            return False
        plain = part.padding_mode == "zeros" and not isinstance(part.padding, str)
        return plain and (part.in_channels // part.groups >= _LEAST_CHANNELS or 1 < part.groups < part.in_channels)

    def forward(self, images: Tensor, residual: Tensor | None = None) -> Tensor:
        """`residual` may be overwritten."""
        if self._waiting:
            self._lay_out(self._waiting.pop(), images)
        if self.unfused is not None:
            output = self.unfused(images)
            output = output if residual is None else output.add_(residual)
            return _ACTIVATIONS[self.activation](output)
        operands = images, self.packed, self.offset, *self.geometry
        after: tuple[str, list[float], str] = self.activation, [], "none" if self.activation == "gelu" else ""
        if residual is None:
            return torch.ops.mkldnn._convolution_pointwise(*operands, *after)
        return torch.ops.mkldnn._convolution_pointwise_.binary(residual, *operands, "add", 1.0, *after)

    def _lay_out(self, conv: nn.Conv2d, images: Tensor) -> None:
        weight = conv.weight.detach()
        self.offset = weight.new_zeros(len(weight)) if conv.bias is None else conv.bias.detach()
        if whole := as_matrix(conv, images.shape[2:]):
            self.unfused = partial(convolve, matrix=whole[0].detach(), shape=whole[1], bias=self.offset)
        elif not has_avx512() and Winograd.wins(conv, *images.shape[2:]):
            self.unfused = Winograd(weight, self.offset)
        else:
            self.packed = torch.ops.mkldnn._reorder_convolution_weight(weight, *self.geometry, list(images.shape))
