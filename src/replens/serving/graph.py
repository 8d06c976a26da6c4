"""The backbone and the head as one ONNX graph."""

import logging
import math
import warnings
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor, nn

from replens.core.errors import InputError, ReplensError, describe
from replens.models import Model, Preprocessing
from replens.models.backbone import Normalise, shallow_copy
from replens.models.taps import Tapped
from replens.serving.heads import Gallery, LinearHead

_TOLERANCE = 1e-3


class Graph(nn.Module):
    """From uint8 prepared images, or from each image's tiles, to the head's outputs and then the features."""

    def __init__(self, model: Model, layer: str, head: LinearHead | Gallery) -> None:
        super().__init__()
        backbone = model.backbone()
        if not isinstance(backbone.preprocessing, Preprocessing):
            raise InputError(
                f"{model.name} is preprocessed by a function, which a graph cannot hold. Give it an image size, or "
                "load it with preprocess=replens.models.Preprocessing(...)."
            )
        self.head, self.normalise = head, Normalise(backbone.preprocessing)
        # An exporter cannot follow a pass that stops early, and drops the unused layers itself.
        self.tapped = Tapped(shallow_copy(backbone.module), backbone, model.card, [model.resolve(layer)], stop=False)
        self.eval()

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        features = self.tapped(self.normalise(images.flatten(0, -4)).contiguous())[0].flatten(1)
        if images.ndim == 5:
            features = features.reshape(images.shape[0], images.shape[1], -1).mean(1)
        return self.head.outputs(features) | {"features": features}


def require_onnx() -> None:
    if not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise InputError('--onnx (onnx=True) needs the extra onnx. In a clone of replens: pip install ".[onnx]"')


def write_graph(model: Model, layer: str, head: LinearHead | Gallery, tiled: bool, path: Path) -> None:
    """Write the graph, and check that ONNX Runtime gives torch's outputs on batches of other shapes."""
    graph, size = Graph(model, layer, head), model.card.image_size
    shapes = [(2, 2), (3, 1), (1, 3)] if tiled else [(2,), (3,), (1,)]
    example, *others = (_pictures(shape, size) for shape in shapes)
    logger = logging.getLogger("torch.onnx")  # The exporter warns of its own internals.
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            _export(graph, example, path)
            _check(graph, others, path)
    except (OSError, MemoryError):
        raise
    except Exception as error:
        cause = describe(error).splitlines()[0]
        raise ReplensError(
            f"{model.name} cannot be written as ONNX ({cause}). Export it without --onnx (onnx=False)."
        ) from error
    finally:
        logger.setLevel(level)


def _export(graph: Graph, example: Tensor, path: Path) -> None:
    names, free = list(graph(example)), ["batch", "tiles"][: example.ndim - 3]
    program = torch.onnx.export(
        graph,
        (example,),
        input_names=["images"],
        output_names=names,
        dynamic_shapes=[dict(enumerate(free))],
        verbose=False,
    )
    assert program is not None
    shape = " x ".join(map(str, [*free, *example.shape[-3:]]))
    program.model.doc_string = (
        f"Input 'images': uint8 RGB, {shape}, resized and framed as replens-model.json says, and not normalised. "
        f"Outputs: {', '.join(names)}. Classes and neighbours are positions in that file's 'classes' and 'gallery'."
    )
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    program.save(path)


def _check(graph: Graph, batches: list[Tensor], path: Path) -> None:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    for images in batches:
        for name, wanted in graph(images).items():
            found = torch.from_numpy(session.run([name], {"images": images.numpy()})[0])
            # Whole numbers are decisions, which rounding may tip.
            gap = (found - wanted).norm() / (1 + wanted.norm()) if wanted.is_floating_point() else 0
            if found.shape != wanted.shape or not gap <= _TOLERANCE:
                raise ReplensError(f"ONNX Runtime gives other {name} than torch")


def _pictures(shape: tuple[int, ...], size: int) -> Tensor:
    """Smooth random pictures."""
    coarse = 255 * torch.rand(math.prod(shape), 3, 6, 6, generator=torch.Generator().manual_seed(0))
    smooth = nn.functional.interpolate(coarse, size, mode="bilinear")
    return smooth.permute(0, 2, 3, 1).byte().reshape(*shape, size, size, 3).contiguous()
