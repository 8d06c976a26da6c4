"""Datasets whose image files are listed in an index."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from replens.core.dataset import Dataset
from replens.core.errors import InputError, listing
from replens.datasets.images import FileImages
from replens.datasets.table import make_dataset


def listed_files(
    root: Path, columns: Mapping[str, object] | Sequence[Mapping[str, object]] | pd.DataFrame, **fields: Any
) -> Dataset:
    """The dataset whose `id` column names files under `root`. Those that the disk lacks go to `missing`."""
    frame = pd.DataFrame(columns)
    if len(repeated := frame["id"][frame["id"].duplicated()].unique()):
        raise InputError(f"Some images are listed more than once: {listing(repeated)}. Keep one row for each image.")
    folder = str(root)
    present = [os.path.isfile(os.path.join(folder, name)) for name in frame["id"].tolist()]  # noqa: PTH113, PTH118
    found = pd.Series(present, frame.index, bool)
    if len(frame) and not found.any():
        raise InputError(
            f"None of the {len(frame):,} listed images is on disk: the first should be {root / frame['id'].iloc[0]}. "
            "Unpack the images there, or correct the paths."
        )
    images = FileImages(root, frame["id"][found].tolist())
    return make_dataset(frame[found], images, missing=frame["id"][~found].tolist(), **fields)


def read_pairs(path: Path) -> dict[str, str]:
    """The lines `key value` of an index file. The value may hold spaces."""
    lines = (line.strip().partition(" ") for line in path.read_text("utf-8").splitlines())
    return {key: value for key, _, value in lines if key}


def read_mat(path: Path) -> dict[str, Any]:
    """A MATLAB file's variables, without MATLAB's axes of length one."""
    from scipy.io import loadmat
    from scipy.io.matlab import MatReadError

    with path.open("rb") as file:
        try:
            return loadmat(file, squeeze_me=True)
        except (MatReadError, OSError, TypeError, ValueError) as error:
            raise InputError(f"{path} is not a whole MATLAB file ({error}). Unpack or download it again.") from error
