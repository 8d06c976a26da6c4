"""The backbone and the head as one ONNX graph."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from replens.core.errors import InputError, ReplensError, describe
from replens.evaluation import Head
from replens.serving.exported import ExportedModel
from replens.serving.heads import NEIGHBORS, Gallery

_TOLERANCE = 1e-3
_LOWEST_LOGIT = -1e30


class Graph(nn.Module):
    """From prepared images, or from each image's tiles, to the task's outputs and then the features."""

    def __init__(self, model: ExportedModel) -> None:
        super().__init__()
        self.backbone = model.backbone.plain_module(model.description["layer"])
        self.head = _Search(model.head) if isinstance(model.head, Gallery) else _Probe(model.head.probe)
        self.outputs = [*self.head.outputs, "features"]

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        if images.ndim == 5:
            features = self.backbone(images.flatten(0, 1)).reshape(images.shape[0], images.shape[1], -1).mean(1)
        else:
            features = self.backbone(images)
        return *self.head(features), features


class _Probe(nn.Module):
    """`Head.answer` in torch."""

    def __init__(self, probe: Head) -> None:
        super().__init__()
        self.task = probe.task
        self.outputs = ["prediction"] if probe.task == "regress" else ["prediction", "probabilities"]
        self.coef, self.offsets = _constant(probe.coef), _constant(probe.offsets)
        self.intercept = _constant(probe.intercept.clip(_LOWEST_LOGIT))
        self.thresholds = None if probe.thresholds is None else _constant(probe.thresholds)

    def forward(self, features: Tensor) -> tuple[Tensor, ...]:
        values = nn.functional.linear(features, self.coef, self.intercept)
        if self.task == "regress":
            return (values[:, 0],)
        if self.task == "multilabel":
            chances = values.sigmoid()
            return (chances >= (0.5 if self.thresholds is None else self.thresholds)).long(), chances
        chances = values.softmax(1)
        if self.thresholds is None:
            return (values + self.offsets).argmax(1), chances
        expected_code = (chances * torch.arange(len(self.coef))).sum(1, keepdim=True)
        return (expected_code > self.thresholds).long().sum(1), chances


class _Search(nn.Module):
    """`Gallery.answer` in torch."""

    def __init__(self, gallery: Gallery) -> None:
        super().__init__()
        self.outputs = ["prediction", "neighbors", "similarities"]
        self.gallery, self.codes = _constant(gallery.features), nn.Buffer(torch.tensor(gallery.codes).long())

    def forward(self, features: Tensor) -> tuple[Tensor, ...]:
        cosines = nn.functional.linear(nn.functional.normalize(features), self.gallery)
        similarities, neighbors = cosines.topk(min(NEIGHBORS, len(self.codes)))
        return self.codes[neighbors[:, 0]], neighbors, similarities


def require_onnx() -> None:
    if not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise InputError('--onnx (onnx=True) needs the extra onnx. In a clone of replens: pip install ".[onnx]"')


def write_graph(model: ExportedModel, path: Path) -> None:
    """Write the graph, and check that ONNX Runtime gives torch's outputs on a batch of another shape."""
    import onnxruntime

    graph, tiled = Graph(model).eval(), model.description["framing"] == "tiles"
    free = {0: "batch", 1: "tiles"} if tiled else {0: "batch"}
    try:
        with _quietly():
            program = torch.onnx.export(
                graph,
                (_pictures(model, (2, 2) if tiled else (2,)),),
                input_names=["images"],
                output_names=graph.outputs,
                dynamic_shapes=(free,),
                dynamo=True,
                verbose=False,
            )
        assert program is not None
        program.model.doc_string = _usage(model, graph, tiled)
        for node in program.model.graph.all_nodes():
            node.metadata_props.clear()  # stack traces, with this machine's paths
        program.save(path)
        onnxruntime.disable_telemetry_events()
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        for shape in [(3, 1), (1, 3)] if tiled else [(3,), (1,)]:
            images = _pictures(model, shape)
            _check(graph, images, session.run(None, {"images": images.numpy()}))
    except (OSError, MemoryError):
        raise
    except Exception as error:
        cause = describe(error).splitlines()[0]
        raise ReplensError(
            f"{model.backbone.name} cannot be written as ONNX ({cause}). Export it without --onnx (onnx=False)."
        ) from error


def _check(graph: Graph, images: Tensor, outputs: list[np.ndarray]) -> None:
    with torch.no_grad():
        expected = graph(images)
    for name, found, wanted in zip(graph.outputs, outputs, expected, strict=True):
        # Whole numbers are decisions, which rounding may tip.
        gap = np.linalg.norm(found - wanted.numpy()) if wanted.is_floating_point() else 0
        if found.shape != wanted.shape or not gap <= _TOLERANCE * (1 + wanted.double().norm()):
            raise ReplensError(f"ONNX Runtime gives other {name} than torch")


def _pictures(model: ExportedModel, shape: tuple[int, ...]) -> Tensor:
    """Smooth random pictures of the model's size."""
    size = model.backbone.card.image_size
    coarse = np.random.default_rng(0).uniform(0, 255, (int(np.prod(shape)), 3, 6, 6))
    smooth = nn.functional.interpolate(torch.from_numpy(coarse), size, mode="bilinear")
    return smooth.permute(0, 2, 3, 1).byte().reshape(*shape, size, size, 3).contiguous()


def _usage(model: ExportedModel, graph: Graph, tiled: bool) -> str:
    size = model.backbone.card.image_size
    return (
        f"Input 'images': uint8 RGB, batch x {'tiles x ' * tiled}{size} x {size} x 3, resized and framed as "
        f"replens-model.json says, and not normalised. Outputs: {', '.join(graph.outputs)}. Classes and neighbours are "
        "positions in that file's 'classes' and 'gallery'."
    )


def _constant(values: np.ndarray) -> Tensor:
    return nn.Buffer(torch.tensor(values, dtype=torch.float32))


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of its own internals."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
