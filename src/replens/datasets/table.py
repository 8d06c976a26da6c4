"""A dataset's table: text columns, with `id`, `label` and `split` first."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from replens.core.cells import blank
from replens.core.dataset import Dataset, Images
from replens.core.errors import InputError, listing, unknown_name
from replens.datasets.images import ChainedImages, FileImages, StoredImages
from replens.datasets.names import plain
from replens.datasets.splits import splits_of

PATH_NAMES = (
    *("path", "filepath", "imagepath", "imgpath", "filename", "file", "image", "img"),
    *("imagename", "imgname", "imagefile", "imageid", "imgid"),
)


def make_dataset(columns: Mapping[str, object] | pd.DataFrame, images: Images, **fields: Any) -> Dataset:
    """A dataset whose name `load_dataset` fills in. Rows that all lie in one split are not split."""
    given = pd.DataFrame(columns).reset_index(drop=True)
    if "label" in given and not given["label"].notna().any():
        fields.setdefault("label_candidates", ("label",))  # which stops `with_evident_label` from choosing another
    given = given.reindex(columns=list(dict.fromkeys(["id", "label", "split", *given.columns])))
    table = pd.DataFrame({name: as_text(column) for name, column in given.items()})
    for name in table.columns.drop("id"):
        table[name] = _composed(table[name])
    if not len(table):
        raise InputError("The dataset has no images.")
    if table["split"].nunique() == 1 and not fields.get("official"):
        table["split"] = blank(table["split"])
    return Dataset("dataset", table, images, **fields)


def from_parts(parts: Sequence[tuple[pd.DataFrame, StoredImages]], **fields: Any) -> Dataset:
    """A dataset of several tables, each with its images, which have no names and are numbered within each split."""
    tables, stores = zip(*parts, strict=True)
    table = pd.concat(tables, ignore_index=True)
    return make_dataset(table.assign(id=row_ids(table["split"].tolist())), ChainedImages(stores), **fields)


def listed_files(root: Path, columns: object, **fields: Any) -> Dataset:
    """The dataset whose `id` column names files under `root`. Those that the disk lacks go to `missing`."""
    frame = pd.DataFrame(columns)
    check_unique(frame["id"])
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


def check_unique(ids: pd.Series) -> None:
    if not ids.is_unique:
        repeated = listing(ids[ids.duplicated()].unique())
        raise InputError(f"Some images are listed more than once: {repeated}. Keep one row for each image.")


def standard_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """A user's columns with the split found, `label` in lower case, and `id` left free."""
    frame = frame.rename(columns=lambda name: str(name).strip())
    frame = frame.rename(columns=lambda name: name.lower() if name.lower() in ("label", "split", "id") else name)
    if frame.columns.has_duplicates:
        raise InputError(f"Two columns are called {frame.columns[frame.columns.duplicated()][0]!r}. Rename one.")
    frame = frame.rename(columns={"id": free_name(frame, "id")})
    splits = splits_of(pd.DataFrame({name: as_text(column).array for name, column in frame.items()}, frame.index))
    return frame if splits is None else frame.assign(split=splits.array)


def columns_called(columns: Iterable[str], names: Iterable[str]) -> list[str]:
    """The columns with one of these names, in the names' order, whatever their case and punctuation."""
    spelt = {column: plain(column) for column in columns}
    return [column for name in names for column in spelt if spelt[column] == name]


def image_field(owner: object, fields: Sequence[str], asked: str | None, likely: Sequence[str]) -> str:
    """Of several that hold images, the one that was asked for, or else the only likely one."""
    if asked is not None and asked not in fields:
        raise unknown_name("image column", asked, fields)
    rivals = [asked] if asked else likely or fields
    if len(rivals) > 1:
        raise InputError(
            f"{owner} has several images a row: {listing(map(repr, rivals))}. "
            "Name one with --image-column (image_column=)."
        )
    return rivals[0]


def class_names(codes: Iterable[object], names: Mapping | Sequence[object]) -> list[str]:
    """The name of each code. Classes that share a name stay apart."""
    named = names if isinstance(names, Mapping) else dict(enumerate(names))
    uses = Counter(named.values())
    distinct = {code: str(name) if uses[name] == 1 else f"{name} ({code})" for code, name in named.items()}
    try:
        return [distinct[code] for code in codes]
    except KeyError as error:
        raise InputError(f"Class {error.args[0]} is not among the dataset's classes: {listing(named)}.") from error


def row_ids(splits: Iterable[str | None]) -> list[str]:
    """Ids for images that have no path: `train/0`, `train/1`, ..., or plain row numbers outside any split."""
    seen: Counter[str | None] = Counter()
    ids = []
    for split in splits:
        ids.append(f"{split}/{seen[split]}" if split else str(seen[split]))
        seen[split] += 1
    return ids


def free_name(frame: pd.DataFrame, name: str) -> str:
    name = f"original_{name}"
    return free_name(frame, name) if name in frame else name


def as_text(column: pd.Series) -> pd.Series:
    """Each value as text: a number in full, and a list as JSON."""
    given = column.notna()
    if not given.any():
        return pd.Series("", column.index).where(given)
    if column.dtype.kind == "f" and (column[given].abs() < 2**53).all() and (column[given] % 1 == 0).all():
        column = column.astype("Int64")  # a gap turns a column of whole numbers into floats
    elif column.dtype == object and pd.api.types.infer_dtype(column) in ("mixed", "mixed-integer"):
        column = column.map(_as_json, na_action="ignore")
    return column.astype(str).where(given)


def _as_json(value: object) -> str:
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, set):
        value = sorted(value)
    return json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, list | tuple) else str(value)


def _composed(column: pd.Series) -> pd.Series:
    """An accent may be one character or two, which look alike and must not make two classes or two groups."""
    is_ascii = pc.string_is_ascii(pa.array(column, pa.large_string(), from_pandas=True))
    return column.str.normalize("NFC") if pc.all(is_ascii).as_py() is False else column
