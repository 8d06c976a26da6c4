"""A backbone in a folder of its own, which loads again anywhere: offline, without the cache and without pickle."""

import json
from dataclasses import asdict, replace
from pathlib import Path

from safetensors.torch import save_file

from replens.core import registry
from replens.core.errors import InputError
from replens.core.section import Record
from replens.models import building
from replens.models.backbone import Backbone, Recipe
from replens.models.checkpoints.matching import load_completely
from replens.models.checkpoints.reading import read_checkpoint
from replens.models.model import Model
from replens.models.preprocessing import Preprocessing
from replens.models.request import Request
from replens.models.sources import transformers

_CARRIED = ("architecture", "mapping", "preprocessing_source", "licence")


def save_backbone(model: Model, path: Path) -> Record:
    """Write the weights as safetensors, and return all else that `load_backbone` needs, as JSON's values."""
    if model.stored is not None:
        raise InputError(
            f"{model.name} is stored features, with no network to run on new images. Export another model, or "
            "compare again with the model that made them."
        )
    if callable(model.request.preprocess):
        raise InputError(
            f"{model.name} is preprocessed by your own function, which cannot be saved without its code. Load it with "
            "preprocess=replens.models.Preprocessing(size, resize, interpolation, mean, std) instead."
        )
    backbone = model.backbone()
    if backbone.recipe is None:
        raise InputError(
            f"{model.name} is built by your own code, so its weights alone cannot rebuild it. If it is a timm or "
            "torchvision architecture, save its state_dict() and compare FILE@ARCHITECTURE. Otherwise put "
            "replens.Embedder(module) before a scikit-learn model."
        )
    # Copies, since safetensors refuses tensors that share memory.
    save_file({key: value.contiguous().clone() for key, value in backbone.module.state_dict().items()}, path)
    description = {name: getattr(backbone, name) for name in ("weights_hash", *_CARRIED)}
    description |= {"recipe": asdict(backbone.recipe), "preprocessing": backbone.preprocessing.record()}
    return json.loads(json.dumps({"name": model.name} | description))


def load_backbone(path: Path, description: Record) -> Model:
    """The model that `save_backbone` wrote, with its weights loaded and checked."""
    model = Model(description["name"], None, Request("saved", str(path), run=description))
    if model.card.weights_hash != description["weights_hash"]:
        raise InputError(f"{path} does not hold the weights that were saved there. Copy or export it again.")
    return model


@registry.models.register("saved")
def from_saved(request: Request) -> Backbone:
    """The backbone of an exported model, through load_exported."""
    description = request.run
    if not description:
        raise InputError(f"Open {request.target} with replens.load_exported or `replens predict`.")
    recipe = Recipe(**description["recipe"])
    recipe = replace(recipe, size=request.image_size or recipe.size)
    backbone = (transformers if recipe.name.startswith("hf:") else building).awaiting_weights(recipe)
    load_completely(backbone.module, read_checkpoint(Path(request.target)).tensors, request.target)
    if "function" not in description["preprocessing"]:
        backbone = replace(backbone, preprocessing=Preprocessing(**description["preprocessing"]).at(request.image_size))
    return replace(backbone, **{name: description[name] for name in _CARRIED})
