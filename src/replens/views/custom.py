"""A user's own view, made as repeatable and as safe to cache as a built-in one."""

import inspect
import random
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, cast

import numpy as np
from PIL import Image

from replens.core import registry
from replens.core.errors import InputError
from replens.core.hashing import fingerprint

if TYPE_CHECKING:
    import torch

Transform = Callable[..., object]

_GLOBAL_GENERATORS = threading.RLock()


def run(
    name: str, function: Transform, size: tuple[int, int], source: Image.Image | np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """What `function` makes of a copy of `source`, as uint8 RGB pixels of `size`, a width and a height."""
    with _seeded_globals(int(rng.integers(2**32))):
        result = function(source.copy(), rng)
    pixels = rgb_pixels(_from_tensor(cast("torch.Tensor", result)) if hasattr(result, "detach") else result)
    if pixels is None:
        raise InputError(
            f"The view {name!r} returned {describe(result)}; expected an 8-bit PIL image, a uint8 H x W x 3 array or a "
            "3 x H x W tensor with values from 0 to 1. Leave normalisation out: each model applies its own."
        )
    return np.array(Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR))


def on_pil_image(transform: Transform, pixels: np.ndarray, rng: np.random.Generator) -> object:
    return transform(Image.fromarray(pixels))


def name_of(transform: Transform) -> str:
    """The transform's own name, kept apart from the registered ones."""
    name = getattr(transform, "__name__", type(transform).__name__)
    if name == "<lambda>":
        return "custom"
    return f"custom_{name}" if name in registry.views else name


def identity(name: str, code: Transform, render: Callable[[Image.Image, int], np.ndarray]) -> str:
    """A key that changes with the view's source, its settings or its output on fixed images."""
    images = list(_fixed_images())
    render(images[0], 0)  # It may import torch, whose generator is seeded only from then on.
    first = fingerprint(list(map(render, images, range(len(images)))))
    if first != fingerprint(list(map(render, images, range(len(images))))):
        raise InputError(
            f"The view {name!r} gave different pixels for the same image and seed, so its results could not be "
            "repeated. Draw from the global generator of torch, NumPy or random, or register it and use its rng."
        )
    source = None
    with suppress(OSError, TypeError):  # Built into C, or typed at a prompt.
        source = inspect.getsource(code if inspect.isroutine(code) else type(code))
    return fingerprint(first, source, _settings(code))


def rgb_pixels(image: object) -> np.ndarray | None:
    """An 8-bit PIL image or a uint8 array, colour or grey, as contiguous H x W x 3 pixels; None for anything else."""
    if isinstance(image, Image.Image) and not image.mode.startswith(("I", "F")):
        image = np.asarray(image.convert("RGB"))
    if not isinstance(image, np.ndarray) or image.dtype != np.uint8 or image.ndim < 2 or not image.size:
        return None
    if image.shape[2:] in ((), (1,)):
        return np.atleast_3d(image).repeat(3, axis=2)
    return np.ascontiguousarray(image) if image.shape[2:] == (3,) else None


def describe(value: object) -> str:
    """What a value that is no image is instead, for a message."""
    if isinstance(value, Image.Image):
        return f"a PIL image of mode {value.mode} and size {value.size}"
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        return f"{value.dtype} of shape {tuple(value.shape)}"
    return f"a {type(value).__name__}"


def _from_tensor(tensor: "torch.Tensor") -> np.ndarray | None:
    if tensor.ndim != 3:
        return None
    tensor = tensor.detach().cpu().permute(1, 2, 0)
    if not tensor.is_floating_point():
        return tensor.numpy()
    levels = (tensor.float() * 255).round()
    return levels.byte().numpy() if ((levels >= 0) & (levels <= 255)).all() else None


@contextmanager
def _seeded_globals(seed: int) -> Iterator[None]:
    """Seed the generators that transforms draw from, for one thread at a time, and put them back afterwards."""
    with _GLOBAL_GENERATORS, ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())
        # The three are all Mersenne Twisters, which one seed would make draw alike.
        random.seed(seed)
        np.random.seed(seed ^ 1)
        if "torch" in sys.modules:
            generator = sys.modules["torch"].default_generator
            restore.callback(generator.set_state, generator.get_state())
            generator.manual_seed(seed ^ 2)
        yield


def _fixed_images() -> Iterator[Image.Image]:
    """Noise, which shows any move or blur, and smooth colours over dark, light and full ranges."""
    rng = np.random.default_rng(0)
    for cells, low, high in [(96, 0, 256), (4, 0, 256), (12, 0, 80), (12, 176, 256)]:
        colors = rng.integers(low, high, (cells, cells, 3), np.uint8)
        yield Image.fromarray(colors).resize((128, 96), Image.Resampling.BILINEAR)


def _settings(code: Transform) -> str:
    """The plain values that the code reads. A few images would miss a change in a rarely taken branch."""
    if inspect.isfunction(code):
        seen = inspect.getclosurevars(code)
        values = {**seen.globals, **seen.nonlocals, **(code.__kwdefaults__ or {}), "": code.__defaults__}
    else:
        values = {**getattr(code, "__dict__", {}), "": repr(code)}
    plain = sorted(
        (name, repr(value)) for name, value in values.items() if isinstance(value, int | float | str | tuple)
    )
    return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(plain))
