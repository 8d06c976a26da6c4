"""A table of image paths, with labels and any further columns."""

import posixpath
import unicodedata
from pathlib import Path

import pandas as pd

from replens.core import registry
from replens.core.dataset import Dataset
from replens.core.errors import InputError, listing, unknown_name
from replens.datasets.index import listed_files
from replens.datasets.names import places
from replens.datasets.spreadsheet import read_csv
from replens.datasets.table import PATH_NAMES, columns_called, standard_columns
from replens.datasets.tree import is_image


def _is_csv(path: Path) -> bool:
    return path.suffix.lower() in (".csv", ".tsv") and not path.is_dir()


@registry.datasets.register("manifest", general=True, recognise=_is_csv)
def manifest(path: Path, *, root: str | Path = ".", image_column: str | None = None) -> Dataset:
    """A CSV file with a column of image paths, and any of label, split and further columns."""
    return from_frame(read_csv(path), root=path.parent / Path(root).expanduser(), image_column=image_column)


def from_frame(frame: pd.DataFrame, *, root: str | Path = ".", image_column: str | None = None) -> Dataset:
    """The dataset that a table lists, whose relative paths start at `root`."""
    root = Path(root).expanduser().absolute()
    frame = frame.rename(columns=str)
    if not len(frame):
        raise InputError("The manifest lists no images. Expected a header, then one row for each image.")
    columns = standard_columns(frame)
    if image_column is not None and image_column not in frame:
        raise unknown_name("image column", image_column, frame.columns)
    paths = frame[image_column or _path_column(frame)]
    if paths.isna().any():
        raise InputError(
            f"The manifest has no {paths.name!r} on {places(paths.isna())}. Fill it in, or delete the row."
        )
    inside = f"{root.as_posix()}/"
    names = (posixpath.normpath(str(path).replace("\\", "/")).removeprefix(inside) for path in paths.tolist())
    columns["id"] = [name if name.isascii() else _as_on_disk(root, name) for name in names]
    return listed_files(root, columns)


def _path_column(frame: pd.DataFrame) -> str:
    """The column that holds image file names; its name settles it where several or none do."""
    holding = [name for name, values in frame.head(100).items() if any(is_image(str(value)) for value in values)]
    named = columns_called(holding or frame.columns, PATH_NAMES)
    if named or len(holding) == 1:
        return (named or holding)[0]
    raise InputError(
        f"Cannot tell which column holds the image paths, among {listing(map(repr, holding or frame.columns), 10)}. "
        "Call it 'path', or name it with the option image_column."
    )


def _as_on_disk(root: Path, name: str) -> str:
    """macOS decomposes the accents in file names, and people type them composed."""
    spellings = name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)
    return next((spelling for spelling in spellings if (root / spelling).exists()), name)
