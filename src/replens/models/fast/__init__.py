"""Rewrites that make a backbone faster and leave its features alone. `accelerate` is the only way in."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from replens.models.backbone import Backbone, shallow_copy
from replens.models.fast.folding import fold_batch_norms
from replens.models.fast.onednn import use_kernels


def accelerate(backbone: Backbone, batch: Tensor, taps: Sequence[str], cpu_kernels: bool) -> nn.Module:
    """A faster copy of the module for channels-last input, in which the tapped layers still give what they gave.

    With `cpu_kernels`, the copy runs only in float32 on the CPU.
    """
    module = shallow_copy(backbone.module)
    tapped = {tap.rpartition(":")[0] for tap in taps} - {""}
    fold_batch_norms(module, lambda: backbone.run(module, batch[:1].clone()), tapped)
    if cpu_kernels:
        use_kernels(module)
    for part in module.modules():
        if isinstance(part, nn.Conv2d):
            part.weight.data = part.weight.contiguous(memory_format=torch.channels_last)
    return module
