"""Extraction on a GPU. A slow test runs it small on the stand-in for one."""

import tempfile
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks.bench_extraction import cold, extracted, feeding, loader_features, many_photos
from benchmarks.harness import Row, benchmark, timed

ARCHITECTURES = ("resnet50", "vit_base_patch16_224", "convnext_tiny", "vit_small_patch16_224", "resnet101")
"""Speed does not depend on the weights, so none are downloaded."""
_PEER_BATCH = 256


@benchmark
def gpu(device="cuda", images=16_000, size=224, architectures=ARCHITECTURES):
    import torch

    import replens
    from replens.compute.device import pick_device

    if device == "cuda" and not torch.cuda.is_available():
        yield Row("Extraction on a GPU", "not measured: there is no CUDA device")
        return
    device = pick_device(device)
    precisions = ("float32", "tf32", "bfloat16") if device.type == "cuda" else ("float32", "bfloat16")
    models = [replens.load_model(f"random:{name}", image_size=size) for name in architectures]
    with tempfile.TemporaryDirectory() as name:
        folder = many_photos(Path(name), images)
        for architecture, model in zip(architectures[:2], models, strict=False):
            yield from against_a_loader(architecture, model, folder, device, precisions)
        data = replens.load_dataset(folder)
        yield all_at_once(models, data, device)
        yield corruptions(models[0], data, device)
    with tempfile.TemporaryDirectory() as name:
        data = replens.load_dataset(many_photos(Path(name), images // 4))
        for side in sorted({32, size}):
            yield pretraining(data, side, device)
    yield from feeding([images // 2], device.type)


def rate(count, seconds):
    return f"{count / seconds:,.0f} images/s"


def seconds_alone(model, device, precision):
    """For one image, with the batch already on the device."""
    import torch

    network = model.open([""], device, precision)
    size, repeats = model.card.image_size, 20 if device.type == "cuda" else 1
    batch = torch.randint(256, (min(network.batch_size, _PEER_BATCH), size, size, 3), dtype=torch.uint8, device=device)

    def run():
        return torch.cat([network(batch)[0] for _ in range(repeats)]).cpu()

    return timed(run, 2)[0] / (repeats * len(batch))


def against_a_loader(architecture, model, folder, device, precisions):
    """torch's own "float32" runs convolutions in TF32, so that loop is the peer of both float32 and tf32."""
    import joblib
    import timm
    import torch

    size, workers = model.card.image_size, max(1, joblib.cpu_count() - 1)
    options = {"img_size": size} if "vit" in architecture else {}
    network = timm.create_model(architecture, num_classes=0, **options).eval().to(device)
    transform = timm.data.create_transform(size, interpolation=model.card.preprocessing["interpolation"])
    loop = partial(loader_features, network, transform, folder, workers, device, _PEER_BATCH)
    peers = {dtype: timed(partial(loop, dtype=dtype))[0] for dtype in (None, torch.bfloat16)}
    for precision in precisions:
        alone = seconds_alone(model, device, precision)
        ours, features = timed(partial(extracted, model, folder, device.type, precision))
        peer = peers[torch.bfloat16 if precision == "bfloat16" else None]
        yield Row(
            f"`extract`, {architecture}, {precision}, {len(features):,} JPEGs",
            rate(len(features), ours),
            f"timm with {workers} workers, {rate(len(features), peer)}",
            f"{peer / ours:.2f}x",
            "2x",
            f"the model alone: {rate(1, alone)}",
        )


def share_of_models_alone(work, models, inputs, device, target):
    from replens.extraction import FeatureCache, Need, fill

    cache, needs = FeatureCache(device, "bfloat16"), [Need(model, "", inputs) for model in models]
    alone = sum(seconds_alone(model, device, cache.precision) for model in models)
    ours, outcome = timed(lambda: cold(lambda: fill(cache, inputs.dataset, needs)))
    figures = rate(len(inputs), ours), f"without feeding, {rate(1, alone)}", f"{alone * len(inputs) / ours:.0%}"
    return Row(f"{work}, bfloat16", *figures, target, f"{len(outcome.failed)} failed")


def all_at_once(models, data, device):
    from replens.extraction import Inputs

    inputs = Inputs(data, np.arange(len(data)))
    return share_of_models_alone(f"{len(models)} models at once", models, inputs, device, "80%")


def corruptions(model, data, device):
    """Five of the 75 conditions for each image, which share one decoding."""
    from replens import views
    from replens.extraction import Inputs

    size = model.card.image_size
    conditions = [views.get_view(f"{name}:{level}", size) for name in views.corruptions() for level in views.SEVERITIES]
    rows = np.arange(len(data)) // 5
    inputs = Inputs(data, rows, tuple(conditions), np.arange(len(rows)) % len(conditions))
    return share_of_models_alone("ImageNet-C's corruptions through one model", [model], inputs, device, "80%")


def pretraining(data, size, device):
    """An epoch as users run it, against as many steps on one batch that is already on the device."""
    from replens.core.runs import Run
    from replens.training import pretrain
    from replens.training.batches import Batches

    def seconds():
        with tempfile.TemporaryDirectory() as out:
            log = Run.read(pretrain("simclr", data, out, epochs=2, image_size=size, device=device, snapshots=[])).log
        return log[2]["seconds"] - log[1]["seconds"]

    def one_batch(batches, epoch, whole=False):
        return [next(fed(batches, epoch))] * batches.steps

    ours, fed = seconds(), Batches.epoch
    with patch.object(Batches, "epoch", one_batch):
        alone = seconds()
    figures = rate(len(data), ours), f"without feeding, {rate(len(data), alone)}", f"{alone / ours:.0%}"
    return Row(f"SimCLR, ResNet-18 at {size} px", *figures, "80%")
