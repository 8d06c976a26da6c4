"""The datasets that need no download: digits, and shapes drawn from a seed with every factor known."""

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw

from replens.core import registry
from replens.core.dataset import Dataset
from replens.core.errors import InputError, whole_number
from replens.datasets.images import ArrayImages
from replens.datasets.samples import MAX_BYTES
from replens.datasets.table import make_dataset, row_ids

# The corners' distances from the centre, at equal angles.
_SHAPES = {
    "triangle": [1.15] * 3,
    "square": [1.0] * 4,
    "pentagon": [1.0] * 5,
    "hexagon": [1.0] * 6,
    "star": [1.15, 0.6] * 5,
    "diamond": [1.2, 0.8] * 2,
}
_COLOURS = {"red": (215, 55, 50), "yellow": (235, 205, 60), "purple": (150, 70, 190), "white": (235, 235, 235)}
_BACKGROUNDS = {"grass": (60, 120, 60), "water": (45, 90, 160), "gravel": (105, 100, 95)}
_ROTATIONS = 0, 15, 30, 45
_DIGITS = 1797


@registry.datasets.register("digits")
def digits(*, images: int = _DIGITS) -> Dataset:
    """Built in: 1,797 handwritten digits of 8 x 8 pixels, from scikit-learn (Alpaydin and Kaynak 1998)."""
    from sklearn.datasets import load_digits

    whole_number("The option images", images, 1, _DIGITS)
    data = load_digits()
    # Take the classes in turn, so that any number of images is balanced and a smaller set is part of a larger one.
    turn = np.cumsum(data.target[:, None] == np.arange(10), axis=0)[np.arange(_DIGITS), data.target]
    rows = np.sort(np.argsort(turn, kind="stable")[:images])
    pixels = np.rint(data.images[rows] * (255 / 16)).astype(np.uint8)
    return make_dataset({"id": rows, "label": data.target[rows]}, ArrayImages(pixels))


@registry.datasets.register("shapes")
def shapes(*, images: int = 600, seed: int = 0, size: int = 96) -> Dataset:
    """Built in: 6 shapes drawn from a seed, with columns for colour, background and rotation."""
    _check(images, seed, size)
    table = pd.DataFrame({"id": range(images), "shape": np.resize(list(_SHAPES), images)})
    return _drawn(table, seed, size, factors=("colour", "background", "rotation"))


@registry.datasets.register("shapes-spurious")
def shapes_spurious(*, images: int = 600, seed: int = 0, size: int = 96) -> Dataset:
    """Built in: 2 shapes whose background predicts the label in 95% of training images and not at all in test."""
    _check(images, seed, size, fewest=16)
    test = images // 12 * 4
    splits = ["train"] * (images - test) + ["test"] * test
    label = np.arange(images) % 2
    # Counted, not drawn, so that even a small set has all four groups on both sides.
    atypical = np.concatenate([np.arange(images - test) // 2 % 20 == 1, np.arange(test) // 2 % 2 == 1])
    columns = {
        "id": row_ids(splits),
        "split": splits,
        "shape": np.array(["square", "pentagon"])[label],
        "background": np.array(["grass", "water"])[label ^ atypical],
    }
    return _drawn(pd.DataFrame(columns), seed, size, slices=("background",))


def _check(images: int, seed: int, size: int, fewest: int = 1) -> None:
    whole_number("The option images", images, fewest, 1_000_000)
    whole_number("The option seed", seed, 0, 2**63 - 1)
    whole_number("The option size", size, 16, 1024)
    if images * size * size * 3 > MAX_BYTES:
        raise InputError(f"{images:,} images of {size} pixels need more than 4 GiB. Ask for fewer or smaller ones.")


def _drawn(table: pd.DataFrame, seed: int, size: int, **fields: tuple[str, ...]) -> Dataset:
    """Draw each row from its own generator, choosing the factors that the table leaves open."""
    pixels, rows = np.empty((len(table), size, size, 3), np.uint8), []
    for row, fixed in enumerate(table.to_dict("records")):
        random = np.random.default_rng([seed, row])
        choices = {"colour": list(_COLOURS), "background": list(_BACKGROUNDS), "rotation": _ROTATIONS}
        factors = {name: values[int(random.integers(len(values)))] for name, values in choices.items()} | fixed
        pixels[row] = _draw(random, size, *(factors[name] for name in ("shape", *choices)))
        rows.append({"label": fixed["shape"], "shape": fixed["shape"], **factors})
    return make_dataset(pd.DataFrame(rows), ArrayImages(pixels), **fields)


def _draw(
    random: np.random.Generator, size: int, shape: str, colour: str, background: str, rotation: int
) -> np.ndarray:
    """One shape on a mottled ground, partly hidden by specks. It is drawn at twice the size to smooth its edges."""
    side = 2 * size
    mottle = (_BACKGROUNDS[background] + random.normal(0, 16, (8, 8, 1))).clip(0, 255).astype(np.uint8)
    image = Image.fromarray(mottle).resize((side, side), Image.Resampling.BILINEAR)
    pen = ImageDraw.Draw(image)
    radii = np.array(_SHAPES[shape]) * random.uniform(0.17, 0.3) * random.uniform(0.94, 1.06, len(_SHAPES[shape]))
    angles = np.radians(rotation) + np.linspace(0, 2 * np.pi, len(radii), endpoint=False)
    centre = random.uniform(radii.max(), 1 - radii.max(), 2)
    corners = centre + radii[:, None] * np.stack([np.sin(angles), -np.cos(angles)], axis=1)
    pen.polygon((corners * side).ravel().tolist(), tuple((_COLOURS[colour] + random.integers(-20, 21, 3)).tolist()))
    for x, y, radius in (random.uniform((0, 0, 0.015), (1, 1, 0.05), (8, 3)) * side).tolist():
        pen.circle((x, y), radius, tuple(random.integers(30, 226, 3).tolist()))
    return (np.asarray(image.reduce(2)) + random.integers(-8, 9, (size, size, 1))).clip(0, 255)
