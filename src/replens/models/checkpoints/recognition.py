"""The architectures that a checkpoint's names and shapes give away."""

import math
import re
from dataclasses import replace

import timm

from replens.core.errors import InputError
from replens.core.section import Record
from replens.models.backbone import Backbone, Recipe
from replens.models.building import MOCO_V3, as_published, awaiting_weights, with_quick_gelu
from replens.models.checkpoints.dialects import has_query_bias, prefixes_of
from replens.models.checkpoints.metadata import Metadata
from replens.models.checkpoints.reading import State
from replens.models.repository import OPEN_CLIP_CONFIG

_RESNETS: dict[tuple[object, ...], str] = {
    # Blocks in each stage, convolutions in a block, and the first block's 3 x 3 convolution as (out, in per group).
    ((2, 2, 2, 2), 2, (64, 64)): "resnet18",
    ((3, 4, 6, 3), 2, (64, 64)): "resnet34",
    ((2, 2, 2, 2), 3, (64, 64)): "resnet26",
    ((3, 4, 6, 3), 3, (64, 64)): "resnet50",
    ((3, 4, 23, 3), 3, (64, 64)): "resnet101",
    ((3, 8, 36, 3), 3, (64, 64)): "resnet152",
    ((3, 24, 36, 3), 3, (64, 64)): "resnet200",
    ((3, 4, 6, 3), 3, (128, 128)): "wide_resnet50_2",
    ((3, 4, 23, 3), 3, (128, 128)): "wide_resnet101_2",
    ((3, 4, 6, 3), 3, (128, 4)): "resnext50_32x4d",
    ((3, 4, 23, 3), 3, (128, 4)): "resnext101_32x4d",
    ((3, 4, 23, 3), 3, (256, 8)): "resnext101_32x8d",
    ((3, 4, 23, 3), 3, (256, 4)): "resnext101_64x4d",
}
_VITS = {
    (192, 12): "tiny",
    (384, 12): "small",
    (768, 12): "base",
    (1024, 24): "large",
    (1280, 32): "huge",
    (1536, 40): "giant",
}
"""By width and depth."""
_PYRAMIDS = {96: "small", 128: "base", 192: "large", 256: "xlarge", 352: "huge", 384: "xxlarge"}
_PYRAMIDS |= {40: "atto", 48: "femto", 64: "pico", 80: "nano"}
"""Swin and ConvNeXt, by the width of the first stage. A tiny one is a shallower small one."""
_SIGNS = (
    "layer1.0.conv1.weight",
    "layer4.0.conv2.weight",
    "blocks.0.attn.qkv.weight",
    "blocks.1.attn.qkv.weight",
    "layers.0.blocks.0.attn.relative_position_bias_table",
    "downsample_layers.0.0.weight",
    "stages.0.blocks.0.conv_dw.weight",
    "class_embedding",
)
"""ResNets and ViTs have two each, so that a missing tensor is reported as such."""


def recognised_prefixes(tensors: State) -> list[str]:
    """Where a network of a known family starts."""
    found = []
    for sign in _SIGNS:
        for prefix in prefixes_of(tensors, sign):
            has_stem = f"{prefix}conv1.weight" in tensors or f"{prefix}patch_embed.proj.weight" in tensors
            inner = sign == "class_embedding" or re.search(r"\d\.$|decoder[._]?$|predictor\.$", prefix)
            if prefix not in found and (has_stem or not inner):
                found.append(prefix)
    return found


def needs_quick_gelu(state: State, recipe: Recipe, metadata: Metadata) -> bool:
    """Whether these are CLIP weights of QuickGELU, though the architecture that the user named has plain GELU."""
    if not re.match(r"vit_\w+_clip_\d+", recipe.name) or "act_layer" in recipe.options:
        return False
    if "." in recipe.name:  # The tag says whose weights they are, and only OpenAI's own mark outweighs it.
        return metadata.by_openai
    if metadata.quick_gelu is not None:
        return metadata.quick_gelu
    # OpenAI published in float16, which shows in the values whatever type they have been saved in since.
    patches = state.get("conv1.weight", state.get("patch_embed.proj.weight"))
    if patches is not None and patches.equal(patches.half().to(patches.dtype)):
        raise _unknown_activation(recipe, metadata)
    return False


def _unknown_activation(recipe: Recipe, metadata: Metadata) -> InputError:
    path = metadata.path
    return InputError(
        f"{path} is a CLIP model, whose activation its tensors do not show. For OpenAI's, MetaCLIP's or DFN's weights "
        f"use {path}@{with_quick_gelu(recipe).name}; for LAION's, {path}@{recipe.name}.laion2b. Or put an "
        f'{OPEN_CLIP_CONFIG} beside it: {{"model_cfg": {{"quick_gelu": true}}}}, or false.'
    )


def recognise(state: State, prefix: str, size: int | None, metadata: Metadata) -> Backbone:
    """The architecture of the network in `state`, still without its weights."""
    path = metadata.path
    unsettled = InputError(
        f"The names and shapes in {path} do not settle its architecture. Name it as timm does: {path}@ARCHITECTURE."
    )
    try:
        if any(key.startswith("layer1.") for key in state):
            recipe = _resnet(state, size, metadata)
        elif "class_embedding" in state and "ln_pre.weight" in state:
            recipe = _clip(state, size, metadata)
        elif "storage_tokens" in state and "pos_embed" not in state:
            recipe = _dinov3(state, size)
        elif "layers.0.blocks.0.attn.relative_position_bias_table" in state:
            recipe = _swin(state, size)
        elif any(key.startswith("stages.") for key in state):
            recipe = _convnext(state, size)
        else:
            recipe = _vit(state, prefix, size, metadata)
    except InputError:
        raise
    except (KeyError, IndexError, ValueError) as error:
        raise unsettled from error
    if not timm.is_model(recipe.name.partition("-")[0]):
        raise unsettled
    backbone = awaiting_weights(recipe)
    if not recipe.name.startswith("vit_"):
        return backbone
    heads = backbone.module.get_submodule("blocks.0.attn").num_heads
    return replace(backbone, mapping=f"It is given {heads} attention heads, as published for this size.")


def _count(state: State, parent: str) -> int:
    matches = [re.match(rf"{parent}\.(\d+)\.", key) for key in state]
    return 1 + max(int(match[1]) for match in matches if match)


def _resnet(state: State, size: int | None, metadata: Metadata) -> Recipe:
    depths = tuple(_count(state, f"layer{stage}") for stage in range(1, 5))
    middle = state["layer1.0.conv2.weight" if "layer1.0.conv2.weight" in state else "layer1.1.conv2.weight"]
    name = _RESNETS[depths, 3 if any(".conv3." in key for key in state) else 2, (middle.shape[0], middle.shape[1])]
    if "attnpool.positional_embedding" in state:
        return Recipe(f"{name}_clip", size)
    if "conv1.weight" not in state or state["conv1.weight"].shape[-1] != 3:
        return Recipe(name, size)
    if metadata.names_shortcuts:  # The ResNet that most CIFAR code copies, which pads by 1.
        return Recipe(f"{name}-cifar", size)
    path = metadata.path
    raise InputError(
        f"{path} is a {name} with a 3 x 3 stem, whose padding its tensors do not show. Use {path}@{name}-cifar "
        f"(padding 1), or {path}@{name}-solo-cifar if solo-learn trained it (padding 2)."
    )


def _vit(state: State, prefix: str, size: int | None, metadata: Metadata) -> Recipe:
    """Shapes never show the number of heads, so only the published sizes are recognised."""
    width, _, patch, _ = state["patch_embed.proj.weight"].shape
    scale = _VITS[width, _count(state, "blocks")]
    positions = state["pos_embed"][0]
    side = math.isqrt(len(positions) - 1)
    if any(key.startswith("norm_pre.") for key in state) or side * side != len(positions) - 1:
        raise ValueError("CLIP's activation, and what any further tokens are for, leave no trace")
    name = f"vit_{scale}_patch{patch}_224"
    options: Record = {}
    if "blocks.0.ls1.gamma" in state:
        name = f"vit_{scale}_patch14{'_reg4' if 'register_tokens' in state else ''}_dinov2"
        options = {} if patch == 14 else {"patch_size": patch}
    elif not timm.is_model(name):
        name, options = f"vit_{scale}_patch16_224", {"patch_size": patch}
    if scale == "small" and not positions[0].any() and "dinov2" not in name:  # Fixed sine-cosine positions.
        if "base_encoder" not in prefix:
            raise InputError(
                f"{metadata.path} is a ViT-S, which has 12 heads in MoCo v3 and 6 elsewhere. "
                f"Use {metadata.path}@{name}{MOCO_V3} or {metadata.path}@{name}."
            )
        name += MOCO_V3
    if "fc_norm.weight" in state:
        options["global_pool"] = "avg"
    return Recipe(name, size or side * patch, options)


def _clip(state: State, size: int | None, metadata: Metadata) -> Recipe:
    width, _, patch, _ = state["conv1.weight"].shape
    name = f"vit_{_VITS[width, _count(state, 'transformer.resblocks')]}_patch{patch}_clip_224"
    recipe = Recipe(name, size or patch * math.isqrt(len(state["positional_embedding"])))
    if metadata.quick_gelu is None:
        raise _unknown_activation(recipe, metadata)
    return with_quick_gelu(recipe) if metadata.quick_gelu else recipe


def _dinov3(state: State, size: int | None) -> Recipe:
    width = state["storage_tokens"].shape[-1]
    scale = "7b" if width == 4096 else _VITS[width, _count(state, "blocks")]
    gated = "_plus" if "blocks.0.mlp.w3.weight" in state and scale != "7b" else ""
    return as_published(Recipe(f"vit_{scale}{gated}_patch16_dinov3{'_qkvb' if has_query_bias(state) else ''}", size))


def _swin(state: State, size: int | None) -> Recipe:
    width = len(state["patch_embed.proj.weight"])
    scale = "tiny" if (width, _count(state, "layers.2.blocks")) == (96, 6) else _PYRAMIDS[width]
    window = (math.isqrt(len(state["layers.0.blocks.0.attn.relative_position_bias_table"])) + 1) // 2
    return Recipe(f"swin_{scale}_patch4_window{window}_{32 * window}", size)


def _convnext(state: State, size: int | None) -> Recipe:
    width = len(state["stem.0.weight" if "stem.0.weight" in state else "downsample_layers.0.0.weight"])
    scale = "tiny" if (width, _count(state, r"stages.2(?:\.blocks)?")) == (96, 9) else _PYRAMIDS[width]
    return Recipe(f"convnext{'v2' if any('.grn.' in key for key in state) else ''}_{scale}", size)
