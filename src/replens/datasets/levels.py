"""What the folders above an image say about it: its split, its class, its source."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import pandas as pd

from replens.core.cells import in_one_case
from replens.core.errors import InputError, listing
from replens.datasets.groups import source_name
from replens.datasets.labels import FOLDER_COLUMN
from replens.datasets.names import plain, says_images, says_storage, vocabulary, words
from replens.datasets.splits import one_for_each_split, split_in, standard_split
from replens.datasets.tree import Tree, printable, printable_ids, stem

_UNLABELLED = vocabulary("unlabeled unlabelled")
_DUMMIES = _UNLABELLED | vocabulary("unknown unk unsorted unclassified dummy none noclass nolabel nolabels")
_DATE = re.compile(r"(19|20)\d\d([-_.]?\d\d){0,2}")
Leaf = tuple[str | None, tuple[str, ...], list[str]]


class Levels(NamedTuple):
    """A folder's images, with the columns `id`, `split`, `label` and one for each level."""

    files: list[str]
    table: pd.DataFrame
    label_source: str
    candidates: tuple[str, ...]
    notes: list[str]


def read_levels(tree: Tree) -> Levels:
    """The table is worked out with one row for each folder, which is then repeated for its images."""
    leaves = list(_leaves(tree, None, (), set()))
    leaf_splits, paths, files = zip(*leaves, strict=True)
    folders = pd.DataFrame([dict(enumerate(path)) for path in paths], dtype=object).apply(in_one_case)
    folders.columns = names = [f"{FOLDER_COLUMN}_{level + 1}" if level else FOLDER_COLUMN for level in folders]
    splits = pd.Series(leaf_splits, dtype=object)
    if splits.nunique() < 2:
        splits[:] = None
    chosen, candidates = _class_level(folders[splits.notna() | splits.isna().all()], _is_images_a_class(leaves))
    labels, source, notes = pd.Series(None, folders.index, object), "", list[str]()
    if chosen:
        labels, source = _without_dummies(folders[chosen], splits, notes), "the folder names"
        is_full = folders[labels.notna()].notna().all()
        if others := [name for name in names if name != chosen and is_full[name]]:
            source += f" at level {names.index(chosen) + 1} of {len(others) + 1}"
            if not is_full[names[-1]]:
                folders[f"{FOLDER_COLUMN}_last"] = [path[-1] if path else None for path in paths]
                others.append(f"{FOLDER_COLUMN}_last")
            notes.append(f"Other levels of folders are columns for --label and --group: {listing(others)}.")
    table = folders.assign(split=splits, label=labels)
    for name in names:
        if not folders[name].hasnans and (column := source_name(folders[name].unique())):
            table[column] = folders[name]
    table = table.astype(str).where(table.notna()).take(table.index.repeat(list(map(len, files))))
    images = list(chain.from_iterable(files))
    return Levels(images, table.reset_index(drop=True).assign(id=printable_ids(images)), source, candidates, notes)


def _leaves(tree: Tree, split: str | None, levels: tuple[str, ...], classes: set[str]) -> Iterator[Leaf]:
    """Each folder's split, levels and images. Split folders and those that only wrap another are no levels."""
    if tree.files:
        yield split, levels, tree.files
    splits = {} if split else _split_folders(tree, is_top=not levels)
    for name in splits:
        if len(tree.folders[name].folders) > 1:
            classes = classes | set(tree.folders[name].folders)
    for name, below in tree.folders.items():
        if name in splits:
            yield from _leaves(below, splits[name], levels, classes)
        elif name not in classes and _is_wrapper(name, tree, is_top=not levels):
            yield from _leaves(below, split, levels, classes)
        elif splits:  # beside the splits, and so in none
            yield None, (), below.all_files()
        else:
            yield from _leaves(below, split, (*levels, unicodedata.normalize("NFC", printable(name))), classes)


def _is_wrapper(name: str, parent: Tree, is_top: bool) -> bool:
    """Archives often add a level that holds nothing but the real folder."""
    if len(parent.folders) > 1:
        return False
    only = parent.folders[name]
    holds_the_rest = len(only.folders) > 1 or (bool(only.folders) and not only.files)
    return says_storage(name) or (is_top and (holds_the_rest or split_in(name) is not None))


def _split_folders(tree: Tree, is_top: bool) -> dict[str, str]:
    """The subfolders that are splits. `train/` beside `bus/` and `test_tube/` is a class."""
    named = [name for name in tree.folders if split_in(name)]
    exact = {standard_split(name) for name in named} - {None}
    are_all = len(named) == len(tree.folders)
    are_most = len(tree.folders) <= 2 * len(named) + 1
    hold_classes = any(tree.folders[name].folders for name in named)
    if len(set(map(split_in, named))) > 1 and (are_all or (are_most and (hold_classes or len(exact) > 1))):
        return one_for_each_split(named, "folders")
    if not is_top:
        return one_for_each_split(named, "folders") if are_all and exact else {}
    for name in named:
        below = tree.folders[name]
        is_lone_train = standard_split(name) == "train" and 1 < len(tree.folders) <= 3 and not below.files
        if len(below.folders) > 1 and (is_lone_train or set(below.folders) <= set(tree.folders)):
            raise InputError(
                f"{name}/ holds class folders like a split, but has no other split beside it, so it would be read as "
                "one class. Give that folder as the dataset, or put the other images in train/, val/ or test/. "
                f"If {name} really is a class, rename it."
            )
    return {}


def _is_images_a_class(leaves: list[Leaf]) -> bool:
    """Whether `images/` is one of several like folders, or of two that share no names, as it would with thumbnails."""
    own = [file for _, levels, files in leaves if levels and says_images(levels[-1]) for file in files]
    if not own:
        return False
    beside = [(levels[-1], files) for _, levels, files in leaves if levels and not says_storage(levels[-1])]
    others = [file for _, files in beside for file in files]
    return len(own) <= 2 * len(others) and (len(dict(beside)) > 1 or set(map(stem, own)).isdisjoint(map(stem, others)))


def _class_level(folders: pd.DataFrame, is_images_a_class: bool) -> tuple[str | None, tuple[str, ...]]:
    """The highest level that names classes; or None, and the levels among which the user must choose."""
    names = [name for name in folders if folders[name].notna().any()]
    for name, below in zip(names, [*names[1:], None], strict=False):
        values = folders[name].dropna().unique().tolist()
        holds_images = any(map(says_images, values)) and not (is_images_a_class and below is None)
        if holds_images or (all(map(says_storage, values)) and are_numbered(values)):
            continue
        if below is None or folders[below].isna().any():
            return name, ()
        pairs = folders[[name, below]].drop_duplicates()
        if all(_is_initial(*pair) for pair in pairs.dropna().to_numpy()):
            continue
        inner = pairs[below].unique().tolist()
        is_shared = 1 < len(inner) <= len(pairs) / 1.5 and not all(map(_DATE.fullmatch, inner))
        if is_shared and (source_name(values) or all(map(_DATE.fullmatch, values))):
            continue
        if is_shared and len(values) > len(inner) and are_numbered(values):
            return None, (name, below)
        return name, ()
    return None, tuple(name for name in names if folders[name].nunique() > 1)


def _is_initial(folder: str, subfolder: str) -> bool:
    """Whether a folder is a letter of an alphabetical index, as in `a/abbey`."""
    return subfolder[:2].isalpha() and len(subfolder) > 1 and subfolder[0].lower() == folder.lower()


def are_numbered(names: list[str]) -> bool:
    """Whether the names differ only in a number or a letter, as `part_1` and `part_2` do."""
    stems = {tuple(word for word in words(name) if len(word) > 1) for name in names}
    return len(stems) == 1


def _without_dummies(labels: pd.Series, splits: pd.Series, notes: list[str]) -> pd.Series:
    """Loaders that need a class folder have led people to keep unlabelled images in the likes of `test/unknown/`."""
    dummies = {name for name in labels.dropna().unique() if plain(name) in _UNLABELLED}
    trained = set(labels[splits == "train"].dropna())
    for split in ("val", "test") if trained else ():
        classes = set(labels[splits == split].dropna())
        are_all = len(classes) == 1 or (classes.isdisjoint(trained) and all(map(says_storage, classes)))
        dummies |= {name for name in classes - trained if are_all or plain(name) in _DUMMIES}
    if dummies:
        notes.append(f"The images in {listing(f'{name}/' for name in sorted(dummies))} are unlabelled: it is no class.")
    return labels.mask(labels.isin(dummies))
