"""How often classifiers give the same answer."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from replens.core import registry
from replens.core.errors import InputError, listing
from replens.measures.inputs import vector


@registry.measures.register("prediction_overlap", kind="predictions", bounds=(0, 1), symmetric=True, identity=1)
def prediction_overlap(a: ArrayLike, b: ArrayLike, *others: ArrayLike) -> float:
    """The share of images on which two or more classifiers all predict the same class, right or wrong.

    It lies in [0, 1] (Gwilliam and Shrivastava 2022).

    Args:
        a, b, others: One predicted class for each image.

    Returns:
        The share.

    Example:
        >>> prediction_overlap(["cat", "dog"], ["cat", "cat"])
        0.5
    """
    vectors = [vector(values, f"Prediction vector {number}") for number, values in enumerate((a, b, *others), 1)]
    if len({len(values) for values in vectors}) > 1:
        raise InputError(
            f"Predictions must be for the same images, but their lengths are {listing(map(len, vectors))}."
        )
    if len({pd.api.types.infer_dtype(values) == "string" for values in vectors}) > 1:
        examples = listing(repr(values[:1].tolist()[0]) for values in vectors)
        raise InputError(f"Some predictions are names and some are not ({examples}). Give all of them as class names.")
    return float(np.mean(np.all([values == vectors[0] for values in vectors[1:]], axis=0)))
