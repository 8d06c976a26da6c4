"""Which images query which, and what they find, in the task `retrieve`."""

from dataclasses import replace

import numpy as np
import pandas as pd

from replens.compute.memory import Device, solver_device
from replens.compute.retrieval import retrieve
from replens.core.errors import InputError
from replens.core.features import Rows
from replens.evaluation.outputs import DEPTH, Answers
from replens.evaluation.splits import Fold, Split
from replens.evaluation.target import Target


def gallery_split(target: Target, split: Split) -> Split:
    """The split whose training rows are galleries, and whose test rows are the queries with something to find.

    Test images query the training images if most of their classes occur there, and otherwise each other. Unsplit
    images all query each other. Each site queries the other sites.
    """
    folds = split.first().folds
    if split.cross_validated and not split.by_site:
        folds = [Fold(split.used, split.test)]
    elif not split.by_site and np.isin(target.values[split.test], target.values[folds[0].train]).mean() <= 0.5:
        folds = [Fold(split.test, split.test)]
    answerable = []
    for fold in folds:
        fold = replace(fold, train=fold.train[target.known[fold.train]])
        relevant, _ = gallery_counts(target, split.groups, fold)
        answerable.append(replace(fold, test=fold.test[relevant > 0]))
    if not any(len(fold.test) for fold in answerable):
        raise InputError(
            f"No query has another image of its {target.name} to find, outside its own group and copies. "
            'If the groups are what should be found, pass --group "" (group="" in Python).'
        )
    return replace(split, folds=answerable)


def gallery_counts(target: Target, groups: np.ndarray, fold: Fold) -> tuple[np.ndarray, np.ndarray]:
    """For each query, how many gallery images outside its group are of its class, and how many there are in all."""

    def alike(codes: np.ndarray) -> np.ndarray:
        return pd.Series(codes[fold.train]).value_counts().reindex(codes[fold.test], fill_value=0).to_numpy()

    class_and_group = groups * (len(target.names) + 1) + target.values
    return alike(target.values) - alike(class_and_group), len(fold.train) - alike(groups)


def retrieved(queries: Rows, gallery: Rows, fold: Fold, target: Target, groups: np.ndarray, device: Device) -> Answers:
    """What the features of `fold.test` find among those of `fold.train`."""
    labels = target.values[fold.test], target.values[fold.train]
    found = retrieve(queries, gallery, *labels, groups[fold.test], groups[fold.train], DEPTH, solver_device(device))
    neighbors = np.append(fold.train, -1)[found.neighbors]
    nearest = target.values[neighbors[:, 0]]
    return Answers(nearest, average_precision=found.average_precision, first_hit=found.first_hit, neighbors=neighbors)


def is_mutual(galleries: Split) -> bool:
    """Whether the queries are also what is retrieved."""
    return galleries.cross_validated or bool(np.isin(galleries.test, galleries.folds[0].train).any())
