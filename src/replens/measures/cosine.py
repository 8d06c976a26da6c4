"""How far each image's features turn between two views in the same space."""

import numpy as np
import torch

from replens.compute.blocks import Matrix, cached_spans
from replens.compute.checks import check_values
from replens.compute.cosines import unit_rows
from replens.core.errors import InputError
from replens.measures.inputs import aligned


def row_cosines(x: Matrix, y: Matrix) -> np.ndarray:
    """The cosine between each image's row in `x` and in `y`, which must come from the same model and layer.

    Its mean is no registered measure, because between two models it would compare unrelated columns.
    """
    x, y = aligned([x, y], "xy", fewest=1)
    if x.shape[1] != y.shape[1]:
        raise InputError(
            f"x has {x.shape[1]:,} columns and y has {y.shape[1]:,}. Cosines need the same model and layer on both "
            "sides; use cka to compare different ones."
        )
    check_values(x, "x", varied=x.shape[0] > 1)  # a collapsed model would look perfectly invariant
    check_values(y, "y", varied=False)
    cosines = [(unit_rows(x[rows], "cpu") * unit_rows(y[rows], "cpu")).sum(1) for rows in cached_spans(x, "cpu")]
    return torch.cat(cosines).clamp(-1, 1).double().numpy()
