"""The German Traffic Sign Recognition Benchmark, whose training images are 30 frames of each physical sign."""

from pathlib import Path

import pandas as pd

from replens.core import registry
from replens.core.dataset import Dataset
from replens.core.errors import InputError
from replens.datasets.index import listed_files
from replens.datasets.tree import scan

_SITE = "https://sid.erda.dk/public/archives/daaeac0d7ce1152aea9b61d9f1e19370"
_TRAIN, _REDUCED_TRAIN, _TEST = "Final_Training/Images", "Training", "Final_Test/Images"
_TEST_LABELS = "GT-final_test.csv"


@registry.datasets.register(
    "gtsrb",
    recognise=lambda path: (path / _TEST).is_dir(),
    download={
        f"{_SITE}/GTSRB_Final_Training_Images.zip": "md5:f33fd80ac59bff73c82d25ab499e03a3",
        f"{_SITE}/GTSRB_Final_Test_Images.zip": "md5:c7e4e6327067d32654124b0fe9e82185",
        f"{_SITE}/GTSRB_Final_Test_GT.zip": "md5:fe31e9c9270bbcd7b84b7f21a9d9d9e5",
    },
)
def gtsrb(path: Path) -> Dataset:
    """GTSRB: 43 traffic signs, 39,209 training and 12,630 test images (Stallkamp et al. 2011)."""
    train, notes = _TRAIN, []
    if not (path / _TRAIN).is_dir() and (path / _REDUCED_TRAIN).is_dir():
        notes.append(f"This is the reduced training set that torchvision downloads, not the official {_TRAIN}.")
        train = _REDUCED_TRAIN
    rows = [
        # A file is named track_frame.ppm, and tracks are numbered within each class.
        {"id": file, "label": int(code), "split": "train", "sign": f"{int(code)}_{Path(file).name.split('_')[0]}"}
        for code, folder in scan(path, f"{train}/").folders.items()
        for file in folder.files
    ]
    index = next((file for home in (path.parent, path, path / _TEST) if (file := home / _TEST_LABELS).exists()), None)
    if index is None:
        raise InputError(f"{path} lacks the test labels. Unpack {_TEST_LABELS} from GTSRB_Final_Test_GT.zip there.")
    test = pd.read_csv(index, sep=";")
    rows += [
        {"id": f"{_TEST}/{file}", "label": code, "split": "test", "sign": f"test_{Path(file).stem}"}
        for file, code in zip(test["Filename"], test["ClassId"], strict=True)
    ]
    return listed_files(path, rows, official=True, group="sign", notes=notes)
