"""Any classifier's best few classes for each image, from which top-1 and top-5 accuracy follow."""

from typing import cast

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator
from torch import Tensor

from replens.compute.blocks import Matrix, as_tensor, spans
from replens.compute.memory import BLOCK_BYTES
from replens.compute.selection import best_first
from replens.core.features import Rows


def ranked(probe: BaseEstimator, X: Matrix, depth: int = 5) -> np.ndarray:
    """Positions in `probe.classes_`, shaped (rows, depth), best first; -1 once no further class has any support.

    Column 0 is always what `predict` gives. A classifier with no scores supports only that class.
    """
    if hasattr(probe, "ranked"):
        return probe.ranked(X, depth)
    x = cast(Rows, X) if hasattr(X, "shape") else np.asarray(X)
    classes = pd.Index(probe.classes_)
    positions = np.empty((x.shape[0], depth), np.int64)
    for span in spans(x.shape[0], BLOCK_BYTES // (8 * max(x.shape[1], len(classes)))):
        block = x[span]
        block = as_tensor(block).numpy() if isinstance(block, Tensor) else block
        scores = _scores(probe, block, len(classes))
        # Equal scores are ordered by each class's scores on the other rows, since column order follows the names.
        order = np.lexsort([*scores[:16], np.where(np.isfinite(scores), scores, 0).sum(0)])[::-1]
        scores[np.arange(len(scores)), classes.get_indexer(np.ravel(probe.predict(block)))] = np.inf
        best = best_first(torch.from_numpy(scores[:, order]), depth)[1].numpy()
        positions[span] = np.where(best < 0, -1, order[best])
    return positions


def _scores(probe: BaseEstimator, block: np.ndarray, n_classes: int) -> np.ndarray:
    """A finite score for each supported class, and -inf for the others."""
    if hasattr(probe, "decision_function") and getattr(probe, "decision_function_shape", None) != "ovo":
        scores = np.array(probe.decision_function(block), np.float64).reshape(block.shape[0], -1)
        scores = np.hstack([-scores, scores]) if scores.shape[1] == 1 else scores
        if scores.shape[1] == n_classes:
            return np.where(scores > -np.inf, np.nan_to_num(scores), -np.inf)
    if hasattr(probe, "predict_proba"):
        scores = np.asarray(probe.predict_proba(block), np.float64)
        return np.where(scores > 0, scores, -np.inf)
    return np.full((block.shape[0], n_classes), -np.inf)
