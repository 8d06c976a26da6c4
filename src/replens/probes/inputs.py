"""Checks on what a probe is given."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from numbers import Real
from typing import TypeVar

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from replens.compute.blocks import Matrix, as_tensor
from replens.compute.checks import check_values
from replens.compute.splits import appearance_codes
from replens.core.errors import InputError, whole_number
from replens.core.features import Rows

Number = TypeVar("Number", int, float)


def training_rows(probe: BaseEstimator, X: Matrix) -> Rows:
    """`X` as a finite matrix whose rows differ. Sets the probe's `n_features_in_`."""
    return _checked_rows(probe, X, fitting=True)


def new_rows(probe: BaseEstimator, X: Matrix) -> Rows:
    """`X` as a finite matrix with the columns that `probe` was fitted on."""
    check_is_fitted(probe)
    return _checked_rows(probe, X, fitting=False)


def _checked_rows(probe: BaseEstimator, x: Matrix, *, fitting: bool) -> Rows:
    lazy = hasattr(x, "shape") and not (isinstance(x, np.ndarray | pd.DataFrame) or issparse(x))
    if lazy and (len(np.shape(x)) != 2 or np.shape(x)[1] == 0):
        raise InputError(f"Features must have the shape (images, columns), not {np.shape(x)}. Flatten each image's.")
    options = {"skip_check_array": True} if lazy else {"ensure_all_finite": False, "ensure_min_samples": int(fitting)}
    with as_input_error():
        rows: Rows = validate_data(probe, x, reset=fitting, **options)
    check_values(rows, "X", varied=fitting and rows.shape[0] > 1, read=as_tensor)
    return rows


@contextmanager
def as_input_error(advice: str = "") -> Iterator[None]:
    """Raise what scikit-learn's checks find as an `InputError`."""
    try:
        yield
    except ValueError as error:
        raise InputError(f"{advice}{error}") from error


def checked_numbers(y: ArrayLike, count: int) -> np.ndarray:
    """One finite number, or a row of them, for each image."""
    if y is None:
        raise InputError("A probe requires y to be passed, but the target y is None. Give one for each image.")
    with as_input_error():
        numbers = check_array(y, dtype=np.float64, ensure_2d=False, input_name="y")
    if len(numbers) != count:
        raise InputError(f"There are {count:,} rows of features but {len(numbers):,} targets. Give one for each row.")
    return numbers


def checked_labels(y: ArrayLike, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's class, numbered by first appearance, and the classes in that order."""
    if y is None:
        raise InputError("A probe requires y to be passed, but the target y is None. Give one label for each image.")
    y = _column(y, "label", count)
    if y.dtype.kind == "f" and (odd := y[~np.isfinite(y) | (y != y.round())]).size:
        raise InputError(f"Unknown label type: continuous, such as {odd[0]}. Labels must be integers or text.")
    codes = appearance_codes(y)
    classes = y[np.unique(codes, return_index=True)[1]]
    if len(classes) < 2:
        raise InputError(f"A probe needs two or more classes, but has one class or none: {classes.tolist()}.")
    return codes, classes


def checked_groups(groups: ArrayLike | None, count: int) -> np.ndarray:
    """Each row's group as an integer. Without groups, each row is its own."""
    return np.arange(count) if groups is None else appearance_codes(_column(groups, "group", count))


def positive(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < np.inf:
        raise InputError(f"{name} must be a positive number, not {value!r}.")
    return float(value)


def candidates(name: str, values: ArrayLike, check: Callable[[str, object], Number]) -> list[Number]:
    """A number, or a list of them, as an ascending list."""
    listed = np.ravel(np.array(values, object))
    if not len(listed):
        raise InputError(f"{name} is an empty list. Give a number, some numbers to choose from, or None.")
    return sorted({check(name, value) for value in listed})


def counting_number(name: str, value: object) -> int:
    return whole_number(name, value, 1)


def checked_seed(value: object) -> int:
    return whole_number("random_state", value, 0)


def _column(values: ArrayLike, name: str, count: int) -> np.ndarray:
    with as_input_error(f"Give one {name} for each image: "):
        column = column_or_1d(values.cpu() if isinstance(values, torch.Tensor) else values, warn=True)
    if len(column) != count:
        raise InputError(f"There are {count:,} rows of features but {len(column):,} {name}s. Give one for each row.")
    if (missing := pd.isna(column)).any():
        raise InputError(f"Row {missing.argmax()} has no {name} (NaN or None). Give it one, or leave the row out.")
    return column
