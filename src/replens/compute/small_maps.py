"""A convolution on a map smaller than its kernel, as one matrix product.

At 32 px a ResNet's last stages work on 2 x 2 and 1 x 1 maps, where most of a 3 x 3 kernel only ever meets padding.
"""

from functools import cache

import torch
from torch import Tensor, nn


def as_matrix(conv: nn.Conv2d, size: tuple[int, ...]) -> tuple[Tensor, tuple[int, int]] | None:
    """The weights that take a whole input map to a whole output map, and the output's shape; None if none would do.

    The rows run by output channel and then pixel, and the columns by input pixel and then channel.
    """
    dense = conv.groups == 1 and conv.dilation == (1, 1)
    if not dense or conv.padding_mode != "zeros" or isinstance(conv.padding, str):
        return None
    found = _taps(size, conv.kernel_size, conv.stride, conv.padding)
    if found is None:
        return None
    taps, shape = found
    kernel = conv.weight.permute(0, 2, 3, 1).flatten(1, 2)
    return kernel.index_select(1, taps).view(-1, size[0] * size[1] * conv.in_channels), shape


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
