"""A loaded model, as every source returns it."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import torch
import xxhash
from torch import Tensor, nn

from replens.core.section import Record
from replens.models.checkpoints.clusters import ClusterHeads
from replens.models.preprocessing import Preprocessing
from replens.models.transform import Transform

_LIBRARIES = ("torch.nn.modules.", "timm.", "torchvision.", "transformers.")


def call(module: nn.Module, images: Tensor) -> object:
    return module(images)


@dataclass(frozen=True)
class Recipe:
    """All that builds an architecture again, as plain values."""

    name: str
    """A timm name, perhaps with a suffix of ours; `torchvision:NAME`; or `hf:` and a transformers configuration."""
    size: int | None = None
    options: Record = field(default_factory=dict)

    @property
    def architecture(self) -> str:
        shown = [f"{key}={value}" for key, value in sorted(self.options.items()) if key != "img_size"]
        return ", ".join([self.name.partition(".")[0], *shown])


@dataclass(frozen=True)
class Backbone:
    """`module` is on the CPU, in float32 and in evaluation mode. `run(module, images)` gives its features."""

    module: nn.Module
    architecture: str
    preprocessing: Preprocessing | Transform
    mapping: str = ""
    run: Callable[[nn.Module, Tensor], object] = call
    clusters: ClusterHeads | None = None
    zoo: str = ""
    opaque: bool = False
    """Whether `architecture` falls short of saying what the module computes."""
    preprocessing_source: str = "given by the model's source"
    licence: str = ""
    recipe: Recipe | None = None
    """None where only the user's code can build the module."""

    def __post_init__(self) -> None:
        self.module.eval()
        for part in self.module.modules():  # An override of `train` may leave some parts training.
            part.training = False

    @cached_property
    def weights_hash(self) -> str:
        return hash_weights(self.module)

    @property
    def bytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.module.parameters())

    @property
    def library_code(self) -> bool:
        """Whether only unmodified library code runs, which keeps no state and takes the same path for any image."""
        return all(
            type(part).__module__.startswith(_LIBRARIES)
            and not (part._forward_hooks or part._forward_pre_hooks or "forward" in vars(part))
            for part in self.module.modules()
        )


def hash_weights(module: nn.Module) -> str:
    state = xxhash.xxh3_128()
    for name, tensor in sorted(module.state_dict().items()):
        if isinstance(tensor, Tensor) and not name.endswith("num_batches_tracked"):
            state.update(f"{name}{tuple(tensor.shape)}".encode())
            state.update(tensor.float().contiguous().numpy().data)
    return state.hexdigest()


def shallow_copy(module: nn.Module) -> nn.Module:
    """A copy whose structure can be changed freely. Its parameters are new objects on the same memory."""
    shared = {id(tensor): nn.Parameter(tensor.data, requires_grad=False) for tensor in module.parameters()}
    return copy.deepcopy(module, shared | computed_tensors(module))


def computed_tensors(module: nn.Module) -> dict[int, object]:
    """A `deepcopy` memo for the tensors that it refuses: results, such as weight norm's, kept as attributes."""
    values = [value for part in module.modules() for value in vars(part).values()]
    return {id(value): value.detach().clone() for value in values if isinstance(value, Tensor) and not value.is_leaf}


def moved(module: nn.Module, device: torch.device | str) -> nn.Module:
    """`module.to(device)`, and with it the tensors that its author kept as plain attributes, not as buffers."""
    for part in module.modules():
        vars(part).update({name: value.to(device) for name, value in vars(part).items() if isinstance(value, Tensor)})
    return module.to(device)


class Normalise(nn.Module):
    """Stacked `prepare` arrays as the N x C x H x W input of a module, which may change it in place."""

    scale: Tensor
    shift: Tensor

    def __init__(self, preprocessing: Preprocessing | Transform) -> None:
        super().__init__()
        self.done = isinstance(preprocessing, Transform)
        if isinstance(preprocessing, Preprocessing):
            # Whole rows at a time: broadcasting over 3 channels is several times slower.
            mean, std = torch.tensor([preprocessing.mean, preprocessing.std])[:, None].repeat(1, preprocessing.size, 1)
            self.scale, self.shift = nn.Buffer(1 / (255 * std)), nn.Buffer(-mean / std)

    def forward(self, batch: Tensor) -> Tensor:
        images = batch.to(torch.float32, copy=True)
        if self.done:
            return images
        columns = len(self.scale) if batch.shape[2] == len(self.scale) else 1
        return images.mul_(self.scale[:columns]).add_(self.shift[:columns]).permute(0, 3, 1, 2)


def main_tensor(output: object) -> Tensor | None:
    """The features in what a module returns: the last of a pyramid of maps, and otherwise the first tensor."""
    if isinstance(output, Tensor):
        return output
    items = list(output.values()) if isinstance(output, Mapping) else output
    if not isinstance(items, list | tuple):
        return None
    tensors = [item for item in items if isinstance(item, Tensor)]
    if not tensors:
        return None
    return tensors[-1] if all(tensor.ndim == 4 for tensor in tensors) else tensors[0]
