"""What the forward pass's precision does to scores."""

from contextlib import nullcontext

import numpy as np
import torch

from benchmarks.harness import SHARED, Row, benchmark

PRETRAINED = ("resnet18.tv_in1k", "resnet50.tv_in1k", "vit_small_patch16_224.dino", "convnext_tiny.fb_in22k")


@benchmark
def precision(device="cpu", precisions=("float32", "tf32", "bfloat16"), names=PRETRAINED):
    """How far each lower precision moves the leaderboard's scores, over several models and datasets.

    A CPU has no TF32, so there the tests' stand-in for a GPU rounds the factors of each product as a GPU does.
    """
    import replens
    from tests.simulated_gpu import simulated_gpu

    def features(name, data, size, precision):
        emulated = device == "cpu" and precision == "tf32"
        with simulated_gpu() if emulated else nullcontext():
            on = "cuda" if emulated else device
            return replens.extract(name, data, image_size=size, device=on, precision=precision)

    cifar = replens.load_dataset(SHARED / "cifar10")
    rows = np.random.default_rng(0).permutation(len(cifar))[:4_000]
    sample = [cifar.images.open(row) for row in rows], list(cifar.table["label"].to_numpy(object)[rows])
    scores = {each: [] for each in precisions}
    for source, size in ((SHARED / "photos", 128), (SHARED / "grocery", 96), (sample, 48)):
        data = replens.load_dataset(source)
        for each in precisions:
            stored = {name: features(name, data, size, each) for name in names}
            results = replens.compare(data, stored, analyses={"transfer": {"probes": ["linear"]}}, device=device)
            scores[each] += list(100 * results.leaderboard()["linear"].sort_index())
    for each in precisions[1:]:
        moved = np.subtract(scores[each], scores["float32"])
        yield Row(
            f"Linear accuracy in {each} on the {device}, {len(names)} models on 3 datasets",
            f"{np.mean(scores[each]):.2f}%",
            f"float32, {np.mean(scores['float32']):.2f}%",
            f"{np.abs(moved).mean():.2f} points apart on average",
            "under 0.2 to be a default",
            f"at most {np.abs(moved).max():.2f}",
        )


@benchmark
def gpu_precision():
    if torch.cuda.is_available():
        yield from precision("cuda", ("float32", "tf32", "float16", "bfloat16"))
