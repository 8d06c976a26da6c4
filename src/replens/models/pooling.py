"""From a layer's output to features."""

import math

import torch
from torch import Tensor
from torch.nn import functional

_VISSL_WINDOWS = {112: (10, 10, 4), 56: (16, 8, 0), 28: (13, 5, 0), 14: (8, 3, 0), 7: (6, 1, 0)}
"""By the side of a map at 224 px: kernel, stride and padding. Padding counts in the mean."""
_GRIDS = {112: 12, 56: 6, 28: 4, 14: 3, 7: 2}


def pool(output: Tensor, layout: str, how: str, prefix_tokens: int, image_size: int) -> Tensor:
    """(n, c) for `mean` and `cls`, (n, 2c) for both, (n, c, h, w) for the rest. In float32, on its own memory."""
    if how == "cls":
        return output[:, 0].float().clone()
    grid = _as_map(output.float(), layout, prefix_tokens)
    if how == "mean":
        return grid.mean((2, 3))
    if how == "cls+mean":
        return torch.cat([output[:, 0].float(), grid.mean((2, 3))], 1)
    if how == "none":
        return grid.clone()
    height, width = grid.shape[2:]
    if image_size == 224 and height == width and height in _VISSL_WINDOWS:
        return functional.avg_pool2d(grid, *_VISSL_WINDOWS[height])
    # Elsewhere, as many windows as the VISSL stage with the nearest stride has.
    side = _GRIDS[min(_GRIDS, key=lambda known: abs(math.log(known / 224 * image_size / height)))]
    maps = grid.cpu() if grid.is_mps else grid  # There, windows must divide the map evenly.
    return functional.adaptive_avg_pool2d(maps, (min(side, height), min(side, width))).to(grid.device)


def default_features(output: Tensor, layout: str, prefix_tokens: int) -> Tensor:
    """A module's final output as one vector for each image."""
    return pool(output, layout, "cls" if layout == "class+patches" else "mean", prefix_tokens, 0)


def _as_map(output: Tensor, layout: str, prefix_tokens: int) -> Tensor:
    if layout == "vector":
        return output[:, :, None, None]
    if layout == "map":
        return output
    if layout == "map-last":
        return output.permute(0, 3, 1, 2)
    patches = (output if layout == "patches" else output[:, prefix_tokens:]).transpose(1, 2)
    side = math.isqrt(patches.shape[2])
    return patches.unflatten(2, (side, side) if side * side == patches.shape[2] else (-1, 1))
