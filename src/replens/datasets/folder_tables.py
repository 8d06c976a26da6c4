"""The tables and lists that lie in a folder of images, joined to its files."""

import csv
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from zipfile import BadZipFile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from replens.core.cells import categories
from replens.core.errors import InputError
from replens.datasets.groups import source_rank
from replens.datasets.labels import is_label_name
from replens.datasets.manifest import columns_named, find_image_column, join
from replens.datasets.matching import FileIndex, Place
from replens.datasets.names import may_hold_labels, plain, says_storage
from replens.datasets.splits import one_for_each_split, split_in
from replens.datasets.spreadsheet import read_table
from replens.datasets.table import standard_columns
from replens.datasets.tree import Contents, Tree, folder_of, stem

_MOST_TABLES_IN_A_FOLDER = 100
_FEWEST_TEMPLATE_ROWS = 10
_FIX = "Give the table to use as the dataset, or write folder:PATH to read the folder names alone."


@dataclass
class Table:
    """One file's rows, indexed by the image that each describes."""

    name: str
    rows: pd.DataFrame
    missing: list[str]

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem


def read_tables(folder: Path, contents: Contents, files: FileIndex, image_column: str | None) -> list[Table]:
    """The tables in `folder` that describe its images."""
    tables = []
    for name in _worth_reading(contents):
        try:
            if table := _read(folder, name, files, image_column):
                tables.append(table)
        except InputError as error:
            raise InputError(f"{name} lists this folder's images, but cannot be used. {error} {_FIX}") from error
    # A list of class numbers names a few images too, if they are called 1.jpg, 2.jpg and so on.
    largest = max((len(table.rows) for table in tables), default=0)
    return [table for table in tables if len(table.rows) > largest / 2 or not _may_list_classes(table)]


def combine(tables: list[Table], images: pd.Series, has_split_folders: bool) -> pd.DataFrame:
    """One row for each image, with the columns of all the tables. The names of split lists give the split."""
    splits = _splits_of_lists({table.stem for table in tables if "split" not in table.rows}, has_split_folders)
    frames = []
    for table in tables:
        rows = _with_every_class(table, tables)
        frames.append(rows.assign(split=splits[table.stem]) if table.stem in splits else rows)
    listed = _merged(tables, pd.concat(frames), images)
    if splits and "train" not in splits.values() and not has_split_folders:
        listed["split"] = listed["split"].fillna("train")
    return listed


def _splits_of_lists(stems: set[str], has_split_folders: bool) -> dict[str, str]:
    """The split in each list's name. Beside split folders, a lone list is only there for its labels."""
    if "train" in map(plain, stems):
        stems = {name for name in stems if plain(name) != "trainval"}
    splits = set(map(split_in, stems)) - {None}
    if len(splits) < 2 and (has_split_folders or splits <= {"train"}):
        return {}
    try:
        return one_for_each_split(sorted(filter(split_in, stems)), "lists")
    except InputError as error:
        raise InputError(f"{error} Or write folder:PATH to read the folder names alone.") from None


def _with_every_class(table: Table, tables: list[Table]) -> pd.DataFrame:
    """One split's table of 0/1 columns may lack those of classes that do not occur in it."""
    namesakes = [other.rows for other in tables if other.stem == table.stem]
    names = list(dict.fromkeys(name for rows in namesakes for name in rows))
    if len(names) == table.rows.shape[1] or not all(rows.isin(["0", "1"]).all(axis=None) for rows in namesakes):
        return table.rows
    return table.rows.reindex(columns=names, fill_value="0")


def _merged(tables: list[Table], rows: pd.DataFrame, images: pd.Series) -> pd.DataFrame:
    """Each image's first value in each column, from the rows of all the tables. They must agree on what matters."""
    positions = pd.Series(pc.index_in(pa.array(rows.index), pa.array(images)).to_numpy())
    owners = np.repeat(range(len(tables)), [len(table.rows) for table in tables])
    merged = {}
    for name, column in rows.reset_index(drop=True).items():
        given = positions[column.notna()]
        is_repeat = given.duplicated()
        sources = np.full(len(images), -1)
        sources[given[~is_repeat]] = given.index[~is_repeat]
        merged[name] = column.array.take(sources, allow_fill=True)
        repeats = given[is_repeat]
        old, new = column[sources[repeats]], column[repeats.index]
        meanings = categories(pd.concat([old, new])).fillna("").to_numpy().reshape(2, -1)
        for row, image in repeats[meanings[0] != meanings[1]].items():
            table = tables[owners[row]]
            if _matters(name) or table.rows.shape[1] == 1:
                raise InputError(
                    f"{table.name} gives {images[image]} the {name} {column[row]!r}, but another table gives "
                    f"{merged[name][image]!r}. {_FIX}"
                )
    return pd.DataFrame(merged, images.index)


def _matters(column: str) -> bool:
    return column == "split" or is_label_name(column) or source_rank(column) is not None


def _worth_reading(contents: Contents) -> list[str]:
    """Not licences, predictions, one file for each image, or a list inside a class folder."""
    crowds = Counter(map(folder_of, contents.tables))
    return [
        name
        for name in sorted(contents.tables)
        if crowds[folder_of(name)] <= _MOST_TABLES_IN_A_FOLDER
        and may_hold_labels(name)
        and not PurePosixPath(name).name.startswith("~$")  # Excel's lock on an open workbook
        and not (name.lower().endswith((".txt", ".json")) and _is_in_a_class(PurePosixPath(name), contents))
    ]


def _is_in_a_class(path: PurePosixPath, contents: Contents) -> bool:
    tree: Tree = contents
    for part in path.parent.parts:
        if part not in tree.folders:
            return False
        parent, tree = tree, tree.folders[part]
    name = path.parent.name
    return bool(name) and len(parent.folders) > 1 and not split_in(name) and not says_storage(name)


def _read(folder: Path, name: str, files: FileIndex, image_column: str | None) -> Table | None:
    path = PurePosixPath(name)
    home = folder_of(name) if folder == files.root else ""
    split = next(filter(None, map(split_in, [path.stem, *path.parent.parts[::-1]])), None)
    place = Place(files, home, split)
    if path.suffix.lower() in (".txt", ".json") and not split_in(path.stem) and place.names_a_file(path.stem):
        return None  # one image's own caption or boxes
    try:
        frame = standard_columns(read_table(folder / name, place.names_a_file))
    except (ValueError, LookupError, csv.Error):
        if _mentions_images(folder / name, files):
            raise
        return None
    place = Place(files, home) if "split" in frame else place
    if image_column and not columns_named(frame, image_column):
        return None
    column = find_image_column(frame, place, image_column)
    if column is None or (frame.shape[1] > 2 and not any(map(_matters, frame)) and not frame[column].is_unique):
        return None  # a row for each box or caption
    rows, _, missing = join(frame, column, place)
    rows = rows.drop(columns=column).set_index("id")
    return Table(name, rows[[]] if _is_a_template(rows) else rows, missing) if len(rows) else None


def _is_a_template(rows: pd.DataFrame) -> bool:
    """Whether it gives every image of a test folder one and the same answer, as a competition's sample does."""
    is_test = all(split_in(file) == "test" for file in rows.index)
    return is_test and len(rows) >= _FEWEST_TEMPLATE_ROWS and (rows.nunique() == 1).all() and "split" not in rows


def _may_list_classes(table: Table) -> bool:
    return not split_in(table.stem) and "/" not in table.name and all(stem(file).isdigit() for file in table.rows.index)


def _mentions_images(path: Path, files: FileIndex) -> bool:
    """Whether a file that cannot be read as a table was meant as one of these images."""
    if path.suffix.lower() in (".json", ".parquet"):
        return path.suffix.lower() == ".parquet"
    if path.suffix.lower() == ".xlsx":
        with suppress(ValueError, LookupError, BadZipFile):
            cells = pd.read_excel(path, header=None, nrows=30, dtype=str, na_filter=False, engine="openpyxl")
            return any(Place(files).names_a_file(*column) for _, column in cells.items())
        return False
    with path.open(encoding="latin-1") as file:
        lines = file.read(4096).replace("\0", "").splitlines()
    naming = [line for line in lines if Place(files).names_a_file(*re.findall(r"[\w./\\-]+", line))]
    return len(naming) > max(1, len(lines) / 2)
