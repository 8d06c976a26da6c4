"""A convolution on a map smaller than its kernel, as one matrix product.

At 32 px a ResNet's last stages work on 2 x 2 and 1 x 1 maps, where most of a 3 x 3 kernel only ever meets padding.
"""

from functools import cache

import torch
from torch import Tensor, nn


def speed_up_small_maps(model: nn.Module) -> None:
    for module in model.modules():
        if type(module) is nn.Conv2d and _is_ordinary(module):
            module.__class__ = _SmallMapConv2d


def _is_ordinary(conv: nn.Conv2d) -> bool:
    dense = conv.groups == 1 and conv.dilation == (1, 1)
    return dense and conv.padding_mode == "zeros" and not isinstance(conv.padding, str)


class _SmallMapConv2d(nn.Conv2d):
    """A `Conv2d` with the same weights and results, which on very small maps skips the products with padding."""

    def forward(self, maps: Tensor) -> Tensor:
        found = _taps(maps.shape[2:], self.kernel_size, self.stride, self.padding)
        if found is None:
            return super().forward(maps)
        taps, shape = found
        inputs = maps.permute(0, 2, 3, 1).flatten(1)
        kernel = self.weight.permute(0, 2, 3, 1).flatten(1, 2)
        matrix = kernel.index_select(1, taps).view(-1, inputs.shape[1])
        out = (inputs @ matrix.T).view(len(maps), -1, *shape)
        if self.bias is not None:
            out = out + self.bias[:, None, None]
        return out.contiguous(memory_format=torch.channels_last)


@cache
def _taps(
    size: tuple[int, ...], kernel: tuple[int, ...], stride: tuple[int, ...], padding: tuple[int, ...]
) -> tuple[Tensor, tuple[int, int]] | None:
    """The kernel position that joins each output pixel to each input pixel, and the output's shape.

    None unless every output pixel sees the whole input.
    """
    axes = []
    for n, k, s, p in zip(size, kernel, stride, padding, strict=True):
        if n > k:
            return None
        starts = torch.arange(-p, n + p - k + 1, s)
        offsets = torch.arange(n) - starts[:, None]
        if offsets.min() < 0 or offsets.max() >= k:
            return None
        axes.append(offsets)
    down, across = axes
    return (down[:, None, :, None] * kernel[1] + across[None, :, None, :]).flatten(), (len(down), len(across))
