"""The float32 back end for the CPU. Nothing outside this package knows of oneDNN or Winograd."""

from torch import nn

from replens.models.fast.cpu.convolution import Convolution
from replens.models.fast.cpu.linear import Product, fuse_gelu
from replens.models.fast.cpu.resnet import FusedBlock


def use_kernels(parent: nn.Module, tapped: set[str], prefix: str = "") -> None:
    """Replace, in place, each layer that has a faster form. Layers with a tap between them are not fused."""
    if hasattr(parent, "qkv_bias_separate"):  # Otherwise timm's EVA and BEiT go round their own linear layer.
        vars(parent)["qkv_bias_separate"] = True
    for name, part in list(parent.named_children()):
        inside = f"{prefix}{name}."
        fusible = not any(layer.startswith(inside) for layer in tapped)
        if isinstance(part, nn.Conv2d) and Convolution.suits(part):
            setattr(parent, name, Convolution(part))
        elif type(part) is nn.Linear:
            setattr(parent, name, Product(part))
        else:
            if fusible and FusedBlock.suits(part):
                part = FusedBlock(part)
                setattr(parent, name, part)
            use_kernels(part, tapped, inside)
            if fusible:
                fuse_gelu(part)
