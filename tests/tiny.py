"""Small models, datasets and lookups for the tests that run whole comparisons."""

import subprocess
import sys

import numpy as np
import torch

import replens
from replens.core.results import KEY
from replens.models import Preprocessing
from tests.datasets.layouts import save

SMALL = "random:test_resnet"
OTHER = "random:test_vit"


def network(seed=0):
    torch.manual_seed(seed)
    layers = [torch.nn.Conv2d(3, 8, 3, 2), torch.nn.ReLU(), torch.nn.Conv2d(8, 16, 3, 2), torch.nn.ReLU()]
    return torch.nn.Sequential(*layers, torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())


def model(name="tiny", seed=0, module=None):
    return replens.load_model(module or network(seed), name=name, preprocess=Preprocessing.standard(32))


def photos(folder, classes=("a", "b", "c"), per_class=10):
    for code, name in enumerate(classes):
        for number in range(per_class):
            save(folder / name / f"{number}.png", code)
    return folder


def labelled(labels, name="data", test=None, **columns):
    """A dataset of distinct noise images, for comparing stored features. `test` marks the rows of its test split."""
    pixels = np.random.default_rng(0).integers(0, 256, (len(labels), 8, 8, 3), dtype=np.uint8)
    data = replens.load_dataset((pixels, {"label": labels, **columns}), name=name)
    if test is not None:
        data.table["split"] = np.where(test, "test", "train")
    return data


def stored(data, values):
    return replens.Features.from_array(np.asarray(values, np.float32), data.ids)


def clouds(labels, separation, seed=0, columns=12):
    """Gaussian features whose class means lie about `separation` from the origin."""
    rng = np.random.default_rng(seed)
    codes = np.unique(labels, return_inverse=True)[1]
    means = rng.normal(size=(codes.max() + 1, columns)) * separation / np.sqrt(columns)
    return means[codes] + rng.normal(size=(len(codes), columns))


def rows(results, metric, **match):
    table = results.table[(results.table["metric"] == metric) & results.table["seed"].isna()]
    for column, wanted in match.items():
        table = table[(table[column] == wanted).fillna(False)]
    return table


def value(results, metric, **match):
    return rows(results, metric, **match)["value"].item()


def section(results, analysis):
    return next(each for each in results.sections if each.analysis == analysis)


def assert_same_numbers(first, second):
    """Measured speeds differ from run to run."""
    first, second = (each[each["metric"] != "images_per_second"].reset_index(drop=True) for each in (first, second))
    assert first[KEY].equals(second[KEY])
    np.testing.assert_allclose(first[["value", "low", "high"]], second[["value", "low", "high"]], atol=1e-4, rtol=1e-4)


def command(*arguments, **options):
    words = [sys.executable, "-m", "replens", *map(str, arguments)]
    return subprocess.run(words, capture_output=True, text=True, check=False, **options)
