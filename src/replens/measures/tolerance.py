"""How close images of one class lie."""

import numpy as np
import torch
from numpy.typing import ArrayLike

from replens.compute.blocks import Matrix, cached_spans
from replens.compute.checks import check_values
from replens.compute.cosines import unit_rows
from replens.compute.memory import Device, solver_device
from replens.core import registry
from replens.core.errors import InputError, unknown_name
from replens.measures.inputs import codes, matrix


@registry.measures.register("tolerance", kind="labelled", bounds=(-1, 1), invariant=("rotation", "scale", "row_scale"))
def tolerance(x: Matrix, labels: ArrayLike, divisor: str = "pairs", *, device: Device = None) -> float:
    """The mean cosine between two images of the same class, averaged over classes.

    It lies in [-1, 1] (Wang and Liu 2021). A class with one image has no pair and is left out. With
    `divisor="squared"` a class's sum is divided by its size squared instead of its number of ordered pairs, as in
    Gwilliam and Shrivastava's code, which lowers the value for small classes.

    Args:
        x: Features, with a row for each image.
        labels: Each image's class.
        divisor: "pairs" or "squared".
        device: Where to compute. None is CUDA where there is one.

    Returns:
        The mean cosine.

    Example:
        >>> tolerance([[1, 0], [2, 0], [0, 1]], ["cat", "cat", "dog"])
        1.0
    """
    if divisor not in ("pairs", "squared"):
        raise unknown_name("divisor", str(divisor), ("pairs", "squared"))
    x = matrix(x, "The representation")
    classes = codes(labels, "labels", x.shape[0])
    sizes = np.bincount(classes)
    if sizes.max() < 2:
        raise InputError(f"Tolerance needs a class with two or more images, but all {len(sizes):,} labels differ.")
    check_values(x, "The representation")
    # The cosines within a class add up to the squared length of its sum, less each row's product with itself.
    place = solver_device(device)
    sums = torch.zeros(len(sizes), x.shape[1], dtype=torch.float64, device=place)
    own, index = sums.new_zeros(len(sizes)), torch.from_numpy(classes).to(place)
    for rows in cached_spans(x, place):
        block = unit_rows(x[rows], place).double()
        sums.index_add_(0, index[rows], block)
        own.index_add_(0, index[rows], block.square().sum(1))
    totals, sizes = (sums.square().sum(1) - own).cpu().numpy()[sizes > 1], sizes[sizes > 1]
    return float(np.mean(totals / (sizes * (sizes - 1) if divisor == "pairs" else sizes**2)).clip(-1, 1))
