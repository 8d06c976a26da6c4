"""Sharing many test conditions among images, so that no image has to meet them all."""

from math import lcm

import numpy as np
from numpy.typing import ArrayLike

from replens.core.errors import InputError


def spread(
    n_images: int, n_conditions: int, per_image: int, seed: int, strata: ArrayLike | None = None, levels: int = 5
) -> np.ndarray:
    """For each image, `per_image` distinct conditions numbered `kind * levels + level`, in rising order.

    Every condition is used equally often, to within one, and every image is equally likely to get each, so the mean
    over an image's conditions is unbiased for its mean over all. An image's conditions cover the levels evenly and
    mix the kinds. Within each of the `strata` (classes, say) the conditions are balanced to within a few uses.
    """
    if levels < 1 or n_conditions % levels:
        raise InputError(f"{n_conditions} conditions do not divide into {levels} levels. Pass their number as levels.")
    if not 1 <= per_image <= n_conditions:
        raise InputError(f"Each image can get 1 to {n_conditions} conditions, but {per_image} were asked for.")
    if strata is not None and np.shape(strata) != (n_images,):
        raise InputError(f"Expected one stratum for each of {n_images:,} images, but got shape {np.shape(strata)}.")
    rng = np.random.default_rng(seed)
    kinds = n_conditions // levels

    # A cycle through every condition in which neighbours differ in both kind and level. Images take consecutive
    # stretches of it, and it is relabelled at random whenever an image and the cycle end together.
    slot = np.arange(n_images * per_image)
    deal, place = slot // lcm(per_image, n_conditions), slot % n_conditions
    deals = (int(deal.max(initial=0)) + 1, 1)
    kind = rng.permuted(np.tile(np.arange(kinds), deals), axis=1)[deal, (place + place // lcm(kinds, levels)) % kinds]
    level = rng.permuted(np.tile(np.arange(levels), deals), axis=1)[deal, place % levels]

    order = rng.permutation(n_images)
    if strata is not None:
        order = order[np.argsort(np.asarray(strata)[order], kind="stable")]
    conditions = np.empty((n_images, per_image), np.int64)
    conditions[order] = np.sort((kind * levels + level).reshape(n_images, per_image))
    return conditions
