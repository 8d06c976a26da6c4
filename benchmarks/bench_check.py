"""The data checks beside cleanvision, imagededup and cleanlab."""

import contextlib
import io
import logging
import os
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import ImageEnhance, ImageOps
from sklearn.model_selection import StratifiedKFold

import replens
from benchmarks.bench_commands import run
from benchmarks.harness import SHARED, Row, benchmark, race, timed
from replens.extraction import FeatureCache, fill, survey
from replens.measures.copies import SIGNATURE_SIZE, find_copies, signature
from replens.measures.suspects import suspect_labels

CIFAR = SHARED / "cifar10" / "train-00000-of-00001.parquet"
FASHION = "/usr/share/datasets/fashion-mnist"
MODEL = "resnet18.tv_in1k"
CHANGES = [
    lambda image: image,
    lambda image: image.resize((image.width // 2, image.height // 2)),
    lambda image: ImageEnhance.Brightness(image).enhance(1.3),
    ImageOps.mirror,
    lambda image: image.rotate(90, expand=True),
]


def check_against_script(work, folder, size):
    with tempfile.TemporaryDirectory() as out:
        ours = run("replens", "check", folder, "--image-size", size, "--out", out)[0]
        found = (replens.Results.load(out).findings["finding"] == "suspect_label").sum()
    os.environ["TQDM_DISABLE"] = "1"
    theirs, output, _ = run("benchmarks.plain_check", folder, MODEL, size)
    quality = f"{found:,} suspect labels against {int(output.split()[-1]):,}"
    return race(f"`check`, {work}, cold", ours, "timm, cleanlab and cleanvision", theirs, "2x", quality)


@benchmark
def check():
    """The whole command, which also writes a page of pictures."""
    yield check_against_script("400 photos", SHARED / "photos", 224)


@benchmark
def check_large():
    garments = replens.load_dataset(FASHION)
    with tempfile.TemporaryDirectory() as folder:
        for row, label in garments.table.query("split == 'test'")["label"].items():
            path = Path(folder, label.replace("/", " "), f"{row}.png")
            path.parent.mkdir(exist_ok=True)
            garments.images.open(row).save(path)
        yield check_against_script("10,000 Fashion-MNIST files at 32 px", folder, 32)


def first_images(source, count):
    dataset = replens.load_dataset(source)
    return [dataset.images.open(row) for row in range(min(count, len(dataset)))]


def write_with_copies(images, folder):
    """JPEG files, with an altered copy of every fourth. Returns the names of each such pair."""
    pairs = []
    for number, image in enumerate(images):
        image.save(folder / f"{number}.jpg", quality=92)
        if number % 4 == 0:
            CHANGES[len(pairs) % len(CHANGES)](image).save(folder / f"{number}-copy.jpg", quality=75)
            pairs.append((f"{number}.jpg", f"{number}-copy.jpg"))
    return pairs


def our_sets(folder):
    with tempfile.TemporaryDirectory() as cache:
        os.environ["REPLENS_CACHE"] = cache
        dataset = replens.load_dataset(folder)
        fill(FeatureCache(torch.device("cpu")), dataset, [], survey=np.arange(len(dataset)))
        found = survey(dataset)
        copies = find_copies(found.signatures, found.pixels)
    return zip(dataset.ids[copies.first], dataset.ids[copies.second], strict=True)


def cleanvision_sets(folder):
    from cleanvision import Imagelab

    lab = Imagelab(str(folder))
    lab.find_issues({"near_duplicates": {}, "exact_duplicates": {}}, n_jobs=os.cpu_count(), verbose=False)
    return [[Path(path).name for path in paths] for paths in lab.info["near_duplicates"]["sets"]]


def imagededup_sets(folder):
    from imagededup.methods import PHash

    logging.disable(logging.INFO)
    found = PHash(verbose=False).find_duplicates(image_dir=folder)
    return [[name, *others] for name, others in found.items() if others]


def time_and_recall(find, folder, pairs):
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        seconds, sets = timed(lambda: [set(each) for each in find(folder)], 2)
    found = [any({first, second} <= each for each in sets) for first, second in pairs]
    return seconds, np.mean(found)


@benchmark
def near_copies(count=6_000):
    """From files to pairs, with an empty cache."""
    for name, source in (("photos", SHARED / "photos"), ("CIFAR-10 images", CIFAR)):
        with tempfile.TemporaryDirectory() as text:
            folder, images = Path(text), first_images(source, count)
            pairs = write_with_copies(images, folder)
            ours, recall = time_and_recall(our_sets, folder, pairs)
            for peer, find in (("cleanvision", cleanvision_sets), ("imagededup", imagededup_sets)):
                theirs, their_recall = time_and_recall(find, folder, pairs)
                work = f"Near-copies among {len(images) + len(pairs):,} {name}"
                yield race(work, ours, peer, theirs, "2x", f"recall {recall:.1%} against {their_recall:.1%}")


@benchmark
def near_copies_cost(count=8_000):
    """Signatures and search, as a share of an extraction."""
    for source, size in ((SHARED / "photos", 224), (CIFAR, 32)):
        images = first_images(source, count)
        replens.extract(MODEL, (images[:2], None), image_size=size)
        extraction, _ = timed(lambda: replens.extract(MODEL, (images, None), image_size=size))  # noqa: B023
        keys = np.arange(1, len(images) + 1)
        ours, _ = timed(lambda: find_copies(np.stack(list(map(signature, images))), keys), 2)  # noqa: B023
        work = f"Near-copies beside ResNet-18 on {len(images):,} images at {size} px"
        yield Row(work, f"{ours:.3g} s", f"the extraction, {extraction:.3g} s", f"{ours / extraction:.1%}", "under 10%")


@benchmark
def near_copies_scale(counts=(10_000, 100_000, 1_000_000)):
    """Thumbnails that each mix three CIFAR-10 ones. The last thousand are noisy copies of the first."""
    real = np.stack([signature(image) for image in first_images(CIFAR, 20_000)]) // 3
    rng = np.random.default_rng(0)
    for count in counts:
        signatures = np.empty((count, SIGNATURE_SIZE), np.uint8)
        for block in signatures.reshape(-1, 1000, SIGNATURE_SIZE):
            block[:] = real[rng.integers(len(real), size=(3, 1000))].sum(0)
        signatures[-1000:] = (signatures[:1000] + rng.normal(0, 2, (1000, SIGNATURE_SIZE))).round().clip(0, 255)
        seconds, copies = timed(lambda: find_copies(signatures, np.arange(1, count + 1)))  # noqa: B023
        groups = copies.groups(count)
        quality = f"recall {np.mean(groups[:1000] == groups[-1000:]):.1%}; {len(copies.first):,} pairs"
        each = f"{1e6 * seconds / count:.0f} µs an image"
        yield Row(f"Near-copies among {count:,} signatures", f"{seconds:.3g} s", "", each, "near-linear", quality)


def with_wrong_labels(x, labels, seed):
    """Labels with 5% flipped, and the linear probe's out-of-sample probabilities for them."""
    rng, classes = np.random.default_rng(seed), labels.max() + 1
    flipped, given = rng.permutation(len(labels))[: len(labels) // 20], labels.copy()
    given[flipped] = (given[flipped] + rng.integers(1, classes, len(flipped))) % classes
    outputs, strength = np.zeros((len(labels), classes)), None
    for train, test in StratifiedKFold(5, shuffle=True, random_state=seed).split(x, given):
        probe = replens.LinearProbe(strength).fit(x[train], given[train])
        outputs[test], strength = probe.predict_proba(x[test]), probe.C_
    return given, outputs


@benchmark
def suspect_labels_found(seeds=5):
    from cleanlab.filter import find_label_issues

    for name, size in (("photos", 224), ("grocery", 128), ("cifar10/test-00000-of-00001.parquet", 64)):
        features = replens.extract(MODEL, SHARED / name, image_size=size)
        x, labels = np.asarray(features), np.unique(features.labels, return_inverse=True)[1]
        scores = np.zeros((seeds, 2, 2))
        for seed in range(seeds):
            given, outputs = with_wrong_labels(x, labels, seed)
            wrong = given != labels
            theirs = np.flatnonzero(find_label_issues(given, outputs, n_jobs=1))
            for side, found in enumerate((suspect_labels(given, outputs).positions, theirs)):
                scores[seed, side] = wrong[found].mean(), wrong[found].sum() / wrong.sum()
        ours, peer = (f"precision {p:.2f}, recall {r:.2f}" for p, r in scores.mean(0))
        result = "matched or beaten" if (scores.mean(0)[0] >= scores.mean(0)[1]).all() else "behind"
        work = f"5% wrong labels in {name.split('/')[0]}, ResNet-18 at {size} px, mean of {seeds} draws"
        yield Row(work, ours, f"cleanlab, {peer}", result, "match")
