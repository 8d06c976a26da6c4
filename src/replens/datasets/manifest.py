"""A table that lists images, with labels and any further columns."""

import filecmp
from dataclasses import replace
from pathlib import Path

import pandas as pd

from replens.core import registry
from replens.core.cells import places
from replens.core.dataset import Dataset
from replens.core.errors import InputError, listing, unknown_name
from replens.datasets.groups import source_name
from replens.datasets.images import FileImages
from replens.datasets.masks import says_mask
from replens.datasets.matching import FileIndex, Match, Place
from replens.datasets.names import plain, says_storage, shown, vocabulary
from replens.datasets.splits import images_only, one_for_each_split, split_in
from replens.datasets.spreadsheet import read_table
from replens.datasets.table import PATH_NAMES, as_text, check_unique, columns_called, make_dataset, standard_columns
from replens.datasets.tree import TABLE_SUFFIXES, is_image, printable, scan

_TABLE_FOLDERS = vocabulary("meta metadata annotations annotation labels lists splits csv csvs tables manifests")
_SAMPLE = 200


def _is_table(path: Path) -> bool:
    return path.suffix.lower() in TABLE_SUFFIXES and not path.is_dir()


@registry.datasets.register("manifest", general=True, recognise=_is_table)
def manifest(path: Path, *, root: str | Path | None = None, image_column: str | None = None) -> Dataset:
    """A CSV, Excel, JSON lines or text file that lists images, with any of label, split and further columns."""
    start, home = path.parent / (root or "."), ""
    if root is None and plain(start.name) in _TABLE_FOLDERS and not scan(start).all_files():
        start, home = start.parent, f"{start.name}/"
    place = Place(FileIndex(start), home, split_in(path.stem))
    frame = read_table(path, place.names_a_file)
    dataset = _dataset(frame, place, image_column)
    is_bare_list = frame.shape[1] == 1 and path.suffix.lower() in (".txt", ".lst")
    return _labelled_by_folders(dataset) if is_bare_list else dataset


def _labelled_by_folders(dataset: Dataset) -> Dataset:
    """A list of paths has its classes in their folders. Those that all share, and the splits, say nothing of them."""
    folders = dataset.table["id"].str.rpartition("/")[0]
    levels = {folder: folder.split("/") for folder in folders.unique()}
    shared = set.intersection(*map(set, levels.values()))
    has_splits = dataset.table["split"].notna().any()
    classes = {}
    for folder, names in levels.items():
        kept = [name for name in names if not (name in shared or says_storage(name) or (has_splits and split_in(name)))]
        classes[folder] = "/".join(kept) or None
    if len(set(classes.values()) - {None}) < 2:
        return dataset
    return replace(dataset, table=dataset.table.assign(label=folders.map(classes)), label_source="the folder names")


def from_table(frame: pd.DataFrame, root: Path, image_column: str | None) -> Dataset:
    """The dataset that a table lists, whose images lie under `root`."""
    return _dataset(frame, Place(FileIndex(root.absolute())), image_column)


def _dataset(frame: pd.DataFrame, place: Place, image_column: str | None) -> Dataset:
    if not len(frame):
        raise InputError("The manifest lists no images. Expected a header, then one row for each image.")
    frame = standard_columns(frame.loc[:, ~frame.columns.duplicated()] if images_only.get() else frame)
    place = replace(place, split=None) if "split" in frame else place
    column = find_image_column(frame, place, image_column)
    if column is None:
        raise InputError(
            f"None of the columns {listing(map(shown, frame.columns), 10)} names images under {place.files.root}. Give "
            "their folder with --root (root=), or their column with --image-column (image_column=)."
        )
    rows, files, missing = join(frame, column, place)
    names = files.tolist()
    if not names:
        raise InputError(
            f"None of the {len(missing):,} listed images is on disk: the first should be "
            f"{place.files.root / missing[0]}. Give the folder that holds them with --root (root=)."
        )
    added = {name: values for name, values in _columns_of_folders(names).items() if name not in rows}
    notes = ["The split is that of the folders in which the images lie."] if "split" in added else []
    rows = rows.assign(**added)
    return make_dataset(rows, FileImages(place.files.root, names), missing=missing, notes=notes)


def find_image_column(frame: pd.DataFrame, place: Place, named: str | None) -> str | None:
    """The column whose cells name the images, by their paths or their ids; None if none does."""
    if named is not None:
        columns = columns_named(frame, named)
        if not columns:
            raise unknown_name("image column", named, frame.columns)
        return columns[0]
    step = max(1, len(frame) // _SAMPLE)
    samples = {name: as_text(column.iloc[::step]).dropna() for name, column in frame.items()}
    usable = [name for name in samples if len(samples[name]) and name != "split" and not says_mask(name)]
    usable = [name for name in usable if "unnamed" not in name.lower() or not all(map(str.isdigit, samples[name]))]
    familiar = columns_called(usable, PATH_NAMES)
    paths = [name for name in usable if any(map(is_image, samples[name]))]
    ids = columns_called(usable, ["originalid", "name"])
    for rivals in [name for name in familiar if name in paths], familiar, paths, ids, usable:
        matches = {}
        for name in rivals:
            found = place.find(samples[name]).dropna()
            is_sure = name in familiar or name in paths or name in ids
            if found.nunique() > (0 if is_sure else len(samples[name]) / 2):
                matches[name] = tuple(found.items())
                if name in familiar:
                    return name
        if len(set(matches.values())) > 1:
            raise InputError(
                f"Cannot tell which column holds the image paths, among {listing(map(shown, matches), 10)}. "
                "Name it with --image-column (image_column=)."
            )
        if matches:
            return next(iter(matches))
    return next(iter(columns_called(paths, PATH_NAMES) or paths), None)


def columns_named(frame: pd.DataFrame, name: str) -> list[str]:
    return [name] if name in frame else columns_called(frame.columns, [plain(name), f"original{plain(name)}"])


def join(frame: pd.DataFrame, column: str, place: Place) -> tuple[pd.DataFrame, pd.Series, list[str]]:
    """One row for each image that is on disk, with its `id`; the file of each, and the cells that name no file."""
    frame = frame.dropna(subset=column) if images_only.get() else frame
    cells = as_text(frame[column])
    if cells.hasnans:
        raise InputError(f"The table has no {shown(column)} on {places(cells.isna())}. Fill it in, or delete the row.")
    frame, cells = frame.reset_index(drop=True), cells.reset_index(drop=True)
    files = place.find(cells)
    was_searched = files.dtype == object  # and so they may be ambiguous, repeated or not text
    if was_searched and tuple in set(map(type, files)):
        rows = frame.astype(str).to_numpy().tolist()
        files[:] = [_settled(*each, place.files.root) for each in zip(files, rows, cells, strict=True)]
    missing = [cell.replace("\\", "/") for cell in cells[files.isna()]]
    ids = files.map(printable, na_action="ignore") if was_searched else files
    frame = (frame[[column]] if images_only.get() else frame).assign(id=ids)[files.notna()]
    if was_searched and not frame["id"].is_unique:
        frame = frame[~frame.drop(columns=column).astype(str).duplicated()]
        check_unique(frame["id"])
    return frame, files[frame.index], missing


def _settled(match: Match, row: list[str], cell: str, root: Path) -> Match:
    """Of several files with one name, the one in folders that the row's other cells name, such as its class.

    Downloads sometimes hold a folder twice, and then either copy will do.
    """
    if not isinstance(match, tuple):
        return match
    values = {plain(str(value)) for value in row if value != cell}
    scores = []
    for file in match:
        scores.append(sum(plain(folder) in values or split_in(folder) in values for folder in file.split("/")[:-1]))
    first, *others = (file for file, score in zip(match, scores, strict=True) if score == max(scores))
    if not all(filecmp.cmp(root / first, root / other, shallow=False) for other in others):
        raise InputError(
            f"{cell!r} could be any of {listing(match, 3)}. Give the folder of the images to use with --root (root=), "
            "or put fuller paths in the table."
        )
    return first


def _columns_of_folders(paths: list[str]) -> dict[str, list[str]]:
    """Each file's split and its source, such as a patient, where one level of folders gives them for every file."""
    if not any(split_in(name) or source_name([name]) for name in paths[0].split("/")[:-1]):
        return {}
    folders = [path.rpartition("/")[0] for path in paths]
    distinct = list(dict.fromkeys(folders))
    columns: dict[str, list[str]] = {}
    for level in zip(*(folder.split("/") for folder in distinct), strict=False):
        names = set(level)
        column, meanings = source_name(names), {name: name for name in names}
        if all(map(split_in, names)) and len(set(map(split_in, names))) > 1:
            column, meanings = "split", one_for_each_split(names, "folders")
        if column and column not in columns and len(meanings) == len(names) > 1:
            by_folder = {folder: meanings[name] for folder, name in zip(distinct, level, strict=True)}
            columns[column] = [by_folder[folder] for folder in folders]
    return columns
