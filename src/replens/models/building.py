"""Building an architecture from timm or torchvision, without its weights."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import timm
import torch
from timm.models import ResNet, VisionTransformer, get_pretrained_cfg, split_model_name_tag
from torch import nn
from torch.overrides import TorchFunctionMode
from torchvision import models as torchvision_models
from torchvision.models import WeightsEnum

from replens.core.errors import InputError, unknown_name
from replens.core.section import Record
from replens.models.backbone import Backbone, Recipe
from replens.models.preprocessing import Preprocessing

CLASSIFIERS = ("fc", "classifier", "head", "heads")
MOCO_V3 = "-mocov3"
_SMALL_STEMS = {
    "-solo-cifar": (2, Preprocessing(32, 32, mean=(0.4914, 0.4822, 0.4465), std=(0.247, 0.243, 0.261))),
    "-cifar": (1, Preprocessing(32, 32)),
}
"""A 3 x 3 stem of stride 1 with no max-pool: its padding, and the view."""
_RANDOM_FILLS = {"uniform_", "normal_", "kaiming_uniform_", "erfinv_"}


def build_timm(name: str, size: int | None = None, options: Record | None = None) -> nn.Module:
    """A timm architecture without its classifier, freshly initialised. `options` are timm's keywords."""
    architecture, tag = split_model_name_tag(name)
    if ":" in name or not timm.is_model(architecture) or (tag and name not in timm.list_models(include_tags=True)):
        raise unknown_name("architecture", name, timm.list_models(include_tags=bool(tag)))
    keywords = timm_options(name, size, options)
    bare: Record = {"num_classes": 0, "pretrained": False, "checkpoint_path": None}
    try:
        return timm.create_model(name, **keywords | bare)
    except (TypeError, ValueError, AssertionError, RuntimeError) as error:
        raise InputError(f"timm cannot build {name} with {keywords}: {error}") from error


def timm_options(name: str, size: int | None, options: Record | None = None) -> Record:
    """`options`, with the image size if the architecture depends on it."""
    options = dict(options or {})
    if size and ("img_size" in options or getattr(get_pretrained_cfg(name), "fixed_input_size", False)):
        options["img_size"] = size
    return options


def open_residual_branches(module: nn.Module) -> None:
    """timm starts a ResNet's residual branches at zero, which leaves an untrained one only its strided shortcuts."""
    for part in module.modules():
        if isinstance(part, nn.BatchNorm2d) and part.affine:
            nn.init.ones_(part.weight)


def as_published(recipe: Recipe) -> Recipe:
    """Undo timm's two departures from what the weights' authors run: CLIP's activation and DINOv3's pooling."""
    architecture, tag = split_model_name_tag(recipe.name)
    if "dinov3" in architecture or "sapiens2" in architecture:
        return replace(recipe, options={"global_pool": "token"} | recipe.options)
    known = tag and timm.is_model_pretrained(recipe.name)
    if known and "QuickGELU" in str(getattr(get_pretrained_cfg(recipe.name), "notes", "")):
        return with_quick_gelu(recipe)
    return recipe


def with_quick_gelu(recipe: Recipe) -> Recipe:
    if "quickgelu" in recipe.name:
        return recipe
    variant = recipe.name.replace("_clip_", "_clip_quickgelu_")
    if variant != recipe.name and (timm.is_model_pretrained(variant) or variant in timm.list_models()):
        return replace(recipe, name=variant)
    return replace(recipe, options=recipe.options | {"act_layer": "quick_gelu"})


def awaiting_weights(recipe: Recipe) -> Backbone:
    """The architecture with the view that its name implies.

    A name is `resnet50`, `resnet50.a1_in1k` for that model's view too, `resnet18-cifar` or `torchvision:vgg16`.
    """
    if recipe.name.startswith("torchvision:"):
        return _torchvision(recipe)
    stem = next((suffix for suffix in _SMALL_STEMS if recipe.name.endswith(suffix)), "")
    options = recipe.options | ({"num_heads": 12} if recipe.name.endswith(MOCO_V3) else {})
    with Uninitialised():
        module = build_timm(recipe.name.removesuffix(stem).removesuffix(MOCO_V3), recipe.size, options)
    view, source = timm_preprocessing(module, recipe.size), "a guess: the usual view for this architecture"
    if stem:
        if not isinstance(module, ResNet):
            raise InputError(f"{recipe.name!r} is not a ResNet, so it has no {stem} variant.")
        padding, view = _SMALL_STEMS[stem]
        module.add_module("conv1", nn.Conv2d(3, len(module.get_parameter("bn1.bias")), 3, 1, padding, bias=False))
        module.add_module("maxpool", nn.Identity())
        view = view.at(recipe.size)
    elif "." in recipe.name:
        source = f"timm's for {recipe.name}"
    elif type(module) is ResNet:
        view = Preprocessing.standard(recipe.size or 224)
    elif type(module) is VisionTransformer and "lip_" not in recipe.name:  # CLIP and SigLIP keep their own means.
        view = replace(Preprocessing.standard(view.size), interpolation="bicubic")
    return Backbone(module, recipe.architecture, view, preprocessing_source=source, recipe=recipe)


def timm_preprocessing(module: nn.Module, size: int | None = None) -> Preprocessing:
    """What `timm.data.create_transform` does for this model at evaluation."""
    config = timm.data.resolve_model_data_config(module)
    height, width = config["input_size"][1:]
    if vars(module)["pretrained_cfg"].get("fixed_input_size"):  # The configuration does not follow `img_size=`.
        height, width = getattr(getattr(module, "patch_embed", None), "img_size", None) or (height, width)
    if size is None and height != width:
        raise InputError(f"This model takes {height} x {width} images. Give a square image size, or preprocess=.")
    size = size or height
    resize = math.floor(size / config["crop_pct"])
    return Preprocessing(size, resize, config["interpolation"], config["mean"], config["std"], config["crop_mode"])


def torchvision_weights(text: str) -> WeightsEnum:
    """The weights that `resnet50` or `resnet50.IMAGENET1K_V1` names."""
    name, _, tag = text.removeprefix("torchvision:").partition(".")
    names = torchvision_models.list_models(module=torchvision_models)
    if name not in names:
        raise unknown_name("torchvision model", name, names)
    known = torchvision_models.get_model_weights(name).__members__
    tag = tag.upper() or "DEFAULT"
    if tag not in known:
        raise unknown_name(f"set of weights for {name}", tag, known)
    return known[tag]


def without_classifier(module: nn.Module) -> nn.Module:
    """Remove the layer of a torchvision model that gives class scores, so that it returns that layer's input."""
    if isinstance(module, torchvision_models.SqueezeNet):
        module.classifier = nn.AdaptiveAvgPool2d(1)
        return module
    linear = [name for name, part in module.named_modules() if isinstance(part, nn.Linear)]
    heads = [name for name in linear if name.split(".")[0] in CLASSIFIERS]
    if heads:
        module.set_submodule("fc" if heads[-1].startswith("fc") else heads[-1], nn.Identity())
    return module


def _torchvision(recipe: Recipe) -> Backbone:
    """Set up as torchvision sets it up for its own weights. The option `headless` drops the hidden layers too."""
    weights = torchvision_weights(recipe.name)
    preset = weights.transforms()
    view = Preprocessing(
        preset.crop_size[0], preset.resize_size[0], preset.interpolation.value, preset.mean, preset.std
    )
    name = recipe.name.removeprefix("torchvision:").partition(".")[0]
    options: Record = {"image_size": view.size} if name.startswith("vit_") else {}
    if name in ("googlenet", "inception_v3"):
        options = {"transform_input": True, "aux_logits": False, "init_weights": False}
    with Uninitialised():
        module = without_classifier(torchvision_models.get_model(name, **options))
    if recipe.options.get("headless"):
        module.classifier = nn.Identity()
    source = f"torchvision's for {weights}" if "." in recipe.name else f"a guess: torchvision's for {weights}"
    return Backbone(module, recipe.architecture, view.at(recipe.size), preprocessing_source=source, recipe=recipe)


class Uninitialised(TorchFunctionMode):
    """Fill parameters with NaN in place of random numbers: it is quicker, and any that no file fills will show."""

    def __torch_function__(
        self, func: Callable[..., object], types: object, args: Sequence[object] = (), kwargs: Mapping | None = None
    ) -> object:
        kwargs = kwargs or {}
        if getattr(func, "__name__", "") in _RANDOM_FILLS:
            tensor = args[0] if args else kwargs.get("tensor")
            if isinstance(tensor, nn.Parameter):
                tensor.data.fill_(torch.nan)
                return tensor
        return func(*args, **kwargs)
