"""A network, a dataset and a run small enough to repeat many times."""

import numpy as np
import pandas as pd
import torch
from PIL import Image
from safetensors.torch import load_file

from replens.core.dataset import Dataset
from replens.core.errors import UnreadableImageError
from replens.core.hashing import digest
from replens.core.runs import Run
from replens.training import pretrain
from replens.training.settings import Settings

OBJECTIVES = ["supervised", "instance-discrimination", "simclr"]
SMALL = {"arch": "resnet10t", "arch_options": {"channels": [8, 8, 16, 16], "stem_width": 8}, "batch_size": 16}


class Arrays:
    def __init__(self, arrays):
        self.arrays, self.opened = list(arrays), set()

    def open(self, row):
        self.opened.add(int(row))
        if not self.arrays[row].size:
            raise UnreadableImageError(f"image-{row} is empty")
        return Image.fromarray(self.arrays[row])

    def digests(self):
        return np.array([digest(array.tobytes()) for array in self.arrays], np.uint64)


def dataset(arrays, labels=None, split=None):
    table = pd.DataFrame({"id": [f"image-{i}" for i in range(len(arrays))], "label": labels, "split": split})
    return Dataset("arrays", table, Arrays(arrays))


def stripes(count=40, size=16, **columns):
    """Noisy stripes that run across or down, which no augmentation confuses."""
    rng = np.random.default_rng(0)
    across = np.arange(size)[:, None, None] // 2 % 2 * 150 + rng.integers(0, 100, (count, size, size, 3))
    arrays = [(image.swapaxes(0, 1) if i % 2 else image).astype(np.uint8, order="C") for i, image in enumerate(across)]
    return dataset(arrays, **{"labels": ["down" if i % 2 else "across" for i in range(count)]} | columns)


def run(objective, out, data=None, **options):
    return pretrain(objective, stripes() if data is None else data, out, **SMALL | {"epochs": 2} | options)


def settings(**changes):
    """What `pretrain` makes of its defaults."""
    defaults = {name: value for name, value in pretrain.__kwdefaults__.items() if name in Settings.model_fields}
    rest = {"objective": "simclr", "image_size": 224, "arch_options": {}, "objective_options": {}}
    return Settings(**defaults | rest | changes)


def weights(out, epoch=None):
    snapshots = Run.read(out).snapshots
    return load_file(snapshots[max(snapshots) if epoch is None else epoch])


def same(a, b):
    return a.keys() == b.keys() and all(torch.equal(a[name], b[name]) for name in a)


def assert_same_run(a, b):
    first, second = Run.read(a), Run.read(b)
    assert first.snapshots.keys() == second.snapshots.keys()
    assert all(same(weights(a, epoch), weights(b, epoch)) for epoch in first.snapshots)
    assert same(load_file(a / "state.safetensors"), load_file(b / "state.safetensors"))
    logs = [pd.DataFrame(each.log).drop("seconds") for each in (first, second)]
    pd.testing.assert_frame_equal(*logs, check_exact=True)
