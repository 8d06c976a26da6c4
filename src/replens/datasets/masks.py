"""Telling segmentation masks from the images that they describe."""

import os
import re
from pathlib import Path

from PIL import Image

from replens.datasets.names import may_hold_labels, says_images, says_storage, vocabulary, words
from replens.datasets.splits import split_in
from replens.datasets.tree import Contents, Tree, folder_of, stem

_MARKS = b"mask", b"seg", b"trimap", b"gt", b"label", b"anno", b"truth", b"superpixel", b"matte"
_MASK_WORDS = vocabulary(
    "mask masks seg segs segm segmentation segmentations segmask segmap trimap trimaps gt groundtruth truth label "
    "labels anno annot annotation annotations superpixels matte mattes"
)
_MARKER = re.compile(rf"(?<![a-z])({'|'.join(_MASK_WORDS)}|ground|images?|img)(?![a-z])")
_MOST_COLOURS = 24
_SAMPLE = 12


def says_mask(name: str) -> bool:
    return bool(_MASK_WORDS.intersection(words(name)))


def remove_masks(contents: Contents, root: Path) -> list[str]:
    """Take the masks out of a tree, and return them. A class called `mask` stays, and so does one of line drawings."""
    return _remove(contents, root, may_be_classes=not any(map(may_hold_labels, contents.tables)))


def _remove(tree: Tree, root: Path, may_be_classes: bool) -> list[str]:
    masks = _named_masks(tree.files, root) | _unnamed_masks(tree.files, root)
    if masks:
        tree.files = [file for file in tree.files if file not in masks]
    removed = sorted(masks)
    is_a_pair = len(tree.folders) + bool(tree.files) == 2 and not may_be_classes
    are_suspect = is_a_pair or any(map(says_images, tree.folders)) or len(tree.files) > _SAMPLE
    has_images_folder = any(map(_holds_the_images, tree.folders))
    for name, folder in list(tree.folders.items()):
        may_mirror = has_images_folder and bool(folder.folders)
        if (are_suspect or may_mirror or says_mask(name)) and _is_mask_folder(name, tree, root):
            removed += tree.folders.pop(name).all_files()
    for name, folder in tree.folders.items():
        is_above_classes = len(tree.folders) == 1 or split_in(name) is not None
        removed += _remove(folder, root, may_be_classes and is_above_classes)
    return removed


def _holds_the_images(name: str) -> bool:
    """Whether a folder is called `images`, `raw` or `train_images`, and not `normal_images`."""
    return says_storage(name) and all(says_storage(word) or split_in(word) for word in words(name))


def _key(file: str) -> str:
    """What a mask's name shares with its image's."""
    return re.sub(r"[\W_]+", " ", _MARKER.sub("", stem(file).lower())).strip()


def _named_masks(files: list[str], root: Path) -> set[str]:
    """Files such as `12_mask.png` and `12_mask_2.png` beside `12.png`, or flat ones so named beside any others."""
    folder = folder_of(files[0]) if files else ""
    letters = os.fsencode("".join(files).replace(folder, "")).translate(None, b"0123456789_-.").lower()
    if not any(mark in letters for mark in _MARKS):
        return set()
    marked = {file for file in files if says_mask(stem(file))}
    images = {_key(file) for file in files if file not in marked}
    if 0 < len(images) <= 2 * len(marked) and _flat_size(root / min(marked)):
        return marked
    return {file for file in marked if _key(file) in images or _key(file).rpartition(" ")[0] in images - {""}}


def _unnamed_masks(files: list[str], root: Path) -> set[str]:
    """Files named as an image plus an ending, such as `12_outline.png` or `12.png` beside `12.jpg`, by their pixels."""
    pairs = {}
    first = files[:_SAMPLE]
    for image in first:
        start = image.rpartition(".")[0]
        for other in first:
            if other.startswith(start) and other != image and not other[len(start) :][:1].isdigit():
                pairs[other[len(start) :]] = other, image
    endings = [ending for ending, pair in pairs.items() if _describes(*pair, root)]
    masks = set()
    for ending in endings:
        starts = {file.rpartition(".")[0] for file in files if not file.endswith(ending)}
        masks |= {file for file in files if file.endswith(ending) and file.removesuffix(ending) in starts}
    return masks


def _is_mask_folder(name: str, parent: Tree, root: Path) -> bool:
    """Whether most files have a twin among the images nearby, and the folder's name or their pixels say mask."""
    folder, is_named = parent.folders[name], says_mask(name)
    is_flat = _flat_size(root / next(tree.files[0] for tree in folder.walk() if tree.files)) is not None
    if not is_named and not is_flat:
        return False
    nearby = {other: tree for other, tree in parent.folders.items() if other != name and not says_mask(other)}
    is_beside_images = any(map(_holds_the_images, nearby))
    images = {_key(file): file for file in Tree(parent.files, nearby).all_files()}
    files = folder.all_files()
    twins = [(file, images[_key(file)]) for file in files if _key(file) in images]
    if len(twins) <= len(files) / 2:
        is_one_of_two = is_beside_images and len(nearby) == 1
        return is_named and (is_one_of_two or (is_flat and (is_beside_images or len(parent.files) >= len(files))))
    has_twin_split = split_in(name) is not None and split_in(name) in map(split_in, nearby)
    is_named_after_one = any(words(name)[:-1] == words(other) for other in nearby) and is_flat
    if is_named and (is_beside_images or has_twin_split or is_named_after_one or twins[0][1] in parent.files):
        return True
    return all(_describes(*pair, root) for pair in twins[:3])


def _describes(mask: str, image: str, root: Path) -> bool:
    """Whether one file has a few flat colours, and the other is a picture of its size."""
    size = _flat_size(root / mask)
    if size is None or _flat_size(root / image):
        return False
    try:
        with Image.open(root / image) as opened:
            return opened.size == size
    except (OSError, Image.DecompressionBombError):
        return False


def _flat_size(path: Path) -> tuple[int, int] | None:
    """The size of a lossless image of a few colours; None for any other file."""
    try:
        with Image.open(path, formats=["PNG", "GIF", "BMP", "TIFF"]) as image:
            is_small = image.width * image.height <= 25_000_000
            return image.size if is_small and image.getcolors(_MOST_COLOURS) else None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return None
