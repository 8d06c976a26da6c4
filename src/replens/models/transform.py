"""A user's own preprocessing: any function from a PIL image to a tensor."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import Image

from replens.core.errors import InputError
from replens.core.hashing import fingerprint
from replens.core.section import Record
from replens.models.preprocessing import fixed_images

Step = Callable[[Image.Image], object]
_REPEATS = 12


class Transform:
    """Known by what it makes of fixed pictures, since its code cannot be compared."""

    def __init__(self, function: Step) -> None:
        self._function = function
        pictures = fixed_images()
        try:
            with torch.random.fork_rng([]):
                wide, tall = (self.prepare(picture) for picture in pictures)
                steady = all(np.array_equal(wide, self.prepare(pictures[0])) for _ in range(_REPEATS))
        except Exception as error:
            raise InputError(f"preprocess must turn a PIL image into one tensor, but it failed: {error}") from error
        if not steady:
            raise InputError("preprocess is random: one image gave two results. Pass the evaluation transform.")
        if wide.ndim != 3 or wide.shape != tall.shape:
            raise InputError(
                f"preprocess must give every image the same (channels, height, width), but two images gave "
                f"{wide.shape} and {tall.shape}. Resize to a fixed size or crop, and end with ToTensor."
            )
        self._shape = wide.shape
        self.size = min(wide.shape[1:])
        self.input_key = fingerprint(wide, tall, self.prepare(pictures[0], crop=False))

    def record(self) -> Record:
        name = getattr(self._function, "__name__", type(self._function).__name__)
        return {"function": name, "size": self.size, "input_key": self.input_key}

    def prepare(self, image: Image.Image, crop: bool = True) -> np.ndarray:
        """What the function returns, as float32. Without `crop`, a `Compose` skips its centre crop."""
        value: Any = image
        steps = [self._function]
        if not crop and hasattr(self._function, "transforms"):
            steps = [self._whole(step) for step in self._function.transforms]
        for step in steps:
            value = step(value)
        if hasattr(value, "keys"):  # A transformers image processor returns a batch of one.
            value = value["pixel_values"][0]
        return np.asarray(value, np.float32)

    def _whole(self, step: Step) -> Step:
        from torchvision.transforms import InterpolationMode, Resize

        if type(step).__name__ in ("Resize", "CenterCrop"):
            return Resize(self._shape[1:], getattr(step, "interpolation", InterpolationMode.BILINEAR))
        return step
