"""Thumbnails for the report."""

import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import ImageOps

from replens.analyses.findings import Findings
from replens.analyses.trial import Trial
from replens.extraction.inputs import Decoded, Inputs

_SIZE = (96, 96)
_THREADS = 8


def add_picture(found: Findings, trial: Trial, figure: str, image: int | Inputs, caption: str, **more: object) -> None:
    """Add to a figure's records the image in this row of the dataset, or the first of these inputs."""
    inputs = image if isinstance(image, Inputs) else Inputs(trial.dataset, np.array([image]))
    key = f"{int(inputs.keys[0]):016x}"
    found.pictured[key] = inputs
    found.details[figure].append({"row": "", "image": key, "caption": caption} | more)


def thumbnails(pictured: dict[str, Inputs]) -> dict[str, bytes]:
    """A small JPEG file for each key. Hundreds of full-size photos may have to be decoded again."""
    with ThreadPoolExecutor(_THREADS) as pool:
        return dict(zip(pictured, pool.map(_thumbnail, pictured.values()), strict=True))


def _thumbnail(inputs: Inputs) -> bytes:
    view = inputs.views[inputs.view_numbers[0]] if inputs.views else None
    picture, file = Decoded(inputs.dataset, inputs.rows[0]).seen_as(view), io.BytesIO()
    ImageOps.contain(picture, _SIZE).save(file, "JPEG", quality=75, optimize=True)
    return file.getvalue()


def label_text(trial: Trial, row: int, values: np.ndarray | None = None) -> str:
    """In words, the target of the image in this row, or other `values` for it."""
    target = trial.target
    values = target.values[row] if values is None else values
    if not trial.labelled:
        return ""
    if target.task.has_classes:
        return str(target.names[values]) if values >= 0 else ""
    if values.ndim:
        return ", ".join(target.names[label] for label in np.flatnonzero(values)) or "none"
    return f"{values:.3g}"
