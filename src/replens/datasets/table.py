"""A dataset's table: text columns, with `id`, `label` and `split` first."""

import json
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from replens.core.dataset import Dataset, Images
from replens.core.errors import InputError, listing, unknown_name
from replens.datasets.names import plain
from replens.datasets.splits import splits_of

PATH_NAMES = (
    *("path", "filepath", "imagepath", "imgpath", "filename", "file", "image", "img"),
    *("imagename", "imgname", "imagefile", "imageid", "imgid"),
)


def make_dataset(columns: Mapping[str, object] | pd.DataFrame, images: Images, **fields: Any) -> Dataset:
    """A dataset whose name `load_dataset` fills in. Rows that all lie in one split are not split."""
    given = pd.DataFrame(columns).reset_index(drop=True)
    given = given.reindex(columns=list(dict.fromkeys(["id", "label", "split", *given.columns])))
    table = pd.DataFrame({name: as_text(column) for name, column in given.items()})
    for name in table.columns.drop("id"):
        table[name] = _composed(table[name])
    if not len(table):
        raise InputError("The dataset has no images.")
    if table["split"].nunique() == 1 and not fields.get("official"):
        table["split"] = table["split"].mask(table["split"].notna())
    return Dataset("dataset", table, images, **fields)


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


def class_names(codes: Iterable[Hashable], names: Mapping[Any, object] | Sequence[object], first: int = 0) -> list[str]:
    """The name of each code, where a list of names counts from `first`. Classes that share a name stay apart."""
    named = names if isinstance(names, Mapping) else dict(enumerate(names, first))
    uses = Counter(named.values())
    named = {code: str(name) if uses[name] == 1 else f"{name} ({code})" for code, name in named.items()}
    try:
        return [named[code] for code in codes]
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
