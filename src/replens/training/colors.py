"""SimCLR's colour distortion of a batch: by `views.jitter` on the host, or all at once on a GPU."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torchvision.transforms.v2.functional import rgb_to_grayscale

from replens.models.preprocessing import IMAGENET_MEAN, IMAGENET_STD
from replens.views.filters import as_rgb, luma
from replens.views.jitter import GREY_CHANCE, JITTER_CHANCE, STRONG, UNCHANGED, changed


class Distortions(NamedTuple):
    """SimCLR's colour distortion for many images: each one's amounts, their order, and whether it then turns grey."""

    amounts: np.ndarray
    orders: np.ndarray
    grey: np.ndarray

    @classmethod
    def draw(cls, rng: np.random.Generator, count: int, strength: float) -> Self:
        spread = strength * STRONG
        amounts = rng.uniform(np.maximum(UNCHANGED - spread, [0, 0, 0, -0.5]), UNCHANGED + spread, (count, 4))
        amounts[rng.random(count) >= JITTER_CHANCE] = UNCHANGED
        return cls(amounts, rng.random((count, 4)).argsort(1), rng.random(count) < GREY_CHANCE)

    def take(self, rows: slice) -> Self:
        return type(self)(self.amounts[rows], self.orders[rows], self.grey[rows])

    def apply(self, images: np.ndarray) -> None:
        """Overwrite uint8 `images`, count x height x width x 3."""
        for image, amounts, order, grey in zip(images, *(field.tolist() for field in self), strict=True):
            if amounts != UNCHANGED:
                image[:] = changed(image, amounts, order)
            if grey:
                image[:] = as_rgb(luma(image))


def sent(values: np.ndarray, device: torch.device) -> Tensor:
    """`values` on the device, without waiting for the work that is queued there."""
    tensor = torch.from_numpy(values)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def network_input(images: Tensor, distortions: Sequence[Distortions]) -> Tensor:
    """Distorted and normalised floats from uint8 `images`, both count x height x width x 3, without 8-bit rounding."""
    amounts, orders, grey = (np.concatenate(field) for field in zip(*distortions, strict=True))
    by_step = np.take_along_axis(amounts, orders, 1).T
    constants = np.array([IMAGENET_MEAN, IMAGENET_STD, [3, 5, 7]], np.float32)
    mean, std, primaries = sent(constants, images.device)[:, :, None, None]
    x = images.permute(0, 3, 1, 2) / 255
    for amount, kind in zip(by_step, orders.T, strict=True):
        # Brightness, contrast and saturation each blend the image with another: black, its mean luma, or its luma.
        factor = np.where(kind == 3, 1, amount)
        weights = np.array([factor, (1 - factor) * (kind == 1), (1 - factor) * (kind == 2), 6 * amount], np.float32)
        own, of_mean, of_luma, sixths = sent(weights, x.device)[:, :, None, None, None]
        lumas = rgb_to_grayscale(x)
        x = (own * x + (of_mean * lumas.mean((2, 3), keepdim=True) + of_luma * lumas)).clamp_(0, 1)
        turned = sent(np.flatnonzero(kind == 3), x.device)
        x[turned] = _turn_hue(x[turned], (primaries - sixths[turned]) % 6 - 3)
    x = torch.where(sent(grey, x.device)[:, None, None, None], rgb_to_grayscale(x), x)
    return ((x - mean) / std).permute(0, 2, 3, 1).contiguous()


def _turn_hue(x: Tensor, centres: Tensor) -> Tensor:
    """The round trip through HSV. `centres` are the hues, in sixths of a turn, that become pure red, green and blue.

    A turn keeps each pixel's largest and smallest value. A channel takes the largest within a sixth of a turn of its
    centre, the smallest beyond a third, and falls linearly between.
    """
    red, green, blue = x.split(1, 1)
    low = x.amin(1, keepdim=True)
    chroma = x.amax(1, keepdim=True) - low
    hue = torch.copysign((green - low + blue - red) / (chroma + 1e-12) + 1, green - blue)
    nearness = ((hue - centres).abs() - 3).abs().clamp(1, 2) - 1
    return low + nearness * chroma
