"""What the classifiers share: checked inputs, and classes whose names decide nothing."""

from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.class_weight import compute_class_weight
from torch import Tensor

from replens.compute.blocks import Matrix
from replens.compute.memory import Device
from replens.compute.selection import best_first
from replens.core.features import Rows
from replens.probes.inputs import (
    as_input_error,
    checked_groups,
    checked_labels,
    counting_number,
    new_rows,
    training_rows,
)
from replens.probes.selection import Rating, Scoring

ClassWeight = str | Mapping[object, float] | None


class Probe(ClassifierMixin, BaseEstimator):
    """Inside a probe, a class is known by a code: its order of first appearance in the training labels.

    Renaming the classes thus changes no computation and no tie. `_positions[code]` is its place in `classes_`.
    """

    device: Device

    def predict(self, X: Matrix) -> np.ndarray:
        """Each row's best class."""
        best = self.ranked(X, 1)[:, 0]
        return self.classes_[best]

    def ranked(self, X: Matrix, depth: int = 5) -> np.ndarray:
        """For each row, positions in `classes_`, best first; -1 once no further class has any support."""
        x = new_rows(self, X)
        positions = np.empty((x.shape[0], counting_number("depth", depth)), np.int64)
        for span, scores in self._score_blocks(x):
            positions[span] = self._best_positions(scores, depth)
        return positions

    def _score_blocks(self, x: Rows) -> Iterator[tuple[slice, Tensor]]:
        """Blocks of scores, with a column for each code."""
        raise NotImplementedError

    def _best_positions(self, scores: Tensor, depth: int) -> np.ndarray:
        codes = best_first(scores, depth)[1].numpy()
        return np.where(codes < 0, -1, self._positions[codes])

    def _by_position(self, by_code: np.ndarray) -> np.ndarray:
        """Columns for each code, put in the order of `classes_`."""
        return by_code[:, np.argsort(self._positions)]

    def _training_data(self, X: Matrix, y: ArrayLike, groups: ArrayLike | None) -> tuple[Rows, np.ndarray, np.ndarray]:
        """The rows, class codes and group codes. Sets `classes_` and empties `notes_`."""
        x = training_rows(self, X)
        codes, classes = checked_labels(y, x.shape[0])
        by_name = sorted(range(len(classes)), key=lambda code: (isinstance(classes[code], str), classes[code]))
        self.classes_, self._positions = classes[by_name], np.argsort(by_name)
        self.notes_: list[str] = []
        return x, codes, checked_groups(groups, x.shape[0])

    def _class_weights(self, class_weight: ClassWeight, codes: np.ndarray) -> np.ndarray:
        """The weight of each code."""
        if class_weight is None:
            return np.ones(len(self.classes_))
        labels = self.classes_[self._positions[codes]]
        with as_input_error():
            return compute_class_weight(class_weight, classes=self.classes_, y=labels)[self._positions]

    def _rating(self, codes: np.ndarray, chances: np.ndarray, weights: np.ndarray, scoring: Scoring | None) -> Rating:
        """Judge probabilities by `scoring`, or else by accuracy. The smooth loss is the Brier score."""
        shares = weights[codes] / weights[codes].mean()
        own = chances[np.arange(len(codes)), codes]
        brier = float(np.mean(shares * (np.einsum("ij,ij->i", chances, chances) - 2 * own + 1)))
        if scoring is not None:
            return Rating(*scoring(self._positions[codes], self._by_position(chances)), brier)
        hits = shares * (chances.argmax(1) == codes)
        return Rating(round(hits.mean(), 14), hits, brier)
