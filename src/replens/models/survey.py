"""Running a backbone on fixed pictures, to check it and to learn what its layers give."""

import math
import re
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from replens.core.errors import InputError, listing
from replens.core.hashing import fingerprint
from replens.models.backbone import Backbone, Normalise, hash_weights, main_tensor, shallow_copy
from replens.models.card import Card
from replens.models.operations import OperationCounter
from replens.models.pooling import default_features, pool
from replens.models.preprocessing import fixed_images
from replens.models.stages import default_stages, resnet_stages

_CLASS_TOKENS = ("cls_token", "class_token", "class_embedding")
_OTHER_TOKENS = ("dist_token", "distillation_token", "reg_token", "register_tokens", "storage_tokens")
_POOLING_LAYERS = re.compile(r"pool|head|classifier|flatten")
_CHANNELS_FIRST = (nn.Conv2d, nn.BatchNorm2d, nn.GroupNorm, nn.MaxPool2d, nn.AvgPool2d, nn.AdaptiveAvgPool2d)
_TOLERANCE = 1e-4


def fixed_pixels(backbone: Backbone) -> Tensor:
    return torch.from_numpy(np.stack([backbone.preprocessing.prepare(picture) for picture in fixed_images()]))


def fixed_batch(backbone: Backbone) -> Tensor:
    return Normalise(backbone.preprocessing)(fixed_pixels(backbone)).contiguous()


def agree(ours: Tensor, reference: Tensor, tolerance: float) -> bool:
    return ours.shape == reference.shape and bool((ours - reference).norm() <= tolerance * reference.norm())


def describe(backbone: Backbone, name: str) -> Card:
    """The card, or an error if the backbone does not give each image features of its own."""
    module = backbone.module
    if broken := [key for key, tensor in module.named_parameters() if tensor.detach().sum().isnan()]:
        raise InputError(f"{name} has tensors that are NaN or have no trained values: {listing(broken)}.")
    batch = fixed_batch(backbone)
    with OperationCounter() as counter:
        seen = _observe(backbone, batch[:1], name)
    features = seen.features()
    if backbone.opaque or not backbone.library_code:  # A library's own architecture is known to be steady.
        features = _check_steady(seen, _observe(backbone, batch, name), name)
    layers = [layer for layer in seen.shapes if layer]
    resnet = resnet_stages(layers)
    heads, record = backbone.clusters, backbone.preprocessing.record()
    behaviour = features.numpy() if backbone.opaque else None
    return Card(
        fingerprint=fingerprint(
            backbone.architecture, backbone.weights_hash, record, heads and hash_weights(heads), behaviour
        ),
        weights_hash=backbone.weights_hash,
        architecture=backbone.architecture,
        width=features.shape[1],
        parameters=sum(p.numel() for p in module.parameters()),
        image_size=backbone.preprocessing.size,
        preprocessing=record,
        mapping=backbone.mapping,
        layers=layers,
        stages=resnet or default_stages({layer: seen.positions(layer) for layer in layers}),
        cluster_heads=heads.sizes if heads else [],
        zoo=backbone.zoo,
        layouts=seen.layouts,
        prefix_tokens=seen.prefix,
        resnet=bool(resnet),
        operations=counter.total,
        layer=seen.last_spatial or "its output",
        pooling=seen.pooling(),
        preprocessing_source=backbone.preprocessing_source,
        licence=backbone.licence,
    )


@dataclass
class _Observation:
    """What each layer first gives in one pass, in the order in which they finish. The output is the layer ``."""

    prefix: int
    """How many tokens come before the patches."""
    prefixed: str
    """The layout of layers that have those."""
    square: bool
    images: int
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    layouts: dict[str, str] = field(default_factory=dict)
    outputs: dict[str, Tensor] = field(default_factory=dict)
    """Of the last layers only."""
    last_spatial: str = ""
    _maps: list[tuple[Tensor, str]] = field(default_factory=list)
    """The last few maps, with their layouts."""

    def note(self, layer: str, module: nn.Module | None, inputs: tuple[object, ...], output: object) -> None:
        tensor = main_tensor(output)
        if layer in self.shapes or tensor is None or not 2 <= tensor.ndim <= 4:
            return
        if layer and not tensor.is_floating_point():
            return
        self.shapes[layer] = tuple(tensor.shape)
        self.layouts[layer] = self._layout(layer, tensor, module, main_tensor(inputs))
        if tensor.ndim == 4 and len(tensor) == self.images:  # Swin's attention has a row for each window.
            self._maps = [*self._maps[-30:], (tensor, self.layouts[layer])]
        if not layer:
            self.outputs[layer] = tensor
        elif tensor.ndim > 2 and not _POOLING_LAYERS.search(layer):
            self.last_spatial, self.outputs = layer, {layer: tensor}

    def features(self) -> Tensor:
        return default_features(self.outputs[""], self.layouts[""], self.prefix)

    def positions(self, layer: str) -> int:
        """How many places in the image a layer describes."""
        shape, layout = self.shapes[layer], self.layouts[layer]
        if layout.endswith("+patches"):
            return shape[1] - self.prefix
        return math.prod(shape[2:] if layout == "map" else shape[1:-1])

    def pooling(self) -> str:
        """How the last layer with positions becomes the default features, in words."""
        layer = self.last_spatial if self.layouts[""] == "vector" else ""
        if layer in self.outputs and self.layouts[layer] != "vector":
            layout = self.layouts[layer]
            words = {"cls": "the class token"} if layout == "class+patches" else {}
            words["mean"] = "the mean over positions"
            for how, text in words.items():
                if agree(pool(self.outputs[layer], layout, how, self.prefix, 0), self.features(), _TOLERANCE):
                    return text
        if any(re.search(r"attn_?pool|head\.attention", other) for other in self.shapes):
            return "the model's attention pooling"
        return "the model's own pooling and the layers after it"

    def _layout(self, layer: str, tensor: Tensor, module: nn.Module | None, given: Tensor | None) -> str:
        if tensor.ndim == 2:
            return "vector"
        if tensor.ndim == 4:
            return self._map_layout(tensor, module, given)
        count = tensor.shape[1]
        joined = 0 < self.prefix < count and (_is_square(count - self.prefix) or not _is_square(count))
        return self.prefixed if joined and "patch_embed" not in layer else "patches"

    def _map_layout(self, tensor: Tensor, module: nn.Module | None, given: Tensor | None) -> str:
        """Which axis holds the channels. The shape tells, unless the map is a cube or the image is not square."""
        _, first, second, third = tensor.shape
        if isinstance(module, _CHANNELS_FIRST):
            return "map"
        if self.square and not first == second == third:
            return "map-last" if first == second else "map"
        known = {id(earlier): layout for earlier, layout in self._maps}
        if id(tensor) in known:
            return known[id(tensor)]
        if not tensor.is_contiguous() and 1 in tensor.stride()[1:3]:  # A view of memory in the other layout.
            return "map" if tensor.stride(1) == 1 else "map-last"
        if isinstance(module, nn.Linear | nn.LayerNorm) and not type(module).__name__.endswith("2d"):
            return "map-last"
        if given is not None and given.shape == tensor.shape and id(given) in known:
            return known[id(given)]
        return self._maps[-1][1] if self._maps else "map"


def _observe(backbone: Backbone, batch: Tensor, name: str) -> _Observation:
    module = backbone.module if backbone.library_code else shallow_copy(backbone.module)
    tokens = {key.rpartition(".")[2]: tensor for key, tensor in module.named_parameters()}
    prefix = sum(p.numel() // p.shape[-1] for key, p in tokens.items() if key.endswith(_CLASS_TOKENS + _OTHER_TOKENS))
    prefixed = "class+patches" if any(key.endswith(_CLASS_TOKENS) for key in tokens) else "registers+patches"
    seen = _Observation(prefix, prefixed, batch.shape[2] == batch.shape[3], len(batch))
    with ExitStack() as hooks, torch.no_grad(), torch.random.fork_rng([]):
        for layer, part in module.named_modules():
            if layer and not isinstance(part, torch.jit.ScriptModule):
                hooks.enter_context(part.register_forward_hook(partial(seen.note, layer)))
        torch.default_generator.manual_seed(len(batch))
        try:
            output = main_tensor(backbone.run(module, batch.clone()))
        except Exception as error:
            raise InputError(
                f"{name} cannot run on images of shape {tuple(batch.shape[1:])}: {error}. Check the image size."
            ) from error
    if output is not None and output.ndim == 1 and len(batch) == 1:  # The module ends in a bare `squeeze()`.
        output = output[None]
    if output is None or not 2 <= output.ndim <= 4 or len(output) != len(batch):
        got = "no tensor" if output is None else f"shape {tuple(output.shape)}"
        raise InputError(
            f"{name} must return a vector, tokens or a map for each image; {len(batch)} images gave {got}."
        )
    seen.note("", None, (), output)
    seen.shapes = {layer: shape for layer, shape in seen.shapes.items() if shape[0] == len(batch)}
    return seen


def _check_steady(alone: _Observation, together: _Observation, name: str) -> Tensor:
    """The features of several pictures. `alone` keeps only the layers that have one row for each picture."""
    features = together.features()
    if features[0].isfinite().all() and not agree(alone.features().flatten(), features[0], _TOLERANCE):
        raise InputError(
            f"{name} gives one image different features from one call to the next, even in evaluation mode. Turn off "
            "its random masking, dropout or noise, and any normalisation by the statistics of the batch."
        )
    alone.layouts[""] = together.layouts[""]
    alone.shapes = {
        layer: shape for layer, shape in alone.shapes.items() if together.shapes.get(layer, ())[1:] == shape[1:]
    }
    return features


def _is_square(count: int) -> bool:
    return math.isqrt(count) ** 2 == count
