"""Turning what a user passes to a measure into matrices that can be read by rows."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike

from replens.compute.blocks import Matrix
from replens.compute.splits import appearance_codes
from replens.core.errors import InputError, listing
from replens.core.features import Features, Rows


def matrix(x: Matrix, name: str, fewest: int = 2) -> Rows:
    """`x` with one flat row for each image. Its values are neither read nor copied where that can be avoided."""
    if not isinstance(x, Features):
        if not isinstance(x, torch.Tensor):
            try:
                x = np.asarray(x)
            except (ValueError, TypeError, RuntimeError) as error:
                raise InputError(f"{name} must be a matrix with one row for each image: {error}") from error
        if x.is_complex() if isinstance(x, torch.Tensor) else x.dtype.kind not in "fiub":
            raise InputError(f"{name} must hold real numbers, but its type is {x.dtype}.")
        if x.ndim < 2:
            raise InputError(
                f"{name} must have one row for each image, but its shape is {tuple(x.shape)}. "
                "Use reshape(-1, 1) for a single feature, or reshape(1, -1) for a single image."
            )
        x = x.reshape(x.shape[0], math.prod(x.shape[1:]))
    if x.shape[0] < fewest or not x.shape[1]:
        raise InputError(f"{name} needs at least {fewest} rows and 1 column, but its shape is {tuple(x.shape)}.")
    return x


def aligned(xs: Sequence[Matrix], names: Sequence[str], fewest: int = 2) -> list[Rows]:
    """Matrices whose rows are the same images. `Features` are put in the order of the first of them."""
    matrices = [matrix(x, name, fewest) for x, name in zip(xs, names, strict=True)]
    known = [(i, x) for i, x in enumerate(matrices) if isinstance(x, Features)]
    for i, x in known[1:]:
        lead, first = known[0]
        if not np.array_equal(x.ids, first.ids):
            if odd := sorted(set(x.ids) ^ set(first.ids)):
                raise InputError(
                    f"{names[lead]} and {names[i]} must describe the same images, but only one of them has "
                    f"{listing(odd, 3)}. Keep the ids that they share with Features.select(ids)."
                )
            matrices[i] = x.select(first.ids)
    if len({x.shape[0] for x in matrices}) > 1:
        counts = listing(f"{name} has {x.shape[0]:,}" for x, name in zip(matrices, names, strict=True))
        raise InputError(f"Each representation needs one row for each of the same images, but {counts}.")
    return matrices


def codes(values: ArrayLike, name: str, count: int | None = None) -> np.ndarray:
    """One integer from 0 for each entry of a vector of labels, equal where the labels are."""
    values = vector(values, name)
    if count is not None and len(values) != count:
        raise InputError(f"Expected {name} for {count:,} rows, but got {len(values):,}.")
    return appearance_codes(values)


def vector(values: ArrayLike, name: str) -> np.ndarray:
    """A vector of labels with none missing."""
    given = values.detach().cpu() if isinstance(values, torch.Tensor) else values
    values = np.asarray(given)
    if values.ndim != 1 or not len(values):
        raise InputError(f"{name} must be a vector with one label for each image, but its shape is {values.shape}.")
    # NumPy turns NaN beside text into the label "nan".
    if (missing := pd.isna(np.array(given, object) if values.dtype.kind == "U" else values)).any():
        raise InputError(f"{name} has no value in row {missing.argmax()}. Leave out the images that have none.")
    return values
