"""Other libraries' names for the tensors that timm knows."""

import re
import sys

import torch
from timm.models import VisionTransformer
from torch import nn

from replens.core.errors import InputError
from replens.models.checkpoints.reading import State

_LUMA = (0.299, 0.587, 0.114)
_RENAMES = (
    (r"(?:_orig_mod|_checkpoint_wrapped_module|_fsdp_wrapped_module)\.", ""),
    # The ResNet that most CIFAR code copies.
    (r"(layer\d\.\d+)\.shortcut\.([01])\.", r"\1.downsample.\2."),
    # torchvision's DenseNet files, from when a module's name could hold a dot.
    (r"(denselayer\d+\.(?:norm|conv))\.([12])\.", r"\1\2."),
    # torchvision's ViT files, from before its MLP was a Sequential.
    (r"(encoder_layer_\d+\.mlp)\.linear_1\.", r"\1.0."),
    (r"(encoder_layer_\d+\.mlp)\.linear_2\.", r"\1.3."),
)
# DINOv2's.
_CHUNKED_BLOCKS = (r"(^|\.)blocks\.\d+\.(\d+)\.(?=norm[12]\.|attn\.(?:qkv|proj)\.|ls[12]\.|mlp\.)", r"\1blocks.\2.")
_FAMILIES = {
    # nn.Sequential(*resnet.children()), as lightly builds its backbones.
    "7.0.conv1.weight": ((r"0\.", "conv1."), (r"1\.", "bn1."), *((rf"{i + 3}\.", f"layer{i}.") for i in range(1, 5))),
    # mmselfsup's ViT.
    "layers.0.ffn.layers.0.0.weight": (
        (r"patch_embed\.projection\.", "patch_embed.proj."),
        (r"ln1\.", "norm."),
        (r"layers\.(\d+)\.ln([12])\.", r"blocks.\1.norm\2."),
        (r"layers\.(\d+)\.ffn\.layers\.0\.0\.", r"blocks.\1.mlp.fc1."),
        (r"layers\.(\d+)\.ffn\.layers\.1\.", r"blocks.\1.mlp.fc2."),
        (r"layers\.", "blocks."),
    ),
}
"""By a tensor that gives the family away, the renames that apply straight after its prefix."""


def translate(tensors: State) -> State:
    is_vit = any(key.endswith("cls_token") for key in tensors)
    for pattern, new in (*_RENAMES, _CHUNKED_BLOCKS) if is_vit else _RENAMES:
        tensors = {re.sub(pattern, new, key): tensor for key, tensor in tensors.items()}
    for sign, rules in _FAMILIES.items():
        for prefix in prefixes_of(tensors, sign):
            if not re.search(r"(layer\d|blocks|stages|features)\.$", prefix) or f"{prefix}1.running_mean" in tensors:
                for pattern, new in rules:
                    tensors = {_rename(key, prefix, pattern, new): tensor for key, tensor in tensors.items()}
    return tensors


def prefixes_of(tensors: State, name: str) -> list[str]:
    return [key.removesuffix(name) for key in tensors if key == name or key.endswith(f".{name}")]


def adapt(state: State, module: nn.Module) -> State:
    """`state` under the module's names and at its image size, by timm's own converter where that helps."""
    shapes = {key: tensor.shape for key, tensor in module.state_dict().items()}

    def fitting(candidate: State) -> int:
        return sum(shapes.get(key) == tensor.shape for key, tensor in candidate.items())

    if fitting(state) == len(shapes):
        return state
    if "storage_tokens" in state and "blocks.0.attn.q_bias" not in shapes:  # timm would drop them, whatever they are.
        if has_query_bias(state) and "blocks.0.gamma_1" in shapes:
            raise InputError("These DINOv3 weights have attention biases. Add _qkvb to the architecture's name.")
        state = {key: tensor for key, tensor in state.items() if not key.endswith("qkv.bias")}
    original = state
    if "class_embedding" in state or "attnpool.positional_embedding" in state:  # timm knows CLIP by this prefix,
        original = {f"visual.{key}": tensor for key, tensor in state.items()}
    elif isinstance(module, VisionTransformer):  # and DINOv2 by this tensor, which it then drops.
        original = state | {"mask_token": torch.zeros(())}
    return max(state, _converted(original, module), key=fitting)


def has_query_bias(state: State) -> bool:
    """DINOv3 masks the keys' third of each bias, and most of its files hold zeros in the rest."""
    return any(tensor.view(3, -1)[::2].any() for key, tensor in state.items() if key.endswith("qkv.bias"))


def widen_stem(state: State, module: nn.Module) -> tuple[State, bool]:
    """Make a one-channel stem take RGB, by folding the turn to grey into its weights. Says whether there was one."""
    stems = [name for name, part in module.named_modules() if isinstance(part, nn.Conv2d) and part.in_channels == 3]
    keys = [f"{name}.weight" for name in stems]
    grey = [key for key in keys if key in state and state[key].ndim == 4 and state[key].shape[1] == 1]
    return state | {key: state[key] * torch.tensor(_LUMA).view(3, 1, 1) for key in grey}, bool(grey)


def _converted(state: State, module: nn.Module) -> State:
    """What timm's converter for this family makes of `state`; nothing if it has none, or if that does not apply."""
    convert = getattr(sys.modules[type(module).__module__], "checkpoint_filter_fn", None)
    try:
        converted = convert({key: tensor.float() for key, tensor in state.items()}, module) if convert else {}
    except Exception:  # It takes the family for granted, and fails in any way on another.
        return {}
    patches = converted.get("patch_embed.proj.weight")
    resampled = patches is not None and all(patches.shape != tensor.shape for tensor in state.values())
    return {} if resampled else converted  # Patches of another size make another model.


def _rename(key: str, prefix: str, pattern: str, new: str) -> str:
    return prefix + re.sub(f"^{pattern}", new, key.removeprefix(prefix)) if key.startswith(prefix) else key
