"""Vision encoders from transformers."""

import inspect
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torchvision.transforms.functional import rgb_to_grayscale

from replens.core.errors import InputError, ReplensError, listing
from replens.core.section import Record
from replens.models.backbone import Backbone, Normalise, Recipe
from replens.models.checkpoints.reading import read_checkpoint, refuse_stand_ins
from replens.models.preprocessing import Preprocessing, fixed_images
from replens.models.repository import ADAPTER_CONFIG, PROCESSOR_CONFIG, Repository
from replens.models.request import Request
from replens.models.transform import Transform

if TYPE_CHECKING:
    from transformers import BaseImageProcessor, PretrainedConfig, PreTrainedModel

_GREY_LEVEL = 1 / 255
_UNUSED = ("num_batches_tracked", "mask_token")
_NORM_IN_CLASSIFIER = tuple(f"{name}ForImageClassification" for name in ("PoolFormer", "Cvt", "SwiftFormer"))
"""Their encoders end before the final norm, so these are kept whole, but for the layers that give class scores."""
_NAFLEX_EXTRAS = 3
"""Columns after each patch's pixels: whether it is real, and the rows and columns of the grid."""


def pretrained(repository: Repository, request: Request, processor: Repository | None = None) -> Backbone:
    """The vision encoder in a repository. `processor` holds its image processor, if that lies elsewhere."""
    transformers = _library()
    weights = repository.weights()
    if weights is None:
        raise InputError(f"{repository.location} holds no model.safetensors or pytorch_model.bin.")
    refuse_stand_ins(weights)
    name: str | None
    name, revision = repository.hub_id
    where: Record = {"revision": revision, "trust_remote_code": False, "local_files_only": weights.suffix != ".json"}
    with _loading(repository):
        config = transformers.AutoConfig.from_pretrained(name, **where)
        if repository.cached(ADAPTER_CONFIG):  # Given the folder, transformers would apply the adapter, leniently.
            name, where = None, {"state_dict": read_checkpoint(weights).tensors}
        kind, keywords = _model_class(config)
        whole, report = kind.from_pretrained(name, config=config, output_loading_info=True, **where, **keywords)
        settings = _processor_settings(processor or repository) if request.preprocess is None else None
    module = _complete(whole.float(), report, repository.location)
    config = json.loads(module.config.to_json_string(use_diff=False))
    options = {
        "config": {key: value for key, value in config.items() if not key.startswith("_")},
        "pooler": getattr(module, "pooler", None) is not None,
        "processor": settings,
    }
    recipe = Recipe(f"hf:{type(module.config).__name__}", request.image_size, options)
    return _backbone(module, recipe)


def awaiting_weights(recipe: Recipe) -> Backbone:
    """The encoder that `pretrained` described, freshly initialised."""
    transformers = _library()
    with _loading(Repository(recipe.name)):
        config = getattr(transformers, recipe.name.removeprefix("hf:")).from_dict(dict(recipe.options["config"]))
        kind, keywords = _model_class(config)
        module = encoder(kind(config, **keywords).float())
    if getattr(module, "pooler", None) is not None and not recipe.options["pooler"]:
        module.add_module("pooler", None)
    return _backbone(module, recipe)


def encoder(model: Any) -> "PreTrainedModel":
    """The part of a transformers model that sees images, without masking or a pooler that may never have trained."""
    if type(model).__name__ in _NORM_IN_CLASSIFIER:
        for name in model._modules.keys() & {"classifier", "head", "dist_head"}:
            model.add_module(name, nn.Identity())
        return model
    for part in ("base_model", "vision_model"):
        inner = getattr(model, part, None)
        if inner is not None and _takes(inner, "pixel_values"):
            model = inner
    if model.config.is_encoder_decoder or not _takes(model, "pixel_values") or _takes(model, "input_ids"):
        raise InputError(f"{type(model).__name__} is not a vision encoder. Use a ViT, a ResNet, CLIP or the like.")
    if hasattr(getattr(model, "pooler", None), "dense"):
        model.add_module("pooler", None)
    if hasattr(model.config, "mask_ratio"):
        model.config.mask_ratio = 0.0
    return model


def features(model: Any, images: Tensor) -> Tensor:
    """The pooled output where the model has one, and otherwise its last tokens or map."""
    config = model.config
    inputs: Record = _naflex_inputs(images, config.patch_size) if _takes(model, "spatial_shapes") else {}
    grey = getattr(config, "num_channels", 3) == 1 and images.shape[1] == 3
    inputs.setdefault("pixel_values", rgb_to_grayscale(images) if grey else images)
    if _takes(model, "attention_mask") and "pixel_attention_mask" in inputs:
        inputs["attention_mask"] = inputs.pop("pixel_attention_mask")
    if _takes(model, "interpolate_pos_encoding") and images.shape[-1] not in np.ravel(getattr(config, "image_size", 0)):
        inputs["interpolate_pos_encoding"] = True
    if config.model_type == "vit_mae":  # It shuffles the patches by this noise even when it masks none.
        patches = (images.shape[-2] // config.patch_size) * (images.shape[-1] // config.patch_size)
        inputs["noise"] = torch.arange(patches, device=images.device).float().expand(images.shape[0], -1)
    output = model(**inputs)
    pooled = getattr(output, "pooler_output", None)
    if pooled is not None:
        return pooled.flatten(1)
    return output[0][:, 1:].mean(1) if getattr(config, "use_mean_pooling", False) else output[0]


def _model_class(config: "PretrainedConfig") -> tuple[Any, Record]:
    """The class without a head, and the keywords that give it its pooler, which data2vec leaves out unasked."""
    transformers = _library()
    if config.architectures and config.architectures[0] in _NORM_IN_CLASSIFIER:
        return getattr(transformers, config.architectures[0]), {}
    kind = transformers.MODEL_MAPPING.get(type(config), None)
    kind = kind or getattr(transformers, type(config).__name__.replace("Config", "Model"))  # Some vision halves.
    return kind, {"add_pooling_layer": True} if "add_pooling_layer" in inspect.signature(kind).parameters else {}


def _backbone(module: nn.Module, recipe: Recipe) -> Backbone:
    settings = recipe.options["processor"]
    if settings:
        # One mean serves three channels too, and a model of one channel turns them grey once they are normalised.
        given = [key for key in ("image_mean", "image_std") if settings.get(key) is not None]
        thrice = {key: np.resize(settings[key], 3).tolist() for key in given}
        processor = getattr(_library(), settings["image_processor_type"]).from_dict(settings | thrice)
        view, source = _preprocessing(processor, recipe.size), "its image processor's"
    else:
        size = recipe.size or int(np.max(recipe.options["config"].get("image_size") or 224))
        view, source = Preprocessing.standard(size), "a guess: it has no image processor, so the standard view"
    name = type(module).__name__
    return Backbone(module, name, view, run=features, opaque=True, preprocessing_source=source, recipe=recipe)


def _complete(whole: "PreTrainedModel", report: dict[str, list[str]], location: str) -> "PreTrainedModel":
    """The encoder, if the file filled it and held nothing more for it. A pooler that the file lacks is dropped."""
    module = encoder(whole)
    tensors = whole.state_dict(keep_vars=True)
    missing = {id(tensors[key]): key for key in report["missing_keys"] if key in tensors and not key.endswith(_UNUSED)}
    pooler = getattr(module, "pooler", None)
    if pooler is not None and any(id(tensor) in missing for tensor in pooler.parameters()):
        module.add_module("pooler", None)
    own = module.state_dict(keep_vars=True)
    if untrained := [missing[id(tensor)] for tensor in own.values() if id(tensor) in missing]:
        raise InputError(f"hf:{location} has no trained values for {listing(sorted(untrained))}.")
    shapes = {re.sub(r"\d+", "#", key) for key in tensors}
    extra = [key for key in report["unexpected_keys"] if "lora_" in key or re.sub(r"\d+", "#", key) in shapes]
    if extra:
        raise InputError(f"The configuration of hf:{location} has no place for {listing(sorted(extra))}.")
    return module


def _processor_settings(repository: Repository) -> Record | None:
    """transformers' Trainer often leaves the processor only in the folder above its checkpoints."""
    places = [repository]
    if repository.local and re.search(r"\d", Path(repository.location).name):
        places.append(Repository(str(Path(repository.location).parent)))
    for place in places:
        if place.file(PROCESSOR_CONFIG, "processor_config.json"):
            name, revision = place.hub_id
            where = {"revision": revision, "trust_remote_code": False, "local_files_only": True}
            processor = _library().AutoImageProcessor.from_pretrained(name, **where)
            return json.loads(processor.to_json_string())
    return None


def _preprocessing(processor: "BaseImageProcessor", size: int | None) -> Preprocessing | Transform:
    """The processor's settings if they reproduce what it does, and otherwise the processor itself."""
    settings = processor.to_dict()
    if "max_num_patches" in settings:
        return _view(settings, size) if size else Transform(partial(_naflex_patches, processor))
    actual = Transform(processor)
    view = _view(settings, actual.size)
    for picture in fixed_images():
        ours = Normalise(view)(torch.tensor(view.prepare(picture)[None]))[0].numpy()
        theirs = actual.prepare(picture)
        # Its two resizing back ends differ from each other by a grey level here and there.
        if ours.shape != theirs.shape or np.abs(ours - theirs).mean() * min(view.std) > _GREY_LEVEL / 2:
            if size not in (None, actual.size):
                raise InputError(f"{type(processor).__name__} cannot be set to {size} px. Pass preprocess= instead.")
            return actual
    return view.at(size)


def _view(settings: Record, size: int) -> Preprocessing:
    sides = settings.get("size") or {}
    view = Preprocessing(size, size, Image.Resampling(int(settings.get("resample", 2))).name.lower(), floor_offset=True)
    normalised = settings.get("do_normalize") and settings.get("image_mean")
    mean, std = (settings["image_mean"], settings["image_std"]) if normalised else ((0, 0, 0), (1, 1, 1))
    view = replace(view, mean=mean, std=std)
    if shortest := sides.get("shortest_edge"):
        if not settings.get("crop_pct"):
            return replace(view, resize=shortest)
        if shortest < 384:  # ConvNeXt's processor, which ResNets share, crops only below this size.
            return replace(view, resize=int(shortest / settings["crop_pct"]))
    return replace(view, resize=sides.get("height") or size, mode="squash")


def _naflex_patches(processor: "BaseImageProcessor", image: Image.Image) -> Tensor:
    """NaFlex keeps each image's proportions, so its grid travels with its patches in one array of fixed shape."""
    inputs = processor(image, return_tensors="pt")
    patches, real, grid = (inputs[name][0] for name in ("pixel_values", "pixel_attention_mask", "spatial_shapes"))
    return torch.cat([patches, real[:, None], grid.expand(len(patches), 2)], 1)[None]


def _naflex_inputs(images: Tensor, patch: int) -> Record:
    """From what `_naflex_patches` packed, or from ordinary images."""
    if images.shape[1] == 1:
        patches, extras = images[:, 0, :, :-_NAFLEX_EXTRAS], images[:, 0, :, -_NAFLEX_EXTRAS:].long()
        return {"pixel_values": patches, "pixel_attention_mask": extras[..., 0], "spatial_shapes": extras[:, 0, 1:]}
    grid = images.unfold(2, patch, patch).unfold(3, patch, patch).permute(0, 2, 3, 4, 5, 1)
    patches = grid.flatten(3).flatten(1, 2)
    shapes = torch.tensor(grid.shape[1:3], device=images.device).expand(images.shape[0], 2)
    real = torch.ones_like(patches[..., 0], dtype=torch.long)
    return {"pixel_values": patches, "pixel_attention_mask": real, "spatial_shapes": shapes}


def _takes(model: nn.Module, argument: str) -> bool:
    return argument in inspect.signature(model.forward).parameters


def _library() -> ModuleType:
    try:
        import transformers
    except ImportError as error:
        raise InputError('This model needs transformers. In a clone of replens: pip install ".[hf]"') from error
    return transformers


@contextmanager
def _loading(repository: Repository) -> Iterator[None]:
    """Quieten the library's warnings of unused heads and missing poolers, and give its many errors one form."""
    logging = _library().logging
    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    except ReplensError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and not repository.local:
            raise repository.failure(error) from error
        raise InputError(f"transformers could not load {repository.location}: {str(error).strip()}") from error
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()
