"""The float32 back end for the CPU: oneDNN with weights laid out once, or Winograd's method where that is faster."""

import torch
from torch import Tensor, nn

from replens.compute.small_maps import as_matrix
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
            module.set_submodule(name, Product(part.weight, part.bias))


def has_avx512() -> bool:
    """With these instructions oneDNN's direct convolution beats Winograd's method."""
    return torch.backends.cpu.get_cpu_capability() == "AVX512"


class Convolution(nn.Module):
    """`conv`, by the method that suits the size of its first input. That call must come from one thread."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self._waiting = [conv]  # In a list, so that it is no part of the network.
        self.other_method: nn.Module | None = None
        self.geometry = (conv.padding, conv.stride, conv.dilation, conv.groups)
        self.offset = torch.zeros(conv.out_channels) if conv.bias is None else conv.bias.detach()

    @staticmethod
    def suits(conv: nn.Conv2d) -> bool:
        plain = conv.padding_mode == "zeros" and not isinstance(conv.padding, str)
        return plain and (conv.in_channels // conv.groups >= _LEAST_CHANNELS or 1 < conv.groups < conv.in_channels)

    def forward(self, images: Tensor) -> Tensor:
        if self._waiting:
            self._lay_out(self._waiting.pop(), images)
        if self.other_method:
            return self.other_method(images)
        return torch.ops.mkldnn._convolution_pointwise(images, self.packed, self.offset, *self.geometry, "none", [], "")

    def _lay_out(self, conv: nn.Conv2d, images: Tensor) -> None:
        weight = conv.weight.detach()
        if found := as_matrix(conv, images.shape[2:]):
            self.other_method = WholeMap(*found, self.offset)
        elif not has_avx512() and Winograd.wins(conv, *images.shape[2:]):
            self.other_method = Winograd(weight, self.offset)
        else:
            self.packed = torch.ops.mkldnn._reorder_convolution_weight(weight, *self.geometry, list(images.shape))


class WholeMap(nn.Module):
    """A convolution on a very small map, from the weights that `as_matrix` gives."""

    def __init__(self, matrix: Tensor, shape: tuple[int, int], bias: Tensor) -> None:
        super().__init__()
        by_pixel = matrix.unflatten(0, (len(bias), -1)).transpose(0, 1)
        self.product = Product(by_pixel.flatten(0, 1), bias.repeat(len(by_pixel)))
        self.shape = shape

    def forward(self, maps: Tensor) -> Tensor:
        rows = self.product(maps.permute(0, 2, 3, 1).flatten(1))
        return rows.view(len(maps), *self.shape, -1).permute(0, 3, 1, 2)


class Product(nn.Module):
    """A linear layer, which on many processors is twice as fast this way as by the BLAS library."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.weight, self.bias = weight, bias  # Some library code reads these itself.
        self.packed = torch.ops.mkldnn._reorder_linear_weight(weight.detach(), _USUAL_ROWS)

    def forward(self, tokens: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(tokens, self.packed, self.bias, "none", [], "")
