"""An exported model against a plain timm loop, and how well its confidences are calibrated."""

import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.bench_extraction import PHOTOS, loader_features
from benchmarks.harness import SHARED, Row, benchmark, race, timed

MODEL = "resnet18.tv_in1k"
_ONE_IMAGE = """
import sys, timm, torch
from PIL import Image
network = timm.create_model(sys.argv[1], pretrained=True).eval()
transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
with torch.inference_mode():
    network(transform(Image.open(sys.argv[2]).convert("RGB"))[None]).softmax(1)
"""


def export(data, folder, model=MODEL, **settings):
    import replens

    return replens.compare(data, [model], analyses=["transfer"], repeats=1, **settings).export(folder)


def against_timm(name, folder, every):
    """Both start from a loaded model. The loop gets its best of several batch sizes and worker counts."""
    import timm
    import torch
    from PIL import Image

    import replens

    paths = sorted(PHOTOS.glob("*/*.jpg"))[::every]
    for path in paths:
        (folder / "photos" / path.parent.name).mkdir(parents=True, exist_ok=True)
        (folder / "photos" / path.parent.name / path.name).symlink_to(path)
    model = replens.load_exported(export(folder / "photos", folder / "model", name))
    network = timm.create_model(name, pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))

    def loop(workers, batch):
        return timed(lambda: loader_features(network, transform, folder / "photos", workers, batch=batch))

    def one():
        with torch.inference_mode():
            return network(transform(Image.open(paths[0]).convert("RGB"))[None])

    latency = timed(lambda: model.predict(paths[0]), 10)[0], timed(one, 10)[0]
    ours, table = timed(lambda: model.predict(folder / "photos"), 2)
    (plain, features), (tuned, _) = loop(0, 64), loop(2, 8)
    error = np.abs(model.head.answer(features)["confidence"] - table["confidence"]).max()
    work, quality = f"Predict {len(paths)} photos, {name}", f"confidences differ by {error:.0e}"
    yield race(work, ours, "timm loop, batches of 64", plain, "2x", quality)
    yield race(work, ours, "timm loop, batches of 8 and 2 workers", tuned)
    yield race(f"Predict one photo, {name}", latency[0], "timm", latency[1])


@benchmark
def predict():
    with tempfile.TemporaryDirectory() as folder:
        yield from against_timm(MODEL, Path(folder), every=1)


@benchmark
def predict_resnet50():
    with tempfile.TemporaryDirectory() as folder:
        yield from against_timm("resnet50.tv_in1k", Path(folder), every=3)


@benchmark
def predict_start():
    def seconds(*arguments):
        return timed(lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True), 2)[0]

    photo = min(PHOTOS.glob("*/*.jpg"))
    with tempfile.TemporaryDirectory() as folder:
        model = export(PHOTOS, Path(folder, "model"))
        ours = seconds("-m", "replens", "predict", model, photo, "--out", Path(folder, "labels.csv"))
    yield race("`replens predict` on one photo", ours, "a timm script", seconds("-c", _ONE_IMAGE, MODEL, photo))


def calibration_error(confidence, right, bins=10):
    """The mean gap between confidence and accuracy, over bins of equal size."""
    parts = np.array_split(np.argsort(confidence), bins)
    return np.mean([abs(confidence[part].mean() - right[part].mean()) for part in parts])


def calibration(work, confidence, right):
    confidence, right = np.asarray(confidence, float), np.asarray(right, float)
    draws = np.random.default_rng(0).random((200, len(right))) < confidence
    noise = np.mean([calibration_error(confidence, draw) for draw in draws])
    return Row(
        f"Calibration, {work}, {len(right):,} held-out images",
        f"mean confidence {confidence.mean():.3f}",
        f"right {right.mean():.3f}",
        f"calibration error {calibration_error(confidence, right):.3f}",
        quality=f"chance alone gives {noise:.3f}",
    )


def held_out(table, train, size, **settings):
    """The predictions for the other rows of a table, from a model exported on those in `train`."""
    import replens

    with tempfile.TemporaryDirectory() as folder:
        model = replens.load_exported(export(table[train], folder, image_size=size, **settings))
        return model.predict(table["path"][~train]), table[~train].reset_index(drop=True)


@benchmark
def predict_calibration():
    import json

    import pandas as pd

    import replens

    def files(name):
        table = replens.load_dataset(SHARED / name).table
        table["path"] = [str(SHARED / name.split("/")[0] / file) for file in table["id"]]
        return table, np.random.default_rng(0).random(len(table)) < 0.5

    table, train = files("photos")
    found, truth = held_out(table[["path", "label"]], train, 128)
    yield calibration("photos", found["confidence"], found["prediction"] == truth["label"])

    table, train = files("grocery")
    halves = {"a random half": train, "its own split": table["split"] == "train"}
    for half, task in product(halves, ("classify", "retrieve")):
        found, truth = held_out(table[["path", "label"]], halves[half], 128, task=task)
        yield calibration(f"grocery, {task}, {half}", found["confidence"], found["prediction"] == truth["label"])

    table, train = files("coffee/labels.csv")
    diseases = ["miner", "rust", "phoma", "cercospora"]
    found, truth = held_out(table[["path", *diseases]], train, 64, label=diseases)
    sets = [json.dumps([name for name in diseases if row[name] == "1"]) for _, row in truth.iterrows()]
    yield calibration("coffee, the whole set of labels", found["confidence"], found["prediction"] == pd.Series(sets))

    measured = table["lesion_percent"].notna().to_numpy()
    found, truth = held_out(table[["path", "lesion_percent"]][measured], train[measured], 64, label="lesion_percent")
    inside = truth["lesion_percent"].astype(float).between(found["low"], found["high"])
    yield Row(f"Intervals, coffee, {len(inside)} held-out images", f"{inside.mean():.3f} hold the truth", target="0.9")
