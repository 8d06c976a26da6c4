"""What extraction costs besides the model: feeding it, starting up, and the memory allocator."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

from benchmarks.harness import SHARED, Row, benchmark, race, timed
from replens.models import Preprocessing

PHOTOS = SHARED / "photos"


def many_photos(folder, count):
    """The photos over and over, with bytes after their ends so that the cache takes each copy for a new file."""
    photos = sorted(PHOTOS.glob("*/*.jpg"), key=lambda path: path.name)
    for number in range(count):
        path = photos[number % len(photos)]
        (folder / path.parent.name).mkdir(parents=True, exist_ok=True)
        (folder / path.parent.name / f"{number:06d}.jpg").write_bytes(path.read_bytes() + b"%d" % number)
    return folder


def cold(work):
    """`work()` with an empty cache."""
    with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, REPLENS_CACHE=cache):
        return work()


def extracted(model, folder, device="cpu", precision="float32"):
    import replens

    return cold(lambda: np.asarray(replens.extract(model, folder, device=device, precision=precision)))


def loader_features(network, transform, folder, workers, device="cpu", batch=64, dtype=None):
    """The plain loop."""
    from torchvision.datasets import ImageFolder

    device = torch.device(device)
    images = ImageFolder(folder, transform)
    loader = torch.utils.data.DataLoader(images, batch, num_workers=workers, pin_memory=device.type == "cuda")
    with torch.inference_mode(), torch.autocast(device.type, dtype, enabled=dtype is not None):
        return torch.cat([network(x.to(device, non_blocking=True)).float().cpu() for x, _ in loader]).numpy()


def error_of(features, expected):
    return (
        f"relative error {(np.linalg.norm(features - expected, axis=1) / np.linalg.norm(expected, axis=1)).max():.0e}"
    )


class Free(torch.nn.Module):
    """A model that costs nothing: it returns 48 of its input's values."""

    def forward(self, images):
        return images[:, :, ::56, ::56].flatten(1)


@benchmark
def feeding(counts=(400, 4_000), device="cpu"):
    import joblib
    import timm

    import replens

    model = replens.load_model(Free(), preprocess=Preprocessing())
    transform, cores = timm.data.create_transform(224), joblib.cpu_count()
    for count in counts:
        with tempfile.TemporaryDirectory() as name:
            folder = many_photos(Path(name), count)
            ours, features = timed(lambda folder=folder: extracted(model, folder, device), 2)
            peer, expected = timed(lambda folder=folder: loader_features(Free(), transform, folder, cores, device), 2)
        yield Row(
            f"Feeding alone, {count:,} photos, on {device}",
            f"{count / ours:,.0f} images/s",
            f"a DataLoader with {cores} workers, {count / peer:,.0f} images/s",
            f"{peer / ours:.2f}x",
            "1.5x",
            error_of(features, expected),
        )


@benchmark
def feeding_stage(count=400):
    """What one feeding process can offer a GPU: photos as they are, and in 15 of the 75 corrupted conditions each."""
    import cv2

    import replens
    from replens import views
    from replens.extraction.feeding import CELL, Feeder

    data, model = replens.load_dataset(PHOTOS), replens.load_model(Free(), preprocess=Preprocessing())
    conditions = [views.get_view(f"{name}:{level}") for name in views.corruptions() for level in views.SEVERITIES]
    threads = cv2.getNumThreads()
    cv2.setNumThreads(0)
    for work, shown, each in (("photos", [None], 1), ("corruptions", conditions, 15)):
        numbers = np.arange(count * each)
        cells = np.zeros(len(numbers), CELL)
        cells["row"], cells["view"], cells["key"] = numbers // each, numbers % len(shown), numbers
        feeder, chunks = Feeder(data, shown, [model]), np.array_split(cells, max(1, len(cells) // 30))
        seconds, _ = timed(lambda feeder=feeder, chunks=chunks: all(map(feeder.prepare, chunks)), 2)
        yield Row(f"Preparing {work} at 224 px, one core", f"{len(cells) / seconds:,.0f} images/s")
    cv2.setNumThreads(threads)


@benchmark
def ten_photos(names=("resnet18.tv_in1k", "resnet50.tv_in1k"), repeats=3):
    """Inside a running program that has used the model before. Both load its weights each time."""
    import timm

    import replens
    from replens.core.files import cache_dir

    def ours(name, folder):
        shutil.rmtree(cache_dir("features"), ignore_errors=True)
        return np.asarray(replens.extract(name, folder, device="cpu"))

    def plain(name, folder):
        network = timm.create_model(name, pretrained=True, num_classes=0).eval()
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
        return loader_features(network, transform, folder, workers=0)

    with tempfile.TemporaryDirectory() as scratch:
        folder = many_photos(Path(scratch), 10)
        for name in names:
            seconds, features = timed(lambda name=name: ours(name, folder), repeats + 1)
            peer, expected = timed(lambda name=name: plain(name, folder), repeats + 1)
            yield race(
                f"`extract`, {name}, 10 photos", seconds, "a plain loop", peer, "1x", error_of(features, expected)
            )


_TIMED_EXTRACTION = """
import sys, time, replens
from replens.core.allocator import keep_freed_memory
if sys.argv[3] == "True":
    keep_freed_memory()
model = replens.load_model(sys.argv[1])
model.card
start = time.perf_counter()
replens.extract(model, sys.argv[2], device="cpu")
print(time.perf_counter() - start)
"""


@benchmark
def allocator(name="resnet50.tv_in1k", count=300):
    """The command tunes its own process's allocator. The library leaves its host's alone."""

    def seconds(tuned):
        words = [sys.executable, "-c", _TIMED_EXTRACTION, name, folder, str(tuned)]
        return float(cold(lambda: subprocess.check_output(words)))

    with tempfile.TemporaryDirectory() as scratch:
        folder = many_photos(Path(scratch), count)
        yield race(
            f"`extract` as a library, {name}, {count} photos", seconds(False), "as the command", seconds(True), "0.95x"
        )
