"""A backbone in a folder of its own, as an exported model carries it."""

from dataclasses import asdict, replace
from pathlib import Path

from safetensors.torch import save_file

from replens.core import registry
from replens.core.errors import InputError
from replens.core.files import atomic
from replens.models import building
from replens.models.backbone import Backbone, Options, Recipe
from replens.models.checkpoints.matching import load_completely
from replens.models.checkpoints.reading import read_checkpoint
from replens.models.preprocessing import Preprocessing
from replens.models.request import Request
from replens.models.sources import transformers

_FILE = "backbone.safetensors"
_FORMAT = 1
_CARRIED = ("architecture", "mapping", "preprocessing_source", "licence")


def write(backbone: Backbone, recipe: Recipe, folder: Path) -> Options:
    """Write the weights, and return the rest."""
    with atomic(folder / _FILE) as scratch:
        # Copies, since safetensors refuses tensors that share memory.
        save_file({key: value.contiguous().clone() for key, value in backbone.module.state_dict().items()}, scratch)
    return {
        "format": _FORMAT,
        "file": _FILE,
        "recipe": asdict(recipe),
        "preprocessing": backbone.preprocessing.record(),
        "weights_hash": backbone.weights_hash,
    } | {name: getattr(backbone, name) for name in _CARRIED}


@registry.models.register("saved")
def from_saved(request: Request) -> Backbone:
    """The backbone of an exported model, through load_backbone."""
    description, path = request.run, Path(request.target, _FILE)
    if description.get("format") != _FORMAT:
        raise InputError(f"{request.target} needs the description that this version's save_backbone gives.")
    recipe = Recipe(**description["recipe"])
    if request.image_size:
        recipe = replace(recipe, size=request.image_size)
    backbone = (transformers if recipe.name.startswith("hf:") else building).awaiting_weights(recipe)
    load_completely(backbone.module, read_checkpoint(path).tensors, str(path))
    if "function" not in description["preprocessing"]:
        backbone = replace(backbone, preprocessing=Preprocessing(**description["preprocessing"]).at(request.image_size))
    backbone = replace(backbone, **{name: description[name] for name in _CARRIED})
    if backbone.weights_hash != description["weights_hash"]:
        raise InputError(f"{path} does not hold the weights that were saved there. Copy or export it again.")
    return backbone
