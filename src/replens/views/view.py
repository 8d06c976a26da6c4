"""From a name or a user's transform to pixels, with the key under which their features are cached."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from PIL import Image

from replens.core import hashing, registry
from replens.core.errors import InputError, unknown_name, whole_number
from replens.core.registry import Entry
from replens.views import custom, framing
from replens.views.framing import MAX_SIDE
from replens.views.standard import SEVERITIES

_RELEASED_JPEG_QUALITY = 85


@dataclass(frozen=True)
class View:
    """One way of showing images to a model, at one size and seed. `get_view` makes it."""

    name: str
    size: int
    key: str
    seed: int = field(compare=False)
    on_canvas: bool
    random: bool
    _draw: Callable[..., np.ndarray] = field(compare=False, repr=False)

    def render(self, image: Image.Image, canvas: np.ndarray | None, digest: int) -> np.ndarray:
        """This view of an RGB image whose content key is `digest`, as new uint8 `size` x `size` x 3 pixels.

        `canvas` is the image's canvas at this size, if the caller has it. It is never changed.
        """
        rng = _generator(self.seed, digest, self.name)
        if not self.on_canvas:
            return self._draw(image, rng)
        return self._draw(framing.canvas(image, self.size) if canvas is None else canvas, rng)


AS_STORED = View("as stored", 224, "as stored", 0, False, False, lambda image, rng: np.asarray(image))
"""For files that are a corrupted canvas already, and so must reach the model whole."""


def get_view(
    spec: str | Callable[..., object] | View, size: int = 224, seed: int = 0, *, name: str | None = None
) -> View:
    """The view for a name (`rotation`), a corruption and severity (`fog:3`) or a transform of PIL images.

    `size` is the canvas's side, and `name` names a transform. A `View` is returned as it is.
    """
    if isinstance(spec, View):
        return spec
    size, seed = whole_number("The image size", size, 1, MAX_SIDE), whole_number("The seed", seed)
    if isinstance(spec, str):
        return _registered(spec, size, seed)
    if not callable(spec):
        raise InputError(f"A view is a name such as 'fog:3' or a function of a PIL image, not {spec!r}.")
    for entry in registry.views.added():
        if entry.value is spec:
            return _registered(entry.name, size, seed)
    name = name or custom.name_of(spec)
    draw = partial(custom.run, name, partial(custom.on_pil_image, spec), (size, size))
    return _keyed(View(name, size, "", seed, True, True, draw), spec)


def corrupt(image: np.ndarray | Image.Image, name: str, severity: int = 3, seed: int = 0) -> np.ndarray:
    """An image under one corruption. Unlike the view of the same name, it does not pass through JPEG.

    Args:
        image: A uint8 array, H x W x 3 or grey, or a PIL image.
        name: One of the 15 corruptions, such as `fog`, or a registered one.
        severity: From 1 to 5.
        seed: With the image's pixels, it decides the random draws.

    Returns:
        New uint8 pixels, H x W x 3.

    Example:
        >>> foggy = replens.corrupt(image, "fog", severity=3, seed=0)
    """
    entry = registry.views.entry(name) if isinstance(name, str) and name in registry.views else None
    if entry is None or "family" not in entry.properties:
        valid = [entry.name for entry in registry.views.entries() if "family" in entry.properties]
        raise unknown_name("corruption", str(name), valid)
    severity = _severity(name, severity)
    pixels = custom.rgb_pixels(image)
    if pixels is None:
        raise InputError(
            f"The image is {custom.describe(image)}; expected an 8-bit PIL image or a uint8 array, H x W x 3 or H x W. "
            "Values from 0 to 1 convert with (image * 255).round().astype('uint8')."
        )
    height, width = pixels.shape[:2]
    if max(height, width) > MAX_SIDE:
        raise InputError(f"The image is {height:,} x {width:,}; the limit is {MAX_SIDE:,} pixels a side. Resize it.")
    rng = _generator(whole_number("The seed", seed), hashing.digest(pixels.data), f"{name}:{severity}")
    return _function(entry, (width, height), severity)(pixels, rng)


def _registered(text: str, size: int, seed: int) -> View:
    name, colon, level = (text, "", "") if text in registry.views else text.partition(":")
    entry = registry.views.entry(name)
    on_canvas = entry.properties.get("on_canvas", True)
    if "family" in entry.properties:
        if not colon:
            raise InputError(f"The corruption {name!r} needs a severity from 1 to 5, as in '{name}:3'.")
        severity = _severity(name, int(level) if level.isdecimal() else level)
        name = f"{name}:{severity}"
        draw: Callable[..., np.ndarray] = partial(_as_released, _function(entry, (size, size), severity))
    elif colon:
        raise InputError(f"{text!r} gives a severity, which only corruptions have. Write {name!r}.")
    else:
        draw = _function(entry, (size, size), *(() if on_canvas else (size,)))
    view = View(name, size, "", seed, on_canvas, entry.properties.get("random", True), draw)
    return _keyed(view, None if entry.built_in else entry.value)


def _function(entry: Entry, size: tuple[int, int], *arguments: int) -> Callable[..., np.ndarray]:
    """A registered view as a function of its source and generator alone, guarded if it is a user's."""
    bound = partial(_call, entry.value, arguments)
    return bound if entry.built_in else partial(custom.run, entry.name, bound, size)


def _call(view: Callable[..., np.ndarray], arguments: tuple[int, ...], *source_and_rng: object) -> np.ndarray:
    return view(*source_and_rng, *arguments)


def _as_released(corruption: Callable[..., np.ndarray], pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """ImageNet-C was saved as JPEG, which changes what a model sees of every corruption, noise above all."""
    from replens.views.digital import through_jpeg

    return through_jpeg(corruption(pixels, rng), _RELEASED_JPEG_QUALITY)


def _keyed(view: View, users_code: Callable[..., object] | None) -> View:
    parts: list[object] = [view.name, view.size, view.seed if view.random else None]
    if users_code is not None:
        parts.append(custom.identity(view.name, users_code, lambda image, digest: view.render(image, None, digest)))
    return replace(view, key=hashing.fingerprint(*parts))


def _generator(seed: int, digest: int, name: str) -> np.random.Generator:
    return np.random.default_rng(hashing.digest(f"{seed}|{int(digest)}|{name}".encode()))


def _severity(name: str, severity: object) -> int:
    if isinstance(severity, bool) or not isinstance(severity, int | np.integer) or severity not in SEVERITIES:
        raise InputError(f"The severity of {name!r} is {severity!r}; expected 1, 2, 3, 4 or 5.")
    return int(severity)
