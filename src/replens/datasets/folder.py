"""A folder of images, labelled by its levels of folders, by the tables in it, or by both."""

from dataclasses import replace
from itertools import compress
from pathlib import Path

import pandas as pd

from replens.core import registry
from replens.core.cells import blank, is_number, pairs_of
from replens.core.dataset import Dataset
from replens.core.errors import InputError, listing
from replens.datasets.folder_tables import combine, read_tables
from replens.datasets.images import FileImages
from replens.datasets.labels import (
    FOLDER_COLUMN,
    is_attribute,
    is_label_name,
    plausible_labels,
    same_classes,
    says_label,
    with_evident_label,
    with_labels,
)
from replens.datasets.levels import are_numbered, read_levels
from replens.datasets.masks import remove_masks
from replens.datasets.matching import FileIndex
from replens.datasets.names import plain
from replens.datasets.table import free_name, make_dataset
from replens.datasets.tree import Contents, is_image, is_output, printable, scan


@registry.datasets.register("image", general=True, recognise=lambda path: is_image(path.name) and path.is_file())
def image(path: Path) -> Dataset:
    """One image file, unlabelled."""
    return make_dataset({"id": [printable(path.name)]}, FileImages(path.parent, [path.name]))


@registry.datasets.register("folder", general=True)
def folder(
    path: Path, *, root: str | Path | None = None, image_column: str | None = None, tables: bool = False
) -> Dataset:
    """A folder of class folders, with or without train/, val/ and test/; or of unlabelled images."""
    top = path / (root or ".")
    contents = _images_in(top)
    masks = remove_masks(contents, top)
    levels = read_levels(contents)
    notes = levels.notes + ([f"{len(masks):,} masks are left out."] if masks else [])
    found = []
    if tables or image_column:
        found = read_tables(path, contents if top == path else scan(path), FileIndex(top, contents), image_column)
    table, names, listed = levels.table, levels.files, pd.DataFrame()
    if found:
        listed = combine(found, table["id"], has_split_folders=table["split"].notna().any())
        table = _side_by_side(table, listed)
        notes.append(f"The images are joined to {listing((each.name for each in found), 3)}.")
    elif image_column:
        raise InputError(f"No table in {path} has a column {image_column!r} that names its images.")
    elif table.columns.tolist() == [FOLDER_COLUMN, "split", "label", "id"] and levels.label_source:
        table = table.drop(columns=FOLDER_COLUMN)  # it only repeats the label
    outside = table["split"].isna()
    if table["split"].nunique() > 1 and outside.any():
        homes = {"".join(name.partition("/")[:2]) for name in table["id"][outside]}
        where = f": {listing(sorted(homes))}" if "split" not in listed else ""
        notes.append(f"{outside.sum():,} images are in no split, and are left out{where}.")
        table, names = table[~outside], list(compress(names, ~outside))
    dataset = make_dataset(
        table,
        FileImages(top, names),
        missing=sorted(set(map(printable, contents.missing)).union(*(each.missing for each in found))),
        unread=sorted(map(printable, contents.unread)),
        notes=notes,
        label_source=levels.label_source,
        label_candidates=levels.candidates,
    )
    source = listing((each.name for each in found if each.rows.shape[1]), 3)
    return _labelled(dataset, levels.table.columns, "label" in listed, source) if found else dataset


def _images_in(path: Path) -> Contents:
    contents = scan(path)
    if is_output(path):
        contents.folders.pop("figures", None)
        contents.folders.pop("artifacts", None)
    if contents.files or contents.folders:
        return contents
    if contents.unread:
        raise InputError(
            f"The {len(contents.unread):,} images in {path} are of a kind that cannot be read: "
            f"{listing(contents.unread, 3)}. Export them as TIFF or PNG."
        )
    raise InputError(
        f"{path} holds no images and is in no layout that replens recognises. Expected a folder of images for each "
        "class. If it holds only their table, give their folder with --root (root=). For a benchmark, name its layout, "
        "as in mnist:PATH; `replens list datasets` shows them."
    )


def _side_by_side(levels: pd.DataFrame, listed: pd.DataFrame) -> pd.DataFrame:
    """The folders' columns and the tables'. A table's split comes first, and its `label` waits as `original_label`."""
    table = levels.copy()
    for name, column in listed.items():
        if name == "split":
            table[name] = column.fillna(table[name])
        else:
            table[free_name(table, name) if name in table else name] = column
    return table


def _labelled(dataset: Dataset, of_folders: pd.Index, has_label: bool, source: str) -> Dataset:
    """The dataset labelled by its tables, by its folders or by both; or unlabelled, if either could be meant.

    It comes labelled by its folders, whose columns are `of_folders`. `has_label` tells whether a table has a `label`.
    """
    by_folder, table = dataset.table["label"], dataset.table.copy()
    has_classes = by_folder.nunique() > 1
    table["label"] = table.pop("original_label") if has_label else blank(by_folder)
    own = table.drop(columns=of_folders.difference(["id", "label", "split"]))
    by_table = replace(dataset, table=own, label_source="", label_candidates=("label",) if has_label else ())
    naming = [] if has_label else _naming_classes(own, by_folder)
    by_table = with_labels(by_table, naming) if len(naming) == 1 else with_evident_label(by_table)
    unlabelled = replace(dataset, table=table, label_source="")

    if has_classes and not _outranks(by_table, by_folder):
        levels, rivals = [name for name in of_folders if name.startswith(FOLDER_COLUMN)], _rivals(own, by_folder)
        return replace(unlabelled, label_candidates=(*levels, *rivals)) if rivals else dataset
    if not by_table.label_source:
        candidates = (*by_table.label_candidates, *dataset.label_candidates)
        return replace(unlabelled, label_candidates=candidates, notes=by_table.notes) if candidates else dataset

    labels = by_table.table["label"]
    is_one_level = has_classes and not by_folder.hasnans and f"{FOLDER_COLUMN}_2" not in table
    if is_one_level and all(map(str.isdigit, labels.dropna().unique())) and same_classes(labels, by_folder):
        return dataset  # the same classes, by their names
    whole = _completed(labels, by_folder, source) if has_classes else labels
    table[by_table.table.columns] = by_table.table
    table["label"] = whole
    if len(by_table.label_columns) == 1:
        table[by_table.label_columns[0]] = whole
    also = " and the folder names" if whole.count() > labels.count() else ""
    return replace(by_table, table=table, label_source=f"{by_table.label_source} of {source}{also}")


def _naming_classes(table: pd.DataFrame, by_folder: pd.Series) -> list[str]:
    """The columns that give the names of class folders to images that lie in none."""
    outside, classes = table[by_folder.isna()].drop(columns=["id", "split"]), by_folder.dropna().unique()
    return [name for name, cells in outside.items() if cells.count() and cells.dropna().isin(classes).all()]


def _outranks(by_table: Dataset, by_folder: pd.Series) -> bool:
    """Whether the tables' label is evidently the target, although the images lie in several folders."""
    labels, columns = by_table.table["label"], by_table.label_columns
    if not by_table.label_source:
        return False
    if not (labels.notna() & by_folder.notna()).any():
        return True  # it labels the images that lie in no class folder
    if labels.count() <= by_folder.count() / 2 or _are_remarks(labels):
        return False
    if len(columns) > 1 or says_label(columns[0]):
        return True
    if are_numbered(by_folder.dropna().unique().tolist()):
        return is_label_name(columns[0])
    return plain(columns[0]) in ("dx", "diagnosis") and not _are_nested(labels, by_folder)


def _are_remarks(labels: pd.Series) -> bool:
    """Whether the words after each path in a list are all alike or all different, as credits and addresses are."""
    values = labels.dropna().unique()
    return len(values) == 1 or (len(values) == labels.count() > 4 and not is_number(values[0]))


def _rivals(table: pd.DataFrame, by_folder: pd.Series) -> list[str]:
    """The columns that might be the label rather than the folders. One that the folders explain confirms them."""
    full = [name for name in plausible_labels(table) if table[name].count() > len(table) / 2]
    classes = [name for name in full if not is_attribute(name) and 1 < table[name].nunique() <= len(table) / 2]
    return [] if any(_are_nested(table[name], by_folder) for name in classes) else classes


def _are_nested(first: pd.Series, second: pd.Series) -> bool:
    """Whether the classes of one column are those of the other, or subdivide them."""
    pairs = pairs_of(first, second)
    return pairs["first"].is_unique or (pairs["second"].is_unique and len(pairs) <= 2 * pairs["first"].nunique())


def _completed(labels: pd.Series, by_folder: pd.Series, source: str) -> pd.Series:
    """The tables' labels, with the folders' where the tables leave out a split or agree with them."""
    gaps = labels.isna() & by_folder.notna()
    both = labels.notna() & by_folder.notna()
    if not gaps.any():
        return labels
    if both.any():
        if not same_classes(labels, by_folder):
            return labels
        meanings = dict(zip(by_folder[both], labels[both], strict=True))
        return labels.where(~gaps, by_folder.map(lambda name: meanings.get(name, name)))
    spellings = {name.casefold().lstrip("0"): name for name in by_folder.dropna().unique()}
    renamed = labels.str.casefold().str.lstrip("0").map(spellings)
    if renamed.isna().all():
        raise InputError(
            f"The labels in {source} ({listing(labels.dropna().unique(), 3)}) are not the names of the class folders "
            f"({listing(spellings.values(), 3)}). Spell the classes alike, or write folder:PATH to leave the table out."
        )
    return by_folder.where(gaps, renamed.fillna(labels))
