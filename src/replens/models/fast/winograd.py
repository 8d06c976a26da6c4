"""3 x 3 convolution by Winograd's F(4 x 4, 3 x 3), which needs a quarter of the multiplications.

Lavin and Gray 2016: each 6 x 6 tile d and filter g give the 4 x 4 outputs A'[(G g G') * (B' d B)]A. Over channels, the
middle product is 36 matrix products. The outer transforms are sparse sums of pixels, so one `embedding_bag` each does
the padding, tiling, arithmetic and reordering in a single pass over memory.
"""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

# Interpolation at 0, 1, -1, 2, -2 and infinity.
_B = np.array(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_G = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_A = np.array([[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]])
_EVERY_OUTPUT = 7
"""The product (1, 1), which enters each output with weight 1 and so can carry the bias."""
_TILES_AT_ONCE = 96
_LEAST_CHANNELS = 64
_MOST_PIXELS = 128 * 128

Sums = tuple[Tensor, Tensor, Tensor]


class Winograd(nn.Module):
    """For stride 1, padding 1 and channels-last float32 input on the CPU."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        outputs, inputs = weight.shape[:2]
        taps = weight.permute(2, 3, 1, 0).reshape(9, -1)
        self.filters = (torch.from_numpy(np.kron(_G, _G)).float() @ taps).view(36, inputs, outputs)
        self.bias = bias

    @staticmethod
    def wins(conv: nn.Conv2d, height: int, width: int) -> bool:
        """It needs channels enough to repay the transforms, well-filled tiles, and a map whose tables stay small."""
        plain = (conv.kernel_size, conv.stride, conv.padding, conv.dilation) == ((3, 3), (1, 1), (1, 1), (1, 1))
        wide = conv.groups == 1 and min(conv.in_channels, conv.out_channels) >= _LEAST_CHANNELS
        return plain and wide and 9 * _tiles(height) * _tiles(width) <= height * width <= _MOST_PIXELS

    def forward(self, images: Tensor) -> Tensor:
        count, channels, height, width = images.shape
        step = -(-count // max(1, count * _tiles(height) * _tiles(width) // _TILES_AT_ONCE))
        parts = []
        for part in images.permute(0, 2, 3, 1).split(step):
            into, back = _transforms(len(part), height, width)
            tiles = _add_up(part.reshape(-1, channels), into).view(-1, 36, channels)
            products = torch.bmm(tiles.transpose(0, 1), self.filters)
            products[_EVERY_OUTPUT] += self.bias
            parts.append(_add_up(products.flatten(0, 1), back))
        return (torch.cat(parts) if len(parts) > 1 else parts[0]).view(count, height, width, -1).permute(0, 3, 1, 2)


def _tiles(length: int) -> int:
    return -(-length // 4)


def _add_up(rows: Tensor, sums: Sums) -> Tensor:
    indices, offsets, weights = sums
    return functional.embedding_bag(
        indices, rows, offsets, mode="sum", per_sample_weights=weights, include_last_offset=True
    )


@lru_cache(maxsize=32)
def _transforms(count: int, height: int, width: int) -> tuple[Sums, Sums]:
    """From pixels (image, y, x) to (tile, a, b), and from products (a, b, tile) back to pixels."""
    down, across = _tiles(height), _tiles(width)
    image, i, j, a, b, u, v = np.ix_(*map(range, (count, down, across, 6, 6, 6, 6)))
    y, x = 4 * i + u - 1, 4 * j + v - 1
    inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
    into = _sparse((image * height + y) * width + x, _B[a, u] * _B[b, v] * inside)
    image, y, x, a, b = np.ix_(*map(range, (count, height, width, 6, 6)))
    back = _sparse((((a * 6 + b) * count + image) * down + y // 4) * across + x // 4, _A[y % 4, a] * _A[x % 4, b])
    return into, back


def _sparse(indices: np.ndarray, weights: np.ndarray) -> Sums:
    """The last two axes hold the terms of each sum."""
    indices, weights = (values.reshape(-1, 36) for values in np.broadcast_arrays(indices, weights))
    used = weights != 0
    offsets = np.concatenate([[0], used.sum(1).cumsum()])
    return torch.tensor(indices[used]).int(), torch.tensor(offsets).int(), torch.tensor(weights[used]).float()
