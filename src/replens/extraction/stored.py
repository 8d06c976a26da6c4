"""Matching features that were made elsewhere to a dataset's images."""

import re

import numpy as np
import pandas as pd

from replens.core.dataset import Dataset
from replens.core.errors import InputError, listing
from replens.core.features import Features

_ROW_NUMBER = re.compile(r"(\w+/)?\d+")


def matched(features: Features, dataset: Dataset, rows: np.ndarray) -> Features:
    """The features of these rows, by id. They are refused if their content keys or labels show other images."""
    found = features.select(dataset.ids[rows])
    if found.digests is not None and found.digests.dtype == np.uint64:
        other = found.digests != dataset.digests[rows]
        evidence = "They were extracted from other images"
    else:
        other = _other_labels(found, dataset, rows)
        evidence = "They carry other labels, so they seem to be of other images"
    if other.any():
        raise InputError(
            f"{evidence} with the same ids: {listing(found.ids[other], 3)}. Extract them again from this data. "
            "If you are sure that they belong to it, give only the arrays 'features' and 'ids'."
        )
    return found


def _other_labels(found: Features, dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    """Where the labels differ from the column that they agree with best. Only row numbers need this check."""
    none = np.zeros(len(rows), bool)
    if found.labels is None or found.labels.ndim != 1 or not all(map(_ROW_NUMBER.fullmatch, found.ids)):
        return none
    labels = _as_text(pd.Series(found.labels))
    target = _as_text(dataset.table["label"].iloc[rows])
    if found.labels.dtype.kind in "biuf" and set(labels) != set(target):  # codes of the user's own
        return none
    columns = (_as_text(column.iloc[rows]) for _, column in dataset.table.items())
    differences = ((labels != column) & (labels != "") & (column != "") for column in columns if (column != "").any())
    return min(differences, key=np.sum) if (target != "").any() else none


def _as_text(column: pd.Series) -> np.ndarray:
    return column.astype("string").fillna("").to_numpy(object)
