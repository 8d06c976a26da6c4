"""An exported model against a plain timm loop, and how well its confidences are calibrated."""

import subprocess
import sys
import tempfile
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.bench_extraction import PHOTOS, error_of, loader_features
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
_FIT_AND_SAVE = """
import sys, timm, torch
from sklearn.linear_model import LogisticRegression
from torchvision.datasets import ImageFolder
network = timm.create_model(sys.argv[1], pretrained=True, num_classes=0).eval()
images = ImageFolder(sys.argv[2], timm.data.create_transform(**timm.data.resolve_model_data_config(network)))
with torch.inference_mode():
    features = torch.cat([network(batch) for batch, _ in torch.utils.data.DataLoader(images, 8)])
head = LogisticRegression(max_iter=1000).fit(features, images.targets)
torch.save([network.state_dict(), head], sys.argv[3])
"""
_EMBED = "import sys, replens; replens.Embedder(sys.argv[1]).fit_transform(sys.argv[2:])"
_TO_ONNX = """
import sys, timm, torch
network = timm.create_model(sys.argv[1], pretrained=True).eval()
torch.onnx.export(network, (torch.zeros(2, 3, 224, 224),), sys.argv[2], dynamic_shapes=({0: "batch"},))
"""


def command(*arguments, repeats=1):
    """The seconds that a fresh Python process takes."""
    return timed(lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True), repeats)[0]


def exported(data, folder, model=MODEL, **settings):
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
    model = replens.load_exported(exported(folder / "photos", folder / "model", name))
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
    photo = min(PHOTOS.glob("*/*.jpg"))
    with tempfile.TemporaryDirectory() as folder:
        model = exported(PHOTOS, Path(folder, "model"))
        ours = command("-m", "replens", "predict", model, photo, "--out", Path(folder, "labels.csv"), repeats=2)
    theirs = command("-c", _ONE_IMAGE, MODEL, photo, repeats=2)
    yield race("`replens predict` on one photo", ours, "a timm script", theirs)


def fit_and_save(network, features, labels, path):
    """The plain export: scikit-learn fits at one C, where replens tries several and calibrates, and torch saves."""
    import torch
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    head = make_pipeline(StandardScaler(), LogisticRegression(C=0.01, max_iter=1000)).fit(features, labels)
    torch.save([network.state_dict(), head], path)


@benchmark
def export():
    """After a study, whose features are in the cache. In a running program the peer is handed them too."""
    import timm

    import replens

    network = timm.create_model(MODEL, pretrained=True, num_classes=0).eval()
    inputs = {"400 photos": (PHOTOS, 224), "4,510 signs at 32 px": (SHARED / "gtsrb", 32)}
    with tempfile.TemporaryDirectory() as scratch:
        out, model, saved = (Path(scratch, name) for name in ("out", "model", "plain.pt"))
        for name, (data, size) in inputs.items():
            results = replens.compare(data, [MODEL], image_size=size, analyses=["transfer"], repeats=1, out=out / name)
            features = replens.extract(MODEL, data, image_size=size)
            ours = timed(partial(results.export, model), 2)[0]
            theirs = timed(partial(fit_and_save, network, np.asarray(features), features.labels, saved))[0]
            yield race(f"`export`, {name}", ours, "one scikit-learn fit and torch.save", theirs)
        ours = command("-m", "replens", "export", out / "400 photos", "--out", model)
        theirs = command("-c", _FIT_AND_SAVE, MODEL, PHOTOS, saved)
        yield race("`replens export`, 400 photos", ours, "a script that extracts, fits and saves", theirs)


@benchmark
def export_onnx():
    """Each in a fresh process, since most of the time is the exporter's start."""
    import replens

    with tempfile.TemporaryDirectory() as scratch:
        replens.compare(PHOTOS, [MODEL], analyses=["transfer"], repeats=1, out=Path(scratch, "out"))
        ours = command("-m", "replens", "export", Path(scratch, "out"), "--out", Path(scratch, "model"), "--onnx")
        theirs = command("-c", _TO_ONNX, MODEL, Path(scratch, "plain.onnx"))
    yield race("`replens export --onnx`, 400 photos", ours, "torch.onnx.export of the backbone alone", theirs)


@benchmark
def embedder():
    """A fitted transformer on images that the cache has not seen, beside a loop over a loaded network."""
    import timm
    import torch
    from PIL import Image
    from torchvision import transforms

    import replens

    network = timm.create_model(MODEL, pretrained=True, num_classes=0).eval()
    photos = sorted(PHOTOS.glob("*/*.jpg"))
    signs = replens.load_dataset(SHARED / "gtsrb").images
    thumbnails = [signs.open(row) for row in range(4_000)]

    @torch.inference_mode()
    def loop(images, size, batch):
        config = timm.data.resolve_model_data_config(network)
        steps = [transforms.Resize(int(size / config["crop_pct"])), transforms.CenterCrop(size), transforms.ToTensor()]
        transform = transforms.Compose([*steps, transforms.Normalize(config["mean"], config["std"])])
        outputs = []
        for start in range(0, len(images), batch):
            opened = [Image.open(each) if isinstance(each, Path) else each for each in images[start : start + batch]]
            outputs.append(network(torch.stack([transform(image.convert("RGB")) for image in opened])))
        return torch.cat(outputs).numpy()

    inputs = {
        "1 photo": ([photos[start : start + 1] for start in range(5)], 224, 8),
        "10 photos": ([photos[start : start + 10] for start in (5, 15, 25)], 224, 10),
        "365 photos": ([photos[35:]], 224, 8),
        "4,000 Pillow images at 32 px": ([thumbnails], 32, 128),
    }
    for name, (draws, size, batch) in inputs.items():
        fitted = replens.Embedder(MODEL, size).fit(draws[0])
        fitted.transform([Image.effect_noise((size, size), 50)])  # loads the network
        ours = [timed(partial(fitted.transform, images)) for images in draws]
        theirs = [timed(partial(loop, images, size, batch)) for images in draws]
        best, peer = (min(seconds for seconds, _ in runs) for runs in (ours, theirs))
        yield race(f"`Embedder`, {name}", best, "a timm loop", peer, "1x", error_of(ours[0][1], theirs[0][1]))
    ours, theirs = (command("-c", script, MODEL, photos[0]) for script in (_EMBED, _ONE_IMAGE))
    yield race("`Embedder`, 1 photo, in a fresh process", ours, "a timm script", theirs)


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
        model = replens.load_exported(exported(table[train], folder, image_size=size, **settings))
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
