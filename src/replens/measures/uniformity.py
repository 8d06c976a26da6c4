"""How evenly features cover the sphere."""

from math import inf, log
from numbers import Real

import torch

from replens.compute.blocks import Matrix
from replens.compute.cosines import cosine_tiles
from replens.compute.memory import Device, solver_device
from replens.core import registry
from replens.core.errors import InputError
from replens.measures.inputs import check_values, matrix


@registry.measures.register("uniformity", kind="single", bounds=(-8, 0), invariant=("rotation", "scale", "row_scale"))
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
    logs = []
    for rows, columns, cosines in cosine_tiles(x, solver_device(device)):
        if rows != columns or len(cosines) > 1:
            peak = cosines.amax()  # taken out of the exponent, so that no t underflows
            total = cosines.sub_(peak).mul_(2 * t).exp_().sum().double() * (1 if rows == columns else 2)
            logs.append(total.log() + 2 * t * (peak.double() - 1))
    return min(float(torch.stack(logs).logsumexp(0)) - log(x.shape[0] * (x.shape[0] - 1)), 0.0)
