"""A folder of class folders, with or without a level of splits above them."""

import os
from collections.abc import Collection
from pathlib import Path

from replens.core import registry
from replens.core.dataset import Dataset
from replens.core.errors import InputError, listing
from replens.core.progress import say
from replens.datasets.images import FileImages
from replens.datasets.table import make_dataset, split_in, standard_split
from replens.datasets.tree import Tree, scan


@registry.datasets.register("folder", general=True)
def folder(path: Path) -> Dataset:
    """A folder of class folders, with or without train/, val/ and test/; or of unlabelled images."""
    whole = scan(path)
    tree = _unwrapped(whole)
    parts: list[tuple[str | None, Tree]] = [(None, tree)]
    if splits := _split_folders(tree):
        roots = [tree.folders[name] for name in splits]
        known = {name for root in roots if len(root.folders) > 1 for name in root.folders}
        parts = [(split, _unwrapped(root, known)) for split, root in zip(splits.values(), roots, strict=True)]
        if outside := [*(f"{name}/" for name in tree.folders if name not in splits), *tree.files]:
            say(f"Leaving out what is in no split of {path}: {listing(map(_printable, outside))}.")
    elif lone := _lone_training_split(tree):
        raise InputError(
            f"{lone}/ in {path} holds class folders like a split, but has no val/ or test/ beside it, so it would be "
            f"read as one class. Give that folder as the dataset, or call the folder to test on 'test'. If {lone} "
            "really is a class, rename it."
        )
    names: list[str] = []
    labels: list[str | None] = []
    row_splits: list[str | None] = []
    for split, part in parts:
        classes = [(_printable(name), below.all_files()) for name, below in part.folders.items()]
        for label, files in [(None, part.files), *classes]:
            names += files
            labels += [label] * len(files)
            row_splits += [split] * len(files)
    if not names:
        raise InputError(
            f"{path} holds no images and is in no layout that replens recognises. Expected a folder of images for each "
            "class. For a benchmark, name its layout, as in mnist:PATH; `replens list datasets` shows them."
        )
    if len(set(labels)) == 1 and (manifest := next(path.glob("*.csv"), None)):
        say(f"{path} has no class folders. If its labels are in {manifest.name}, give that file as the dataset.")
    ids = [name if name.isascii() else _printable(name) for name in names]
    missing = sorted(_printable(link) for below in whole.walk() for link in below.broken_links)
    return make_dataset(
        {"id": ids, "label": labels, "split": row_splits},
        FileImages(path, names),
        missing=missing,
        label_source="the folder names",
    )


def _unwrapped(tree: Tree, classes: Collection[str] = ()) -> Tree:
    """Archives often add a level that holds nothing but the real folder. A split's only class is no such level."""
    while not tree.files and len(tree.folders) == 1:
        ((name, only),) = tree.folders.items()
        if name in classes or not (len(only.folders) > 1 or (only.folders and not only.files) or split_in(name)):
            break
        tree = only
    return tree


def _split_folders(tree: Tree) -> dict[str, str]:
    """The subfolders that are splits. `train/` beside `bus/` and `test_tube/` is a class."""
    splits = {name: split for name in tree.folders if (split := split_in(name))}
    holds_classes = any(tree.folders[name].folders for name in splits)
    only_splits = len(splits) == len(tree.folders)
    mostly_splits = len(tree.folders) <= 2 * len(splits) + 1
    return splits if len(set(splits.values())) > 1 and (only_splits or (holds_classes and mostly_splits)) else {}


def _lone_training_split(tree: Tree) -> str | None:
    """`train/` with classes inside, beside the likes of `unlabelled/` or `extra/`. Among many folders it is a class."""
    nested = (name for name, below in tree.folders.items() if len(below.folders) > 1 and not below.files)
    return next((name for name in nested if standard_split(name) == "train"), None) if len(tree.folders) <= 3 else None


def _printable(name: str) -> str:
    """A file name's bytes need not be text."""
    return os.fsencode(name).decode(errors="backslashreplace")
