"""Real features of many candidates, on which a search can be replayed under many seeds."""

import numpy as np

from benchmarks.harness import SHARED

CNNS = (
    "resnet18.tv_in1k",
    "resnet18.a1_in1k",
    "resnet50.tv_in1k",
    "resnet50.a1_in1k",
    "mobilenetv3_small_100.lamb_in1k",
    "efficientnet_b0.ra_in1k",
    "convnext_tiny.fb_in22k",
)
MODELS = [(name, size) for name in CNNS for size in (32, 36, 40, 48)]
MODELS += [("vit_small_patch16_224.dino", size) for size in (32, 48)]
MODELS += [("vit_small_patch14_dinov2.lvd142m", size) for size in (28, 42)]
LAYERS = ("", "stage4", "stage3")
DATASETS = {
    "gtsrb": (SHARED / "gtsrb", 4_510),
    "cifar10": (SHARED / "cifar10", 10_000),
    "fashion-mnist": ("/usr/share/datasets/fashion-mnist", 10_000),
}


def candidate_features(name):
    """The labels, the groups, and the features by model and layer."""
    import torch

    import replens
    from replens.extraction import FeatureCache, Inputs, Need, fill

    source, count = DATASETS[name]
    dataset, rows = replens.load_dataset(source), np.arange(count)
    cache, features = FeatureCache(torch.device("cpu")), {}
    for model, size in MODELS:
        backbone = replens.load_model(model, image_size=size)
        needs = [Need(backbone, layer, Inputs(dataset, rows)) for layer in LAYERS]
        fill(cache, dataset, needs)
        features[f"{model}@{size}"] = {need.layer: np.asarray(cache.read(need)) for need in needs}
    groups = dataset.table["sign"].factorize()[0][rows] if "sign" in dataset.table else rows
    return dataset.table["label"][rows], groups, features
