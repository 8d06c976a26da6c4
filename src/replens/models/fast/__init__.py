"""Rewrites that make a backbone faster and leave its features alone. `accelerate` is the only way in."""

from collections.abc import Sequence

import torch
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn

from replens.models.backbone import Backbone, shallow_copy
from replens.models.fast import cpu
from replens.models.fast.folding import fold_batch_norms


def accelerate(backbone: Backbone, batch: Tensor, taps: Sequence[str], cpu_kernels: bool) -> nn.Module:
    """A faster copy of the module for channels-last input, in which the tapped layers still give what they gave.

    With `cpu_kernels`, the copy runs only in float32 on the CPU.
    """
    module = shallow_copy(backbone.module)
    tapped = {tap.rpartition(":")[0] for tap in taps} - {""}
    fold_batch_norms(module, lambda: backbone.run(module, batch[:1].clone()), tapped)
    if cpu_kernels:
        cpu.use_kernels(module, tapped)
    for part in module.modules():
        if isinstance(part, nn.Conv2d):
            part.weight.data = part.weight.contiguous(memory_format=torch.channels_last)
    if all(tap == "" or tap.endswith(":cls") for tap in taps):
        _finish_only_the_class_token(module)
    return module


def _finish_only_the_class_token(vit: nn.Module) -> None:
    """After the last attention, nothing reads the patches. The residual sums broadcast the one token that is left."""
    if type(vit) is VisionTransformer and vit.global_pool == "token" and type(last := vit.blocks[-1]) is Block:
        for name in ("attn.proj", "norm2"):
            last.get_submodule(name).register_forward_pre_hook(lambda _, inputs: inputs[0][:, :1])
