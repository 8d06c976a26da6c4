"""The float32 back end for the CPU: oneDNN with weights laid out once, or Winograd's method where that is faster."""

import torch
from torch import Tensor, nn

from replens.models.fast.winograd import Winograd

_LEAST_CHANNELS = 16
"""A stem, or a depthwise convolution, is no faster this way."""
_USUAL_ROWS = 1000
"""A hint for laying out a linear layer's weights: about the tokens of one chunk of images."""


def use_kernels(module: nn.Module) -> None:
    """Replace, in place, each layer that has a faster form."""
    for name, part in list(module.named_modules()):
        if hasattr(part, "qkv_bias_separate"):  # Otherwise timm's EVA and BEiT go round their own linear layer.
            vars(part)["qkv_bias_separate"] = True
        if type(part) is nn.Conv2d and Convolution.suits(part):
            module.set_submodule(name, Convolution(part))
        elif type(part) is nn.Linear:
            module.set_submodule(name, Product(part))


def has_avx512() -> bool:
    """With these instructions oneDNN's direct convolution beats Winograd's method."""
    return torch.backends.cpu.get_cpu_capability() == "AVX512"


class Convolution(nn.Module):
    """`conv`, by the method that suits the size of its first input. That call must come from one thread."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self._waiting = [conv]  # In a list, so that it is no part of the network.
        self.winograd: Winograd | None = None
        self.geometry = (conv.padding, conv.stride, conv.dilation, conv.groups)
        self.offset = torch.zeros(conv.out_channels) if conv.bias is None else conv.bias.detach()

    @staticmethod
    def suits(conv: nn.Conv2d) -> bool:
        plain = conv.padding_mode == "zeros" and not isinstance(conv.padding, str)
        return plain and (conv.in_channels // conv.groups >= _LEAST_CHANNELS or 1 < conv.groups < conv.in_channels)

    def forward(self, images: Tensor) -> Tensor:
        if self._waiting:
            self._lay_out(self._waiting.pop(), images)
        if self.winograd:
            return self.winograd(images)
        return torch.ops.mkldnn._convolution_pointwise(images, self.packed, self.offset, *self.geometry, "none", [], "")

    def _lay_out(self, conv: nn.Conv2d, images: Tensor) -> None:
        weight = conv.weight.detach()
        if not has_avx512() and Winograd.wins(conv, *images.shape[2:]):
            self.winograd = Winograd(weight, self.offset)
        else:
            self.packed = torch.ops.mkldnn._reorder_convolution_weight(weight, *self.geometry, list(images.shape))


class Product(nn.Module):
    """A linear layer, which on many processors is twice as fast this way as by the BLAS library."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = linear.weight, linear.bias  # Some library code reads these itself.
        self.packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), _USUAL_ROWS)

    def forward(self, tokens: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(tokens, self.packed, self.bias, "none", [], "")
