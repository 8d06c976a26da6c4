"""The effective rank of features, which needs no labels."""

from math import inf

import torch

from replens.compute.blocks import Matrix, row_blocks
from replens.compute.checks import check_values
from replens.compute.memory import Device, solver_device
from replens.compute.products import gram
from replens.core import registry
from replens.core.errors import InputError
from replens.measures.inputs import matrix

_LARGEST = 12_000  # time grows with the cube of the shorter side


@registry.measures.register("rankme", kind="single", bounds=(1, inf), invariant=("rotation", "scale"))
def rankme(x: Matrix, *, device: Device = None) -> float:
    """RankMe: the effective number of directions that the features use; it needs no labels.

    It is the exponential of the entropy of the singular values, once they are scaled to sum to 1 (Garrido et al.
    2023). It lies between 1 and the smaller of the numbers of rows and columns. Features are not centred.

    Args:
        x: Features, with a row for each image.
        device: Where to compute. None is CUDA where there is one.

    Returns:
        The effective rank.

    Example:
        >>> round(rankme([[1, 0], [0, 1]]), 3)
        2.0
    """
    x = matrix(x, "The representation")
    if min(x.shape) > _LARGEST:
        raise InputError(
            f"RankMe takes at most {_LARGEST:,} rows or at most that many columns, but the shape is {tuple(x.shape)}. "
            "Pass a sample of the images, or pooled features."
        )
    check_values(x, "The representation")
    place = solver_device(device)
    if x.shape[0] < x.shape[1]:
        x = x[:].T
    # Squaring halves the digits, so float32 would invent the small singular values that the entropy counts.
    product = torch.zeros(x.shape[1], x.shape[1], dtype=torch.float64, device=place)
    for _, block in row_blocks(x, place, torch.float64):
        product += gram(block.T)
    squares = torch.linalg.eigvalsh(product)
    singular = squares[squares > 1e-15 * squares[-1]].sqrt()
    return float(torch.special.entr(singular / singular.sum()).sum().exp())
