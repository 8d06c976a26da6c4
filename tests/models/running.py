"""Running a handle, and the references that it is held to."""

import json
from dataclasses import asdict

import numpy as np
import timm
import torch
from PIL import Image
from torchvision import transforms

from replens.models.preprocessing import IMAGENET_MEAN, IMAGENET_STD
from replens.models.sources.saved import load_backbone, save_backbone


def pictures(count=3):
    random = np.random.default_rng(0)
    coarse = [Image.fromarray(random.integers(0, 256, (9, 9, 3), np.uint8)) for _ in range(count)]
    return [image.resize((150 + 41 * i, 261 - 23 * i), Image.Resampling.BICUBIC) for i, image in enumerate(coarse)]


def run(model, taps=("",), images=None, count=None, **options):
    batch = np.stack([model.prepare(image) for image in images or pictures()])
    return model.open(taps, torch.device("cpu"), images=count, **options)(batch)


def standard(size):
    return transforms.Compose(
        [
            transforms.Resize(round(size * 256 / 224)),
            transforms.CenterCrop(size),
            transforms.ToTensor(),
            transforms.Normalize(IMAGENET_MEAN, IMAGENET_STD),
        ]
    )


def literally(module, transform, images=None):
    with torch.no_grad():
        return module.eval()(torch.stack([transform(image) for image in images or pictures()]))


def error(ours, reference):
    """The largest relative error of any image."""
    assert ours.shape == reference.shape
    return ((ours - reference).flatten(1).norm(dim=1) / reference.flatten(1).norm(dim=1)).max().item()


def lived_in(module, seed=0):
    """Give the norms statistics and scales, as training would; fresh ones hide mistakes in folding."""
    random = torch.Generator().manual_seed(seed)
    for part in module.modules():
        if isinstance(part, torch.nn.modules.batchnorm._BatchNorm):
            part.running_mean.normal_(0, 0.2, generator=random)
            part.running_var.uniform_(0.5, 1.5, generator=random)
            part.weight.data.uniform_(0.5, 1.2, generator=random)
            part.bias.data.normal_(0, 0.2, generator=random)
    return module.eval()


def made(name, seed=0, **options):
    torch.manual_seed(seed)
    return lived_in(timm.create_model(name, **{"num_classes": 0} | options), seed)


def prefixed(prefix, state):
    return {prefix + key: value for key, value in state.items()}


def survives_saving(model, folder):
    """Whether the model, saved and loaded through JSON, is the same model."""
    description = json.loads(json.dumps(save_backbone(model, folder / ".saved.safetensors")))
    assert str(folder) not in json.dumps(description) + json.dumps(asdict(model.card))
    again = load_backbone(folder / ".saved.safetensors", description)
    return again.card.fingerprint == model.card.fingerprint and torch.equal(run(again)[0], run(model)[0])
