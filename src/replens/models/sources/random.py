"""The untrained baseline."""

import torch

from replens.core import registry
from replens.models.backbone import Backbone, Recipe
from replens.models.building import build_timm, open_residual_branches, timm_preprocessing
from replens.models.preprocessing import Preprocessing
from replens.models.request import Request


@registry.models.register("random")
def untrained(request: Request) -> Backbone:
    """A timm architecture with seeded, untrained weights: random:resnet18, or random:resnet18#1 for seed 1."""
    torch.default_generator.manual_seed(request.seed % 2**63)
    recipe = Recipe(request.target, request.size)
    module = build_timm(recipe.name, recipe.size)
    open_residual_branches(module)
    view, source = timm_preprocessing(module, request.size), f"timm's for {recipe.name}"
    if "." not in recipe.name:
        view, source = Preprocessing.trained_at(view.size), "the standard view"
    note = f"Untrained weights, drawn from seed {request.seed}."
    return Backbone(module, recipe.architecture, view, note, preprocessing_source=source, recipe=recipe)
