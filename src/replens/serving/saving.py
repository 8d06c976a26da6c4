"""Writing an exported model's files."""

import shutil
from pathlib import Path

import numpy as np
from safetensors.numpy import save

from replens.serving.card import model_card
from replens.serving.exported import ExportedModel
from replens.serving.folder import BACKBONE, CARD, GRAPH, HEAD, write_description
from replens.serving.graph import write_graph
from replens.serving.heads import Gallery


def save_rest(model: ExportedModel, folder: Path, onnx: bool) -> None:
    """Write all that goes beside the backbone's weights, which `model.description` already describes."""
    arrays = model.head.state() | model.familiarity.state()
    (folder / HEAD).write_bytes(save({name: np.ascontiguousarray(array) for name, array in arrays.items()}))
    shutil.copymode(folder / HEAD, folder / BACKBONE)  # safetensors makes a file that only its owner can read
    (folder / CARD).write_text(model_card(model.description, onnx), encoding="utf-8")
    if onnx:
        write_graph(model, folder / GRAPH)
    gallery = {"gallery": model.head.ids} if isinstance(model.head, Gallery) else {}
    write_description(folder, model.description | gallery)
