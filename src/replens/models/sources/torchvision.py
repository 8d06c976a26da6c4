"""Models from torchvision."""

from dataclasses import replace

from replens import store
from replens.core import registry
from replens.core.downloads import download
from replens.models.backbone import Backbone, Recipe
from replens.models.building import awaiting_weights, torchvision_weights
from replens.models.checkpoints.dialects import translate
from replens.models.checkpoints.matching import load_completely
from replens.models.checkpoints.reading import read_checkpoint
from replens.models.request import Request


@registry.models.register("torchvision")
def pretrained(request: Request) -> Backbone:
    """A torchvision classifier's backbone: torchvision:resnet50, or torchvision:resnet50.IMAGENET1K_V1."""
    weights = torchvision_weights(request.target)
    file = file_name(request.target)
    checksum = "sha256:" + file.removesuffix(".pth").rpartition("-")[2]
    path = store.downloaded("checkpoints", file, lambda place: download(weights.url, place, checksum))
    name = request.target.partition(".")[0]
    backbone = awaiting_weights(Recipe(f"torchvision:{name}.{weights.name}", request.image_size))
    load_completely(backbone.module, translate(read_checkpoint(path).tensors), request.target)
    return replace(backbone, mapping=f"torchvision's {weights}.")


def file_name(target: str) -> str:
    return torchvision_weights(target).url.rpartition("/")[2]
