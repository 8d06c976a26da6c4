"""The backbone and its objective as one module, built from the seed."""

import inspect

import torch
from pydantic import ValidationError
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from replens.compute.small_maps import as_matrix
from replens.core import registry
from replens.core.errors import InputError
from replens.models.building import build_timm, open_residual_branches
from replens.training.corpus import Corpus
from replens.training.objectives.base import Minibatch, Objective, Sizes
from replens.training.settings import Settings


class Learner(nn.Module):
    """Images to loss. On CUDA the backbone runs in 16 bits; the objective always runs in float32."""

    def __init__(self, settings: Settings, corpus: Corpus, device: torch.device) -> None:
        super().__init__()
        torch.default_generator.manual_seed(settings.seed)  # Epoch 0 is then `random:ARCH#SEED`.
        self.backbone = build_timm(settings.arch, settings.image_size, settings.arch_options)
        open_residual_branches(self.backbone)
        try:
            width, forward_flops = _measure(self.backbone, settings.image_size)
        except (RuntimeError, AssertionError, TypeError) as error:
            raise InputError(
                f"{settings.arch} cannot run at {settings.image_size} px with the options {settings.arch_options} "
                f"({error}). Choose another --image-size or architecture."
            ) from error
        self.objective = _objective(settings, Sizes(width, len(corpus), int(corpus.labels.max()) + 1))
        self.flops_per_image = 3 * forward_flops * self.objective.views
        self.half_type = None
        if device.type == "cuda":
            self.half_type = torch.bfloat16 if torch.cuda.is_bf16_supported(False) else torch.float16
        self.to(device).train()
        self.backbone.to(memory_format=torch.channels_last)
        if device.type == "cpu":
            speed_up_small_maps(self.backbone)

    def features(self, images: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cuda", self.half_type, enabled=self.half_type is not None):
            return self.backbone(images).float()

    def forward(self, images: torch.Tensor, batch: Minibatch) -> torch.Tensor:
        return self.objective(self.features(images), batch)


class _SmallMapConv2d(nn.Conv2d):
    """A `Conv2d` with the same weights and results, which on very small maps skips the products with padding."""

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        found = as_matrix(self, maps.shape[2:])
        if found is None:
            return super().forward(maps)
        matrix, shape = found
        out = (maps.permute(0, 2, 3, 1).flatten(1) @ matrix.T).view(len(maps), -1, *shape)
        if self.bias is not None:
            out = out + self.bias[:, None, None]
        return out.contiguous(memory_format=torch.channels_last)


def speed_up_small_maps(model: nn.Module) -> None:
    for module in model.modules():
        if type(module) is nn.Conv2d:
            module.__class__ = _SmallMapConv2d


def _measure(backbone: nn.Module, image_size: int) -> tuple[int, int]:
    """The number of features, and the operations in one image's forward pass (two for each multiply-add).

    Parameters that the features do not depend on are frozen, or the ranks would wait for their gradients.
    """
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        features = backbone.eval()(torch.zeros(1, 3, image_size, image_size))
    features.sum().backward()
    for parameter in backbone.parameters():
        parameter.requires_grad_(parameter.grad is not None)
    backbone.zero_grad()
    return features.shape[1], counter.get_total_flops()


def _objective(settings: Settings, sizes: Sizes) -> Objective:
    kind = registry.objectives[settings.objective]
    try:
        inspect.signature(kind).bind(sizes, **settings.objective_options)
    except TypeError as error:
        valid = ", ".join(list(inspect.signature(kind).parameters)[1:]) or "none"
        raise InputError(f"Wrong options for {settings.objective}: {error}. Its options are: {valid}.") from error
    try:
        return kind(sizes, **settings.objective_options)
    except ValidationError as error:
        wrong = [f"{each['loc'][0]} is {each['input']!r}: {each['msg']}" for each in error.errors()]
        raise InputError(f"Wrong options for {settings.objective}. {'. '.join(wrong)}.") from error
