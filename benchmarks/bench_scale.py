"""Features of ImageNet's shape through each probe, read from the memory-mapped cache.

`imagenet-size` needs 11 GB of disk.
"""

import os
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks.harness import Row, benchmark, timed, with_private_memory

TRAIN_ROWS, TEST_ROWS, COLUMNS, CLASSES, SHARD_ROWS = 1_281_167, 50_000, 2_048, 1_000, 16_384


def cached(rows, first_key=0, classes=CLASSES):
    """Overlapping classes behind a ReLU, with a power-law spectrum over a floor of noise, as shards in the cache."""
    import torch

    from replens import store
    from replens.core.features import Features

    model, latent = torch.Generator().manual_seed(0), 256
    mixing = torch.randn(latent, COLUMNS, generator=model) / torch.arange(1, latent + 1)[:, None] ** 0.5
    centers = 0.65 * torch.randn(classes, latent, generator=model)
    keys = np.arange(first_key, first_key + rows, dtype=np.uint64)
    labels = np.random.default_rng(first_key).integers(classes, size=rows)
    shards = store.rows("features", (first_key, rows, classes))
    for start in range(0, rows, SHARD_ROWS):
        own, rng = labels[start : start + SHARD_ROWS], torch.Generator().manual_seed(first_key + start + 1)
        hidden = centers[own] + torch.randn(len(own), latent, generator=rng)
        block = torch.rand(len(own), COLUMNS, generator=rng).sub_(0.5).addmm_(hidden, mixing, beta=2).relu_()
        shards.add(keys[start : start + SHARD_ROWS], block.numpy())
    found = shards.find(keys)
    return Features(found.blocks, found.block, found.row, keys), labels


class Enough(Exception):
    pass


def linear_passes(x, y, count):
    """The seconds of each of the solver's first passes over all the rows, and the objective after each."""
    from replens import LinearProbe
    from replens.compute.logistic import Logistic

    passes, evaluate = [], Logistic._evaluate

    def counted(problem, *arguments, **options):
        seconds, point = timed(lambda: evaluate(problem, *arguments, **options))
        if len(problem._sample) == len(y):
            passes.append((seconds, point.value / len(y)))
        if len(passes) == count:
            raise Enough
        return point

    with patch.object(Logistic, "_evaluate", counted), np.testing.assert_raises(Enough):
        LinearProbe(C=1e-3).fit(x, y)
    return passes


def through_the_probes(rows):
    from replens import KMeansProbe, KNNProbe
    from replens.compute.kmeans import BATCH_SIZE

    (x, y), (test, truth) = cached(rows), cached(TEST_ROWS, TRAIN_ROWS)
    size, target = f"{rows:,} x {COLUMNS:,}, {CLASSES:,} classes", "under 4 GB"
    seconds, passes, megabytes = with_private_memory(lambda: linear_passes(x, y, 3))
    each = float(np.median([seconds for seconds, _ in passes]))
    rate = f"{each:.3g} s a pass, {4 * rows * COLUMNS * CLASSES / each / 1e9:.0f} GFLOP/s"
    quality = f"objective {passes[0][1]:.2f} to {passes[-1][1]:.2f} in 3 passes; {seconds - 3 * each:.0f} s before them"
    yield Row(f"Linear probe, {size}", rate, "", f"{megabytes:,.0f} MB", target, quality)
    work = {
        "k-NN, k = 20, 5,000 test rows": lambda: KNNProbe(20).fit(x, y).score(test.take(slice(5000)), truth[:5000]),
        f"Mini-batch k-means, 10 starts, {TEST_ROWS:,} test rows": lambda: (
            KMeansProbe(batch_size=BATCH_SIZE).fit(x, y).score(test, truth)
        ),
    }
    for name, compute in work.items():
        seconds, score, megabytes = with_private_memory(compute)
        yield Row(f"{name}, {size}", f"{seconds:.3g} s", "", f"{megabytes:,.0f} MB", target, f"accuracy {score:.1%}")


@benchmark
def tenth_of_imagenet():
    yield from through_the_probes(TRAIN_ROWS // 10)


@benchmark
def imagenet_size():
    yield from through_the_probes(TRAIN_ROWS)


@benchmark
def streamed_objective():
    from scipy.special import logsumexp

    from replens import LinearProbe

    x, y = cached(100_000, classes=50)
    whole, deviation = np.asarray(x), np.asarray(x).std(0)

    def fit(resident_bytes):
        with patch("replens.compute.memory.RESIDENT_BYTES", resident_bytes):
            seconds, probe = timed(lambda: LinearProbe(C=0.01).fit(x, y))
        logits = (whole @ probe.coef_.T.astype(np.float32) + probe.intercept_).astype(np.float64)
        loss = (logsumexp(logits, 1) - logits[np.arange(len(y)), y]).sum()
        return seconds, 0.01 * loss + np.square(probe.coef_ * deviation).sum() / 2

    (streamed, ours), (resident, theirs) = fit(0), fit(1 << 40)
    yield Row(
        "Linear probe streamed, 100,000 x 2,048, 50 classes",
        f"{streamed:.3g} s",
        f"in memory, {resident:.3g} s",
        f"{streamed / resident:.2f}x the time",
        "the same objective",
        f"objective {ours / theirs:.6f}x",
    )


@benchmark
def study_growth():
    """Everything after extraction, the report included, on stored features with 1,000 classes."""
    import replens

    rng, labels = np.random.default_rng(0), np.arange(3000) % CLASSES
    pixels = rng.integers(0, 256, (3000, 8, 8, 3), dtype=np.uint8)
    data = replens.load_dataset({"train": (pixels[:2000], labels[:2000]), "test": (pixels[2000:], labels[2000:])})

    def compare(count):
        features = (rng.normal(size=(CLASSES, 32))[labels] + rng.normal(size=(3000, 32)) for _ in range(count))
        models = {f"model {n}": replens.Features.from_array(x, data.ids) for n, x in enumerate(features)}
        options = {"analyses": {"default": {}, "transfer": {"probes": ["linear", "knn"]}}}
        return (
            replens.compare(data, models, out=Path(os.environ["REPLENS_CACHE"], str(count)), **options).folder
            / "report.html"
        )

    compare(2)
    (small, _, few), (large, page, many) = (with_private_memory(lambda n=n: compare(n)) for n in (5, 50))
    yield Row(
        "Analyses and report, 50 models, 1,000 classes",
        f"{large:.3g} s, {many:.0f} MB",
        f"5 models, {small:.3g} s, {few:.0f} MB",
        f"{large / small:.1f}x the time",
        "10x, and 122x the pairs",
        f"a page of {page.stat().st_size / 1e6:.1f} MB",
    )
