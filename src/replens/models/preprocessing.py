"""How a picture becomes a model's input."""

from dataclasses import asdict, dataclass, replace
from typing import Self

import numpy as np
from PIL import Image

from replens.core.cropping import resized_square
from replens.core.errors import InputError, unknown_name
from replens.core.hashing import fingerprint
from replens.core.section import Record

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
_MODES = ("center", "squash", "border")
_THUMBNAIL = 64


@dataclass(frozen=True)
class Preprocessing:
    """Resize to `resize`, crop the central `size` square, scale to [0, 1] and normalise.

    `mode` says what is resized: the shorter side (`center`), both sides (`squash`), or the longer side, with the mean
    colour around it (`border`). An odd margin is halved as torchvision does, or rounded down with `floor_offset`.
    """

    size: int = 224
    resize: int = 256
    interpolation: str = "bilinear"
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    mode: str = "center"
    floor_offset: bool = False

    def __post_init__(self) -> None:
        for name in ("mean", "std"):
            object.__setattr__(self, name, tuple(float(value) for value in getattr(self, name)))
        if min(self.size, self.resize) < 1 or len(self.mean) != 3 or len(self.std) != 3 or min(self.std) <= 0:
            raise InputError(f"Preprocessing needs positive sizes, three means and three positive stds; got {self}.")
        if self.interpolation not in (filters := [kind.name.lower() for kind in Image.Resampling]):
            raise unknown_name("interpolation", self.interpolation, filters)
        if self.mode not in _MODES:
            raise unknown_name("crop mode", self.mode, _MODES)

    @classmethod
    def standard(cls, size: int = 224) -> Self:
        """ImageNet's evaluation view, 256 then 224, scaled to `size`."""
        return cls(size, round(size * 256 / 224))

    @classmethod
    def trained_at(cls, size: int) -> Self:
        """The view for a network trained at `size`: the standard one, but thumbnails have no margin to lose."""
        return cls(size, size) if size <= _THUMBNAIL else cls.standard(size)

    def at(self, size: int | None) -> Self:
        """The same view at another size."""
        if size is None or size == self.size:
            return self
        return replace(self, size=size, resize=round(size * self.resize / self.size))

    def record(self) -> Record:
        return asdict(self) | {"mean": list(self.mean), "std": list(self.std)}

    @property
    def input_key(self) -> str:
        border = self.mean if self.mode == "border" else None
        return fingerprint(self.size, self.resize, self.interpolation, self.mode, self.floor_offset, border)

    def prepare(self, image: Image.Image, crop: bool = True) -> np.ndarray:
        """The uint8 H x W x 3 pixels that the model sees. Normalising is left to the device."""
        resample = Image.Resampling[self.interpolation.upper()]
        if not crop:
            return np.asarray(image.resize((self.size, self.size), resample))
        width, height = self._resized(*image.size)
        left, top = self._offset(width), self._offset(height)
        if self.mode != "border":
            return resized_square(image, (width, height), left, top, self.size, resample)
        canvas = Image.new("RGB", (self.size, self.size), tuple(round(255 * value) for value in self.mean))
        canvas.paste(image.resize((width, height), resample), (-left, -top))
        return np.asarray(canvas)

    def _resized(self, width: int, height: int) -> tuple[int, int]:
        if self.mode == "squash":
            return self.resize, self.resize
        if self.mode == "border":
            ratio = max(width, height) / self.resize
            return max(1, round(width / ratio)), max(1, round(height / ratio))
        short = min(width, height)
        return int(self.resize * width / short), int(self.resize * height / short)

    def _offset(self, length: int) -> int:
        margin = length - self.size
        if margin < 0:
            return -(-margin // 2)
        return margin // 2 if self.floor_offset else round(margin / 2)


def fixed_images() -> list[Image.Image]:
    """Two pictures, one wide and one tall, with coarse and fine detail, on which code is checked and fingerprinted."""
    random = np.random.RandomState(0)  # This generator's stream is frozen across NumPy versions.
    pictures = []
    for size in ((333, 250), (190, 301)):
        coarse = Image.fromarray(random.randint(0, 224, (6, 6, 3)).astype(np.uint8))
        smooth = np.asarray(coarse.resize(size, Image.Resampling.BILINEAR))
        pictures.append(Image.fromarray(smooth + random.randint(0, 32, smooth.shape).astype(np.uint8)))
    return pictures
