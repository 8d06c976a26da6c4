"""Running a backbone on fixed pictures, to check it and to learn what its layers give."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from replens.core.errors import InputError, listing
from replens.core.hashing import fingerprint
from replens.models.backbone import Backbone, hash_weights, main_tensor, shallow_copy, to_input
from replens.models.card import Card
from replens.models.operations import OperationCounter
from replens.models.pooling import pool
from replens.models.preprocessing import fixed_images
from replens.models.stages import default_stages, resnet_stages

_CLASS_TOKENS = ("cls_token", "class_token", "class_embedding")
_OTHER_TOKENS = ("dist_token", "distillation_token", "reg_token", "register_tokens", "storage_tokens")
_TOLERANCE = 1e-4


def fixed_batch(backbone: Backbone) -> Tensor:
    arrays = np.stack([backbone.preprocessing.prepare(picture) for picture in fixed_images()])
    return to_input(arrays, backbone.preprocessing, torch.device("cpu")).contiguous()


def agree(ours: Tensor, reference: Tensor, tolerance: float) -> bool:
    return ours.shape == reference.shape and bool((ours - reference).norm() <= tolerance * reference.norm())


def describe(backbone: Backbone, name: str) -> Card:
    """The card, or an error if the backbone does not give each image features of its own."""
    module, size = backbone.module, backbone.preprocessing.size
    if broken := [key for key, tensor in module.named_parameters() if tensor.sum().isnan()]:
        raise InputError(f"{name} has tensors that are NaN or have no trained values: {listing(broken)}.")
    batch = fixed_batch(backbone)
    output, shapes = _observe(backbone, batch, name)
    with OperationCounter() as counter:
        alone, shapes_alone = _observe(backbone, batch[:1], name)
    shapes = {
        layer: shape
        for layer, shape in shapes.items()
        if shape[0] == len(batch) and shapes_alone.get(layer) == (1, *shape[1:])
    }
    tokens = {
        key.rpartition(".")[2]: p for key, p in module.named_parameters() if key.endswith(_CLASS_TOKENS + _OTHER_TOKENS)
    }
    prefix = sum(p.numel() // p.shape[-1] for p in tokens.values())
    prefixed = "class+patches" if any(key.endswith(_CLASS_TOKENS) for key in tokens) else "registers+patches"
    layouts = _layouts(module, shapes | {"": tuple(output.shape)}, prefix, prefixed)

    features, first = (default_features(values, layouts[""], prefix) for values in (output, alone))
    if features[0].isfinite().all() and not agree(first, features[:1], _TOLERANCE):
        raise InputError(
            f"{name} gives one image different features from one call to the next, even in evaluation mode. Turn off "
            "its random masking, dropout or noise, and any normalisation by the statistics of the batch."
        )
    layers = list(shapes)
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
        image_size=size,
        preprocessing=record,
        mapping=backbone.mapping,
        layers=layers,
        stages=resnet or default_stages({layer: _positions(shapes[layer], layouts[layer], prefix) for layer in layers}),
        cluster_heads=heads.sizes if heads else [],
        zoo=backbone.zoo,
        layouts=layouts,
        prefix_tokens=prefix,
        resnet=bool(resnet),
        operations=counter.total,
        layer="the last, before any classifier",
        pooling="the model's own",
        preprocessing_source=backbone.preprocessing_source,
        licence=backbone.licence,
    )


def default_features(output: Tensor, layout: str, prefix_tokens: int) -> Tensor:
    """A module's final output as one vector for each image."""
    return pool(output, layout, "cls" if layout == "class+patches" else "mean", prefix_tokens, 0)


def _observe(backbone: Backbone, batch: Tensor, name: str) -> tuple[Tensor, dict[str, tuple[int, ...]]]:
    """The output, and the shape that each layer first gives, in the order in which they finish."""
    module = shallow_copy(backbone.module)
    shapes: dict[str, tuple[int, ...]] = {}

    def note(layer: str, _module: nn.Module, _inputs: Any, output: Any) -> None:
        if (tensor := main_tensor(output)) is not None and tensor.is_floating_point() and 2 <= tensor.ndim <= 4:
            shapes.setdefault(layer, tuple(tensor.shape))

    for layer, part in module.named_modules():
        if layer and not isinstance(part, torch.jit.ScriptModule):
            part.register_forward_hook(partial(note, layer))
    try:
        with torch.no_grad(), torch.random.fork_rng([]):
            torch.default_generator.manual_seed(len(batch))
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
    return output, shapes


def _layouts(module: nn.Module, shapes: dict[str, tuple[int, ...]], prefix: int, prefixed: str) -> dict[str, str]:
    layouts: dict[str, str] = {}
    maps, parts = "map", dict(module.named_modules())
    for layer, shape in shapes.items():
        if len(shape) == 4:
            if isinstance(parts[layer], nn.Conv2d | nn.BatchNorm2d) or shape[1] != shape[2]:
                maps = "map"
            elif shape[2] != shape[3] and shape[1:] not in {
                seen[1:] for name, seen in shapes.items() if layouts.get(name) == "map"
            }:
                maps = "map-last"
            layouts[layer] = maps  # A cube keeps the layout of the layer before it.
        elif len(shape) == 3:
            count = shape[1]
            joined = 0 < prefix < count and (_is_square(count - prefix) or not _is_square(count))
            layouts[layer] = prefixed if joined and "patch_embed" not in layer else "patches"
        else:
            layouts[layer] = "vector"
    return layouts


def _is_square(count: int) -> bool:
    return math.isqrt(count) ** 2 == count


def _positions(shape: tuple[int, ...], layout: str, prefix: int) -> int:
    """How many places in the image a layer describes."""
    if layout.endswith("+patches"):
        return shape[1] - prefix
    return math.prod(shape[2:] if layout == "map" else shape[1:-1])
