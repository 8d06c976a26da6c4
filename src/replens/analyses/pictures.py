"""Thumbnails for the report."""

import io

import numpy as np
from PIL import ImageOps

from replens.analyses.findings import Findings
from replens.analyses.trial import Trial
from replens.extraction.inputs import Decoded, Inputs
from replens.views import View

_SIZE = (96, 96)


def thumbnail(found: Findings, trial: Trial, row: int, view: View | None = None) -> str:
    """Store a small picture of one image with the findings, and return its key."""
    return thumbnail_of(found, Inputs(trial.dataset, np.array([row]), (view,) if view else ()))


def thumbnail_of(found: Findings, inputs: Inputs) -> str:
    """Store a small picture of the first of these inputs with the findings, and return its key."""
    key = f"{int(inputs.keys[0]):016x}"
    if key not in found.images:
        view = inputs.views[inputs.view_numbers[0]] if inputs.views else None
        image = Decoded(inputs.dataset, inputs.rows[0]).seen_as(view)
        file = io.BytesIO()
        ImageOps.contain(image, _SIZE).save(file, "JPEG", quality=75, optimize=True)
        found.images[key] = file.getvalue()
    return key


def label_text(trial: Trial, values: np.ndarray) -> str:
    """One image's target or prediction, in words."""
    names = trial.target.names
    if not trial.labelled:
        return ""
    if trial.target.task.has_classes:
        return str(names[values]) if values >= 0 else ""
    if values.ndim:
        return ", ".join(names[label] for label in np.flatnonzero(values)) or "none"
    return f"{values:.3g}"
