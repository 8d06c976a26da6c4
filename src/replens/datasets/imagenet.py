"""ImageNet (ILSVRC 2012), labelled by WordNet id."""

import re
from itertools import islice
from pathlib import Path

from replens.core import registry
from replens.core.dataset import Dataset
from replens.core.errors import InputError
from replens.datasets.benchmarks import first_of, read_mat
from replens.datasets.images import FileImages
from replens.datasets.table import class_names, make_dataset
from replens.datasets.tree import entries, is_image, scan

_VAL_FILE = re.compile(r"ILSVRC2012_val_(\d{8})\.\w+")
_WNID = re.compile(r"n\d{8}")
_TRUTH = "data/ILSVRC2012_validation_ground_truth.txt"
_DEVKIT = "ILSVRC2012_devkit_t12"


def _is_imagenet(path: Path) -> bool:
    """Whether `val/` holds the official validation files, flat or by class. Imagenette mixes in others."""
    folder = path / "val"
    if not folder.is_dir():
        return False
    folder = next((folder / entry.name for entry in islice(entries(folder), 5) if _WNID.fullmatch(entry.name)), folder)
    names = [entry.name for entry in islice(entries(folder), 50) if is_image(entry.name)]
    return bool(names) and all(map(_VAL_FILE.fullmatch, names))


@registry.datasets.register(
    "imagenet",
    recognise=_is_imagenet,
    manual=(
        "Log in at https://image-net.org and get ILSVRC2012's training images (as train/WNID/), its validation images "
        f"(as val/) and {_DEVKIT}."
    ),
)
def imagenet(path: Path) -> Dataset:
    """ImageNet: 1,000 classes, 1,281,167 training and 50,000 validation images (Russakovsky et al. 2015)."""
    names: list[str] = []
    labels: list[str] = []
    splits: list[str] = []
    missing: list[str] = []
    has_train = (path / "train").is_dir()
    for split in ["train", "val"] if has_train else ["val"]:
        tree = scan(path, f"{split}/")
        for wnid, folder in tree.folders.items():
            names += folder.all_files()
            labels += [wnid] * (len(names) - len(labels))
        if split == "val" and tree.files:
            names += tree.files
            labels += _devkit_labels(path, tree.files)
        if len(names) == len(splits):
            raise InputError(f"{path / split} holds no images. Unpack its archives, one folder for each class.")
        splits += [split] * (len(names) - len(splits))
        missing += tree.missing
    columns = {"id": names, "label": labels, "split": splits}
    return make_dataset(columns, FileImages(path, names), official=has_train, missing=sorted(missing))


def _devkit_labels(path: Path, files: list[str]) -> list[str]:
    """Line n of the ground truth is the devkit's class id for file number n. These ids are not in wnid order."""
    ground_truth = first_of(path, f"{_DEVKIT}/{_TRUTH}", f"devkit/{_TRUTH}", _TRUTH)
    if not ground_truth.exists():
        raise InputError(
            f"{path / 'val'} has no class folders, so it needs the devkit. Unpack {_DEVKIT}.tar.gz in {path}."
        )
    truth = dict(enumerate(map(int, ground_truth.read_text().split()), 1))
    synsets = read_mat(ground_truth.with_name("meta.mat"))["synsets"]
    codes = []
    for file in files:
        if not (match := _VAL_FILE.fullmatch(file.removeprefix("val/"))) or int(match[1]) not in truth:
            raise InputError(f"{path / file} is not a validation image that the devkit labels. Move it elsewhere.")
        codes.append(truth[int(match[1])])
    return class_names(codes, dict(zip(synsets["ILSVRC2012_ID"], synsets["WNID"], strict=True)))
