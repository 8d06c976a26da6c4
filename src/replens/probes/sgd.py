"""Linear heads trained by SGD on a stream of features, as both papers' linear evaluations are."""

import json
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from replens.compute.blocks import as_tensor
from replens.compute.selection import best_first
from replens.core.errors import InputError, ReplensError
from replens.core.files import atomic
from replens.core.hashing import fingerprint

Batches = Callable[[int], Iterable[tuple[list[Tensor], Tensor]]]


@dataclass(frozen=True)
class SGDRecipe:
    """How heads are trained. The rate is constant, or with `final_lr` follows a cosine that steps once an epoch.

    `batch_size` is for whoever makes the batches; `lr` is not scaled by it. Weight decay spares batch norm.
    """

    epochs: int
    batch_size: int = 256
    lr: float = 0.01
    final_lr: float | None = None
    momentum: float = 0.9
    nesterov: bool = False
    weight_decay: float = 0.0
    batch_norm: bool = False

    def __post_init__(self) -> None:
        for name, valid, expected in (
            ("epochs", isinstance(self.epochs, int) and self.epochs > 0, "a positive integer"),
            ("batch_size", isinstance(self.batch_size, int) and self.batch_size > 0, "a positive integer"),
            ("lr", self.lr > 0, "positive"),
            ("final_lr", self.final_lr is None or self.final_lr >= 0, "0 or more, or None"),
            ("momentum", 0 <= self.momentum < 1, "at least 0 and under 1"),
            ("weight_decay", self.weight_decay >= 0, "0 or more"),
        ):
            if not valid:
                raise InputError(f"The SGD probe's {name} must be {expected}, not {getattr(self, name)!r}.")

    def rate(self, epoch: int) -> float:
        final = self.lr if self.final_lr is None else self.final_lr
        return final + (self.lr - final) * (1 + math.cos(math.pi * epoch / self.epochs)) / 2


VISSL_RECIPE = SGDRecipe(epochs=28, final_lr=1e-4, nesterov=True, weight_decay=5e-4, batch_norm=True)
PLAIN_RECIPE = SGDRecipe(epochs=100, weight_decay=1e-4)


class _Head(nn.Module):
    def __init__(self, shape: Sequence[int], n_classes: int, batch_norm: bool, seed: int) -> None:
        super().__init__()
        self.channels, self.width = shape[0], math.prod(shape)
        self.norm = nn.BatchNorm1d(self.channels) if batch_norm else nn.Identity()
        # nn.Linear's initial range, from a generator of its own, so that a head does not depend on the others.
        generator, bound = torch.Generator().manual_seed(seed), self.width**-0.5
        self.weight = nn.Parameter(torch.empty(n_classes, self.width).uniform_(-bound, bound, generator=generator))
        self.bias = nn.Parameter(torch.zeros(n_classes))

    def forward(self, features: Tensor) -> Tensor:
        if math.prod(features.shape[1:]) != self.width:
            raise InputError(f"This head takes {self.width:,} values an image, not {tuple(features.shape[1:])}.")
        maps = as_tensor(features, self.weight.device).reshape(-1, self.channels, self.width // self.channels)
        maps = maps.clone() if maps.is_inference() else maps
        # A last batch with one value a channel has no variance, so it uses the running statistics.
        self.norm.train(self.training and maps.numel() > self.channels)
        return nn.functional.linear(self.norm(maps).flatten(1), self.weight, self.bias)


class Heads(nn.Module):
    """For each feature map: per-channel batch norm if the recipe has it, then one linear layer."""

    def __init__(self, shapes: Sequence[Sequence[int]], n_classes: int, batch_norm: bool, seed: int) -> None:
        super().__init__()
        self.shapes = [tuple(shape) for shape in shapes]
        self.heads = nn.ModuleList(_Head(shape, n_classes, batch_norm, seed) for shape in shapes)

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        if len(features) != len(self.heads):
            raise InputError(f"Give one feature tensor for each of the {len(self.heads)} heads, not {len(features)}.")
        return [head(each) for head, each in zip(self.heads, features, strict=True)]

    @torch.no_grad()
    def ranked(self, features: Sequence[Tensor], depth: int = 5) -> list[np.ndarray]:
        """Each head's classes for one batch, best first. Feature maps may be flattened."""
        return [best_first(logits, depth)[1].numpy() for logits in self.eval()(features)]


def train_heads(
    batches: Batches,
    n_classes: int,
    recipe: SGDRecipe,
    *,
    seed: int = 0,
    device: torch.device | str = "cpu",
    checkpoint: Path | None = None,
) -> Heads:
    """Train one head for each feature tensor that `batches(epoch)` yields beside its integer labels.

    The state goes to `checkpoint` after every epoch. If `batches` depends only on the epoch, a resumed run ends with
    the weights of an unbroken one.
    """
    trainer = _Trainer(n_classes, recipe, seed, device)
    for epoch in range(trainer.load(checkpoint) if checkpoint else 0, recipe.epochs):
        stream = iter(batches(epoch))
        if (first := next(stream, None)) is None:
            raise InputError(f"The SGD probe got no training batch in epoch {epoch + 1}. It needs at least one image.")
        if not trainer.heads.shapes:
            trainer.build([each.shape[1:] for each in first[0]])
        for features, labels in chain([first], stream):
            trainer.step(features, labels, epoch)
        if checkpoint:
            trainer.save(checkpoint, epoch + 1)
    return trainer.heads.eval()


class _Trainer:
    def __init__(self, n_classes: int, recipe: SGDRecipe, seed: int, device: torch.device | str) -> None:
        if n_classes < 2:
            raise InputError(f"A probe needs two or more classes, not {n_classes}.")
        self._n_classes, self._recipe, self._seed, self._device = int(n_classes), recipe, int(seed), device
        self._settings = json.dumps({**asdict(recipe), "n_classes": self._n_classes, "seed": self._seed})
        self.build([])

    @torch.inference_mode(False)
    def build(self, shapes: Sequence[Sequence[int]]) -> None:
        self.heads = Heads(shapes, self._n_classes, self._recipe.batch_norm, self._seed).to(self._device)
        self._velocity = {name: torch.zeros_like(value) for name, value in self.heads.named_parameters()}

    @torch.inference_mode(False)
    @torch.enable_grad()
    def step(self, features: list[Tensor], labels: Tensor, epoch: int) -> None:
        recipe, labels = self._recipe, as_tensor(labels, self._device, torch.int64).clone()
        if len(outside := labels[(labels < 0) | (labels >= self._n_classes)]):
            raise InputError(f"Labels must be numbered from 0 to {self._n_classes - 1}, but one is {outside[0]}.")
        losses = torch.stack([nn.functional.cross_entropy(logits, labels) for logits in self.heads(features)])
        if not losses.isfinite().all():
            head = losses.isfinite().byte().argmin() + 1
            raise ReplensError(
                f"The SGD probe diverged in epoch {epoch + 1}: the loss of head {head} is not finite. "
                f"Lower lr from {recipe.lr:g}, turn on batch_norm, or check that the features are finite."
            )
        parameters = dict(self.heads.named_parameters())
        gradients = torch.autograd.grad(losses.sum(), list(parameters.values()))
        # torch.optim.SGD's update; importing that loads the compiler, which takes longer than a small probe.
        with torch.no_grad():
            for (name, value), gradient in zip(parameters.items(), gradients, strict=True):
                gradient.add_(value, alpha=0 if ".norm." in name else recipe.weight_decay)
                velocity = self._velocity[name].mul_(recipe.momentum).add_(gradient)
                update = gradient.add_(velocity, alpha=recipe.momentum) if recipe.nesterov else velocity
                value.sub_(update, alpha=recipe.rate(epoch))

    def save(self, path: Path, epochs: int) -> None:
        metadata = {"settings": self._settings, "shapes": json.dumps(self.heads.shapes), "epochs": str(epochs)}
        state = {name: value.cpu() for name, value in self._state().items()}
        with atomic(path) as scratch:
            scratch.write_bytes(save(state, metadata | {"checksum": _checksum(state, metadata)}))

    def load(self, path: Path) -> int:
        """The number of finished epochs. A missing or damaged file has none."""
        try:
            with safe_open(path, "pt") as file:
                metadata, state = file.metadata() or {}, {name: file.get_tensor(name) for name in file.offset_keys()}
        except (FileNotFoundError, SafetensorError):
            return 0
        if metadata.pop("checksum", None) != _checksum(state, metadata):
            return 0
        if metadata["settings"] != self._settings:
            raise InputError(
                f"{path} was trained with {metadata['settings']}, not {self._settings}. "
                "Delete it, or name another checkpoint."
            )
        self.build(json.loads(metadata["shapes"]))
        for name, value in self._state().items():
            value.copy_(state[name])
        return int(metadata["epochs"])

    def _state(self) -> dict[str, Tensor]:
        return self.heads.state_dict() | {f"velocity.{name}": value for name, value in self._velocity.items()}


def _checksum(state: dict[str, Tensor], metadata: dict[str, str]) -> str:
    return fingerprint({name: value.numpy() for name, value in state.items()}, metadata)
