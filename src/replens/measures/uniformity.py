"""How evenly features cover the sphere."""

from itertools import combinations_with_replacement
from math import inf, log
from numbers import Real

import torch

from replens.compute.blocks import Matrix, Transformed, spans
from replens.compute.checks import check_values
from replens.compute.cosines import unit_rows
from replens.compute.memory import Device, backing_off, solver_device
from replens.compute.products import gram, product
from replens.core import registry
from replens.core.errors import InputError
from replens.measures.inputs import matrix

TILE = 1024


@registry.measures.register("uniformity", kind="single", bounds=(-8, 0), invariant=("rotation", "scale", "row_scale"))
@backing_off
def uniformity(x: Matrix, t: float = 2.0, *, device: Device = None) -> float:
    """How evenly the L2-normalised features cover the sphere; lower is more even.

    It is the log of the mean of exp(-t |a - b|^2) over all pairs of different rows (Wang and Isola 2020). It is at
    most 0, and nears -2t for evenly spread features with many columns.

    Args:
        x: Features, with a row for each image.
        t: The larger it is, the more the nearest pairs count.
        device: Where to compute. None is CUDA where there is one.

    Returns:
        The log of the mean.

    Example:
        >>> round(uniformity([[1, 0], [0, 1]]), 3)
        -4.0
    """
    if not isinstance(t, Real) or not 0 < t < inf:
        raise InputError(f"t must be a positive number, such as 2, but it is {t!r}.")
    x = matrix(x, "The representation")
    check_values(x, "The representation")
    unit = Transformed(x, solver_device(device), unit_rows).hold()
    blocks, logs = spans(x.shape[0], TILE), []
    for rows, columns in combinations_with_replacement(blocks, 2):
        if rows != columns:
            logs.append(_log_sum(product(unit[rows], unit[columns]), t) + log(2))
        elif rows.stop - rows.start > 1:
            logs.append(_log_sum(gram(unit[rows]).fill_diagonal_(-inf), t))
    return min(float(torch.stack(logs).logsumexp(0)) - log(x.shape[0] * (x.shape[0] - 1)), 0.0)


def _log_sum(cosines: torch.Tensor, t: float) -> torch.Tensor:
    peak = cosines.amax()  # taken out of the exponent, so that no t underflows
    return cosines.sub_(peak).mul_(2 * t).exp_().sum().double().log() + 2 * t * (peak.double() - 1)
