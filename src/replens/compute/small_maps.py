"""A convolution on a map smaller than its kernel, as one matrix product.

At 32 px a ResNet's last stages work on 2 x 2 and 1 x 1 maps, where most of a 3 x 3 kernel only ever meets padding.
"""

from functools import cache

import torch
from torch import Tensor, nn


def as_matrix(conv: nn.Conv2d, size: tuple[int, ...]) -> tuple[Tensor, tuple[int, int]] | None:
    """The weights that take a whole input map to a whole output map, and the output's shape; None if none would do."""
    ordinary = (conv.groups, conv.dilation, conv.padding_mode) == (1, (1, 1), "zeros") and not isinstance(
        conv.padding, str
    )
    if not ordinary or (found := _taps(size, conv.kernel_size, conv.stride, conv.padding)) is None:
        return None
    kernel = conv.weight.permute(0, 2, 3, 1).flatten(1, 2)
    return kernel.index_select(1, found[0]).view(-1, size[0] * size[1] * conv.in_channels), found[1]


def convolve(maps: Tensor, matrix: Tensor, shape: tuple[int, int], bias: Tensor | None) -> Tensor:
    """The convolution that `as_matrix` gave, channels-last."""
    out = (maps.permute(0, 2, 3, 1).flatten(1) @ matrix.T).view(len(maps), -1, *shape)
    return (out if bias is None else out + bias[:, None, None]).contiguous(memory_format=torch.channels_last)


@cache
def _taps(
    size: tuple[int, ...], kernel: tuple[int, ...], stride: tuple[int, ...], padding: tuple[int, ...]
) -> tuple[torch.Tensor, tuple[int, int]] | None:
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
