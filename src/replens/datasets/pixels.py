"""What is decided once for all of a dataset's images: their bands, their intensity scale and their framing."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from numbers import Integral, Real
from typing import cast, get_args

import numpy as np

from replens.core.dataset import Dataset, Framing
from replens.core.errors import InputError, UnreadableImageError, unknown_name
from replens.datasets.images import Headers, StoredImages, spread
from replens.datasets.samples import ASK_FOR_INTENSITY, Decoding, Samples

_SAMPLE = 64
_WHITES = 1, 255, 1_023, 4_095, 16_383, 65_535
_FEWEST_LEVELS = 16
_MOST_ODD_IMAGES = 4


def settle_pixels(
    dataset: Dataset,
    *,
    bands: Sequence[int] | None = None,
    intensity: Sequence[float] | None = None,
    framing: str = "auto",
) -> Dataset:
    """The dataset with its `decoding` and `framing` set. What is not given comes from a sample of its images."""
    given = Decoding(_valid_bands(bands), _valid_intensity(intensity))
    if framing != "auto":
        if framing not in get_args(Framing):
            raise unknown_name("framing", framing, ["auto", *get_args(Framing)])
        dataset = replace(dataset, framing=cast(Framing, framing))
    if not isinstance(dataset.images, StoredImages):
        if given != Decoding():
            raise InputError(f"{dataset.name} decodes its own images, so it takes no bands or intensity.")
        return dataset
    is_new = dataset.images.decoding is None
    if not is_new and given == Decoding():
        return dataset

    images = dataset.images.afresh()
    headers = images.sample(_SAMPLE)
    if given.bands is None:  # what an earlier load was told, or what the parts of a split dataset agree on
        earlier = dataset.decoding.get
        given = Decoding(_valid_bands(earlier("bands")), given.intensity or _valid_intensity(earlier("intensity")))
    images.decoding, notes = _decoding(images, headers, given)
    if is_new and framing == "auto" and dataset.framing == "crop" and not dataset.official and _are_long(headers):
        dataset = replace(dataset, framing="tiles")
        notes.append(
            "The typical image is at least twice as long as it is wide, so its features are the mean over square "
            "tiles that cover it (--framing, or framing= in Python, chooses otherwise)."
        )
    return replace(dataset, images=images, decoding=images.decoding.keywords(), notes=[*dataset.notes, *notes])


def _valid_bands(bands: Sequence[float] | None) -> tuple[int, ...] | None:
    if bands is None:
        return None
    numbers = np.ravel(np.array(bands, object)).tolist()
    if len(numbers) not in (1, 3) or not all(isinstance(band, Integral) and int(band) >= 1 for band in numbers):
        raise InputError(f"The bands are {bands!r}. Expected one or three whole numbers from 1 up, such as [4, 3, 2].")
    return tuple(map(int, numbers))


def _valid_intensity(intensity: Sequence[float] | None) -> tuple[float, float] | None:
    if intensity is None:
        return None
    ends = np.ravel(np.array(intensity, object)).tolist()
    if len(ends) != 2 or not all(isinstance(end, Real) and math.isfinite(end) for end in ends) or ends[0] >= ends[1]:
        raise InputError(f"The intensity is {intensity!r}. Expected a low and a higher number, such as [0, 4095].")
    return float(ends[0]), float(ends[1])


def _are_long(headers: Headers) -> bool:
    sizes = [sorted((header.width, header.height)) for header in headers.values() if header]
    return 2 * sum(long >= 2 * short for short, long in sizes) > len(sizes)


def _decoding(images: StoredImages, headers: Headers, given: Decoding) -> tuple[Decoding, list[str]]:
    """The decoding, and the sentences that tell of it. No image is decoded if all the headers are plain."""
    rows = _unusual_rows(headers)
    if 2 * len(rows) <= len(headers):
        rows = spread(_unusual_rows(headers | images.suspects()), _SAMPLE)
    elif given.intensity is None and len(images) > _SAMPLE:
        # Chosen by content, the sample is the same under any names and order, and adding images hardly changes it.
        rows = np.argsort(images.afresh().content_keys())[:_SAMPLE].tolist()
    if given.bands and not rows:
        with suppress(UnreadableImageError):
            given.render(images.raw(0), images.name(0))  # a band that does not exist fails before any work

    ranges, notes = [], set()
    for row in rows if given.intensity is None else rows[:1]:
        with suppress(UnreadableImageError):
            raw = images.raw(row)
            if isinstance(raw, Samples):
                ranges += _usual_range(given.chosen(raw, images.name(row)))
                if given.intensity is None and raw.from_python:
                    _refuse_normalised(raw.values)
                if given.bands is None and raw.values.shape[2] == 4 and not raw.alpha:
                    notes.add("A fourth band is not transparency, and is left out (--bands, or bands=, can choose it).")
    if not ranges:
        if given.intensity:
            notes.add("The intensity does not apply to 8-bit images, nor to files that state their own window.")
        return given, sorted(notes)
    low, high = given.intensity or _scale(np.array(ranges))
    notes.add(f"Images of over 8 bits share one intensity scale, from {low:g} to {high:g}.")
    return replace(given, intensity=(low, high)), sorted(notes)


def _unusual_rows(headers: Headers) -> list[int]:
    return [row for row, header in headers.items() if header and not header.plain]


def _refuse_normalised(values: np.ndarray) -> None:
    if values.dtype.kind == "f" and -20 < values.min() < -0.05 and values.max() < 20:
        raise InputError(
            f"An image has values from {values.min():.3g} to {values.max():.3g}, so it looks normalised already. "
            "Remove the Normalize transform, since each model applies its own. If these are the true values: "
            + ASK_FOR_INTENSITY
        )


def _usual_range(values: np.ndarray) -> list[tuple[float, float]]:
    """A deep image's least and greatest value, but for a few dead or hot pixels. Nothing for an 8-bit image."""
    if values.dtype == np.uint8:
        return []
    finite = values[np.isfinite(values)]
    if not finite.size:
        return []
    odd = min(max(4 * values.shape[2], finite.size // 10_000), finite.size // 16)
    ends = [odd, finite.size - 1 - odd]
    low, high = np.partition(finite, ends)[ends].tolist()
    return [(low, high)]


def _scale(ranges: np.ndarray) -> tuple[float, float]:
    """Round numbers that hold all but a few images' ranges, so that a few more images do not move them."""
    odd = min(len(ranges) // 10, _MOST_ODD_IMAGES)
    low, high = float(np.sort(ranges[:, 0])[odd]), float(np.sort(ranges[:, 1])[-1 - odd])
    white = next((white for white in _WHITES if high <= white + 0.1), None)
    if white and low >= -0.05 * high and (low == high or (high - low) / white * 256 >= _FEWEST_LEVELS):
        return 0.0, float(white)
    # Signed or 32-bit values, or a narrow band of them, as from a thermal camera.
    step = 2.0 ** math.ceil(math.log2(high - low or abs(high))) / 4
    first = math.floor(low / step)
    return first * step, max(math.ceil(high / step), first + 1) * step
