"""Saving a backbone so that it loads again anywhere: offline, without the cache and without pickle."""

import json
from pathlib import Path
from typing import Any

from replens.core.errors import InputError
from replens.models.model import Model
from replens.models.preprocessing import Preprocessing
from replens.models.request import Request


def save_backbone(model: Model, folder: Path) -> dict[str, Any]:
    """Write the model's weights to `folder/backbone.safetensors`.

    Args:
        model: Any model but stored features and those made of the user's own code.
        folder: Where to write. It is made if need be.

    Returns:
        The description that `load_backbone` needs, as values that JSON can hold: the architecture, the exact
        preprocessing and its source, and the licence.

    Example:
        >>> description = save_backbone(load_model("resnet18.tv_in1k"), Path("kept"))
        >>> same = load_backbone(Path("kept"), description)
    """
    from replens.models.sources.saved import write

    if model.stored is not None:
        raise InputError(
            f"{model.name} is stored features, with no network to run on new images. Export another model, or "
            "compare again with the model that made them."
        )
    if not (model.request.preprocess is None or isinstance(model.request.preprocess, Preprocessing)):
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
    return json.loads(json.dumps({"name": model.name} | write(backbone, backbone.recipe, Path(folder))))


def load_backbone(folder: Path, description: dict[str, Any]) -> Model:
    """The model that `save_backbone` wrote to `folder`, given the description that it returned."""
    return Model(description["name"], None, Request("saved", str(Path(folder).absolute()), run=description))
