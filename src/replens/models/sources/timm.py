"""timm's pretrained models."""

from fnmatch import fnmatch
from typing import cast

import timm
from timm.models import PretrainedCfg, get_pretrained_cfg

from replens.core import registry
from replens.core.downloads import DownloadError
from replens.core.errors import InputError, listing, unknown_name
from replens.models import zoo
from replens.models.backbone import Backbone, Recipe
from replens.models.building import Uninitialised, as_published, timm_options, timm_preprocessing
from replens.models.checkpoints.reading import refuse_stand_ins
from replens.models.preprocessing import Preprocessing
from replens.models.repository import Repository
from replens.models.request import Request


@registry.models.register("timm")
def pretrained(request: Request) -> Backbone:
    """A pretrained timm model, by its bare name: resnet50.tv_in1k."""
    config = published_config(request.target)
    recipe = as_published(Recipe(f"{config.architecture}.{config.tag}".rstrip("."), request.size))
    options = timm_options(recipe.name, recipe.size, recipe.options)
    if config.hf_hub_id:
        file = Repository(config.hf_hub_id).file(*hub_files(config))
        if file is None:
            raise DownloadError(f"Hugging Face has no weights at {config.hf_hub_id}.")
        refuse_stand_ins(file)
        if file.suffix == ".safetensors":  # timm then asks the hub nothing.
            options["pretrained_cfg_overlay"] = {"file": str(file), "custom_load": False}
    try:
        with Uninitialised():
            module = timm.create_model(recipe.name, pretrained=True, num_classes=0, **options)
    except OSError as error:
        raise DownloadError(f"Could not download {request.target}: {error}. Check the connection.") from error
    except Exception as error:  # An architecture may reject an image size with any kind.
        raise InputError(f"timm could not load {request.target}: {error}") from error
    own = request.preprocess is None
    return Backbone(
        module,
        recipe.architecture,
        timm_preprocessing(module, request.size) if own else Preprocessing(),
        preprocessing_source="timm's for these weights",
        licence=config.license or "",
        recipe=recipe,
    )


def published_config(name: str) -> PretrainedCfg:
    """What timm knows of these weights, or an error with the names that the user may have meant."""
    if timm.is_model_pretrained(name):
        return cast(PretrainedCfg, get_pretrained_cfg(name))
    if name in timm.list_models():
        raise InputError(f"timm has no trained weights for {name}. Use random:{name}, or FILE@{name} with yours.")
    names = [*zoo.entries(), *timm.list_pretrained()]
    word = name.lower().replace("-", "").replace("_", "")
    matches = [other for other in names if word in other.replace("-", "").replace("_", "")]
    if len(matches) > 1:
        raise InputError(
            f"{name!r} is part of several models' names: {listing(sorted(matches, key=_popular_first), 12)}. "
            f"Give one in full. `replens list models {name}` shows them all."
        )
    raise unknown_name("model", name, names)


def hub_files(config: PretrainedCfg) -> list[str]:
    """The names under which the hub may hold these weights, the safer format first."""
    name = config.hf_hub_filename or "pytorch_model.bin"
    safer = name.replace("pytorch_model.bin", "model.safetensors").replace(".bin", ".safetensors")
    return list(dict.fromkeys([safer, name]))


def summaries(wildcard: str) -> dict[str, str]:
    found = {}
    for name in timm.list_pretrained():
        if fnmatch(name, wildcard) or fnmatch(name.partition(".")[0], wildcard):
            config = published_config(name)
            found[name] = f"timm, {config.input_size[-1]} px" + (f" ({config.license})" if config.license else "")
    return found


def _popular_first(name: str) -> tuple[bool, bool, int]:
    """Small and base sizes that were not fine-tuned afterwards are what most people mean by a family's name."""
    return "_ft_" in name, not name.startswith(("vit_small", "vit_base")), len(name)
