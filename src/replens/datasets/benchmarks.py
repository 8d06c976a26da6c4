"""Benchmarks whose image files are listed in an index."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from replens.core import registry
from replens.core.dataset import Dataset
from replens.core.errors import InputError, whole_number
from replens.datasets.table import class_names, listed_files
from replens.datasets.tree import scan

_VGG = "https://www.robots.ox.ac.uk/~vgg/data"
_DOGS = "http://vision.stanford.edu/aditya86/ImageNetDogs"
_GTSRB = "https://sid.erda.dk/public/archives/daaeac0d7ce1152aea9b61d9f1e19370"
_BIRD_FILES = "images.txt", "image_class_labels.txt", "train_test_split.txt", "classes.txt"
_CARS_TEST = "cars_test_annos_withlabels.mat"


def _holds(*names: str) -> Callable[[Path], bool]:
    """A `recognise` for a folder that has all of these files."""
    return lambda path: all((path / name).exists() for name in names)


def first_of(path: Path, *names: str) -> Path:
    """The first of these that is under `path`, or else the last. Mirrors arrange a benchmark in several ways."""
    return path / next((name for name in names if (path / name).exists()), names[-1])


def _read_pairs(path: Path) -> dict[str, str]:
    """The lines `key value` of an index file. The value may hold spaces."""
    lines = (line.strip().partition(" ") for line in path.read_text("utf-8").splitlines())
    return {key: value for key, _, value in lines if key}


def read_mat(path: Path) -> dict[str, np.ndarray]:
    """A MATLAB file's variables, without MATLAB's axes of length one."""
    from scipy.io.matlab import MatReadError, loadmat

    with path.open("rb") as file:
        try:
            return loadmat(file, squeeze_me=True)
        except (MatReadError, OSError, TypeError, ValueError) as error:
            raise InputError(f"{path} is not a whole MATLAB file ({error}). Unpack or download it again.") from error


@registry.datasets.register(
    "aircraft",
    recognise=_holds("images_variant_test.txt"),
    download={f"{_VGG}/fgvc-aircraft/archives/fgvc-aircraft-2013b.tar.gz": "md5:d4acdd33327262359767eeaa97a4f732"},
)
def aircraft(path: Path) -> Dataset:
    """FGVC Aircraft: 100 variants, 6,667 training and validation and 3,333 test images (Maji et al. 2013)."""
    rows = []
    for split in "train", "val", "test":
        files = {level: path / f"images_{level}_{split}.txt" for level in ("family", "manufacturer")}
        levels = {level: _read_pairs(file) for level, file in files.items() if file.exists()}
        for key, variant in _read_pairs(path / f"images_variant_{split}.txt").items():
            coarser = {level: names.get(key) for level, names in levels.items()}
            rows.append({"id": f"images/{key}.jpg", "label": variant, "split": split, **coarser})
    return listed_files(path, rows, official=True)


@registry.datasets.register(
    "cub",
    recognise=lambda path: _holds(*_BIRD_FILES)(path) and not (path / "hierarchy.txt").exists(),
    download={
        "https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz": "md5:97eceeb196236b17998738112f37df78"
    },
)
def cub(path: Path) -> Dataset:
    """CUB-200-2011: 200 bird species, 5,994 training and 5,794 test images (Wah et al. 2011)."""
    return _birds(path, {})


@registry.datasets.register(
    "nabirds",
    recognise=_holds(*_BIRD_FILES, "hierarchy.txt"),
    manual="Ask for nabirds.tar.gz at https://dl.allaboutbirds.org/nabirds.",
)
def nabirds(path: Path) -> Dataset:
    """NABirds: 555 kinds of bird, 23,929 training and 24,633 test images (Van Horn et al. 2015)."""
    return _birds(path, _read_pairs(path / "hierarchy.txt"))


def _birds(path: Path, parents: dict[str, str]) -> Dataset:
    """The files are joined by image id, not by line."""
    files, classes, is_train, names = (_read_pairs(path / name) for name in _BIRD_FILES)
    codes = [classes[key] for key in files]
    used = set(codes)  # NABirds also names the inner nodes of its tree, often as their only leaf is named
    columns = {
        "id": [f"images/{file}" for file in files.values()],
        "label": class_names(codes, {code: name for code, name in names.items() if code in used}),
        "split": [{"1": "train", "0": "test"}[is_train[key]] for key in files],
    }
    if parents:
        columns["species"] = [names[parents[code]] for code in codes]
    return listed_files(path, columns, official=True)


@registry.datasets.register(
    "cars",
    recognise=lambda path: (path / "cars_annos.mat").exists() or (_devkit(path) / "cars_train_annos.mat").exists(),
    manual=(
        "Its authors' site is gone. From a mirror such as Kaggle, get either car_ims/ with cars_annos.mat, or "
        f"cars_train/, cars_test/, devkit/ and {_CARS_TEST}."
    ),
)
def cars(path: Path) -> Dataset:
    """Stanford Cars: 196 models, 8,144 training and 8,041 test images (Krause et al. 2013)."""
    # The two layouts number their files differently, so an index goes only with its own image folder.
    if (path / "car_ims").is_dir() or ((path / "cars_annos.mat").exists() and not (path / "cars_train").is_dir()):
        index = read_mat(path / "cars_annos.mat")
        table = _car_table(path, "car_ims", index["annotations"], "relative_im_path", index["class_names"])
        table["split"] = ["test" if is_test else "train" for is_test in index["annotations"]["test"]]
        return listed_files(path, table, official=True)
    devkit = _devkit(path)
    indexes = {"train": devkit / "cars_train_annos.mat", "test": first_of(devkit, f"{path}/{_CARS_TEST}", _CARS_TEST)}
    if not indexes["test"].exists():
        raise InputError(f"{path} lacks {_CARS_TEST}, and the devkit's own test file has no labels. Add it there.")
    classes = read_mat(devkit / "cars_meta.mat")["class_names"]
    tables = [
        _car_table(path, f"cars_{split}", read_mat(file)["annotations"], "fname", classes).assign(split=split)
        for split, file in indexes.items()
    ]
    return listed_files(path, pd.concat(tables, ignore_index=True), official=True)


def _devkit(path: Path) -> Path:
    return first_of(path, "car_devkit/devkit", "devkit")


def _car_table(path: Path, folder: str, rows: np.ndarray, field: str, classes: np.ndarray) -> pd.DataFrame:
    if (path / folder / folder).is_dir():  # as in Kaggle's copies
        folder = f"{folder}/{folder}"
    ids = [f"{folder}/{Path(name).name}" for name in rows[field]]
    return pd.DataFrame({"id": ids, "label": class_names(rows["class"], dict(enumerate(classes, 1)))})


@registry.datasets.register(
    "dogs",
    recognise=lambda path: (path / "Images").is_dir() and (first_of(path, "lists", ".") / "train_list.mat").exists(),
    download={
        f"{_DOGS}/images.tar": "md5:1bb1f2a596ae7057f99d7d75860002ef",
        f"{_DOGS}/lists.tar": "md5:edbb9f16854ec66506b5f09b583e0656",
    },
)
def dogs(path: Path) -> Dataset:
    """Stanford Dogs: 120 breeds, 12,000 training and 8,580 test images (Khosla et al. 2011)."""
    rows = [
        {"id": f"Images/{file}", "label": file.partition("/")[0], "split": split}
        for split in ("train", "test")
        for file in read_mat(first_of(path, "lists", ".") / f"{split}_list.mat")["file_list"]
    ]
    return listed_files(path, rows, official=True)


@registry.datasets.register(
    "dtd",
    recognise=_holds("images", "labels/train1.txt", "labels/val1.txt", "labels/test1.txt"),
    download={f"{_VGG}/dtd/download/dtd-r1.0.1.tar.gz": "md5:fff73e5086ae6bdbea199a49dfb8a4c1"},
)
def dtd(path: Path, *, partition: int = 1) -> Dataset:
    """DTD: 47 textures, 1,880 images in each of three splits, in 10 partitions (Cimpoi et al. 2014)."""
    whole_number("The option partition", partition, 1, 10)
    rows = [
        {"id": f"images/{file}", "label": file.partition("/")[0], "split": split}
        for split in ("train", "val", "test")
        for file in _read_pairs(path / f"labels/{split}{partition}.txt")
    ]
    return listed_files(path, rows, official=True)


@registry.datasets.register(
    "flowers102",
    recognise=_holds("imagelabels.mat", "setid.mat"),
    download={
        f"{_VGG}/flowers/102/102flowers.tgz": "md5:52808999861908f626f3c1f4e79d11fa",
        f"{_VGG}/flowers/102/imagelabels.mat": "md5:e0620be6f572b9609742df49c70aed4d",
        f"{_VGG}/flowers/102/setid.mat": "md5:a5357ecc9cb78c4bef273ce3793fc85c",
    },
)
def flowers102(path: Path) -> Dataset:
    """Flowers-102: 102 species, 2,040 training and validation and 6,149 test images (Nilsback and Zisserman 2008)."""
    labels, sets = read_mat(path / "imagelabels.mat")["labels"], read_mat(path / "setid.mat")
    rows = [
        {"id": f"jpg/image_{number:05d}.jpg", "label": labels[number - 1], "split": split}
        for split, key in [("train", "trnid"), ("val", "valid"), ("test", "tstid")]
        for number in sorted(sets[key].tolist())
    ]
    return listed_files(path, rows, official=True)


@registry.datasets.register(
    "gtsrb",
    recognise=_holds("Final_Test/Images"),
    download={
        f"{_GTSRB}/GTSRB_Final_Training_Images.zip": "md5:f33fd80ac59bff73c82d25ab499e03a3",
        f"{_GTSRB}/GTSRB_Final_Test_Images.zip": "md5:c7e4e6327067d32654124b0fe9e82185",
        f"{_GTSRB}/GTSRB_Final_Test_GT.zip": "md5:fe31e9c9270bbcd7b84b7f21a9d9d9e5",
    },
)
def gtsrb(path: Path) -> Dataset:
    """GTSRB: 43 traffic signs, 39,209 training and 12,630 test images (Stallkamp et al. 2011)."""
    train, test, labels, notes = "Final_Training/Images", "Final_Test/Images", "GT-final_test.csv", []
    if not (path / train).is_dir() and (path / "Training").is_dir():
        notes.append(f"This is the reduced training set that torchvision downloads, not the official {train}.")
        train = "Training"
    rows = [
        # A file is named track_frame.ppm. A track is 30 frames of one physical sign, numbered within its class.
        {"id": file, "label": int(code), "split": "train", "sign": f"{int(code)}_{Path(file).name.split('_')[0]}"}
        for code, folder in scan(path, f"{train}/").folders.items()
        for file in folder.files
    ]
    index = first_of(path, f"{path.parent}/{labels}", labels, f"{test}/{labels}")
    if not index.exists():
        raise InputError(f"{path} lacks the test labels. Unpack {labels} from GTSRB_Final_Test_GT.zip there.")
    for file, code in pd.read_csv(index, sep=";")[["Filename", "ClassId"]].to_numpy():
        rows.append({"id": f"{test}/{file}", "label": code, "split": "test", "sign": f"test_{Path(file).stem}"})
    return listed_files(path, rows, official=True, group="sign", notes=notes)


def _is_waterbirds(path: Path) -> bool:
    if not (path / "metadata.csv").is_file():
        return False
    with (path / "metadata.csv").open("rb") as file:
        return {b"img_filename", b"y", b"split", b"place"} <= set(file.readline(1000).strip().split(b","))


@registry.datasets.register(
    "waterbirds",
    recognise=_is_waterbirds,
    download={"https://nlp.stanford.edu/data/dro/waterbird_complete95_forest2water2.tar.gz": None},
)
def waterbirds(path: Path) -> Dataset:
    """Waterbirds: 2 classes on 2 backgrounds, 4,795 training and 5,794 test images (Sagawa et al. 2020)."""
    index = pd.read_csv(path / "metadata.csv")
    columns = {
        "id": index["img_filename"],
        "label": class_names(index["y"], ["landbird", "waterbird"]),
        "split": class_names(index["split"], ["train", "val", "test"]),
        "background": class_names(index["place"], ["land", "water"]),
    }
    # The validation split is balanced over backgrounds, so training on it would remove the shift under study.
    return listed_files(path, columns, official=True, train_on=("train",), slices=("background",))
