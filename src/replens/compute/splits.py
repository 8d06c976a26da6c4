"""Folds and samples that keep each group whole and each class in proportion.

Classes and groups are numbered by first appearance, so their names change nothing.
"""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from replens.core.errors import InputError

# Groups beyond this many are small beside a fold, so dealing them out in turn balances as well as placing each.
_PLACED_ONE_BY_ONE = 2_000


def appearance_codes(values: ArrayLike) -> np.ndarray:
    """0 for the first value, 1 for the next different one, and so on."""
    return pd.factorize(np.asarray(values), use_na_sentinel=False)[0]


def stratified_folds(labels: np.ndarray | None, groups: np.ndarray | None, n_folds: int, seed: int) -> np.ndarray:
    """Each row's fold, from 0. No fold is empty, so there are fewer than `n_folds` when there are fewer groups."""
    if n_folds < 1:
        raise InputError(f"The number of folds must be at least 1, not {n_folds}.")
    label, group = _codes(labels, groups)
    if not len(label):
        return label
    rng = np.random.default_rng(seed)
    sizes = np.bincount(group)
    n_folds = min(n_folds, len(sizes))
    largest_first = np.argsort(-sizes * rng.uniform(1, 1.25, len(sizes)))
    placed, dealt = np.split(largest_first, [_PLACED_ONE_BY_ONE if sizes.max() > 1 else 0])
    fold = np.empty(len(sizes), np.int64)
    dealt = dealt[np.argsort(_main_class(label, group)[dealt], kind="stable")]
    fold[dealt] = np.arange(len(dealt)) % n_folds

    members, ends = label[np.argsort(group)], np.cumsum(sizes)
    totals = np.bincount(label)
    shares, rows = np.zeros((len(totals), n_folds)), np.zeros(n_folds)
    for g in placed:
        # Each goes to the fold that holds least of its classes, and among equals to the smallest.
        classes, counts = np.unique(members[ends[g] - sizes[g] : ends[g]], return_counts=True)
        share = counts / totals[classes]
        fold[g] = np.lexsort((rows, (share @ shares[classes]).round(12)))[0]
        shares[classes, fold[g]] += share
        rows[fold[g]] += sizes[g]
    return fold[group]


def stratified_sample(labels: np.ndarray | None, groups: np.ndarray | None, size: int, seed: int) -> np.ndarray:
    """The sorted positions of about `size` rows, in whole groups. Every class has one before any has a second."""
    if size < 1:
        raise InputError(f"The size of a sample must be at least 1, not {size}.")
    label, group = _codes(labels, groups)
    if len(label) <= size:
        return np.arange(len(label))
    rng = np.random.default_rng(seed)
    sizes, stratum = np.bincount(group), _main_class(label, group)
    order = np.lexsort((rng.random(len(sizes)), stratum))
    totals = np.bincount(stratum, sizes)
    before = np.cumsum(sizes[order]) - sizes[order] - (np.cumsum(totals) - totals)[stratum[order]]
    order = order[np.lexsort((rng.random(len(sizes)), before / totals[stratum[order]]))]
    taken = np.abs(np.cumsum(sizes[order]) - size).argmin() + 1
    return np.flatnonzero(np.isin(group, order[:taken]))


def _codes(labels: np.ndarray | None, groups: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    lengths = [len(column) for column in (labels, groups) if column is not None]
    if len(set(lengths)) != 1:
        raise InputError(f"Splitting needs labels, groups or both, with one for each row; got lengths {lengths}.")
    return (
        np.zeros(lengths[0], np.int64) if labels is None else appearance_codes(labels),
        np.arange(lengths[0]) if groups is None else appearance_codes(groups),
    )


def _main_class(label: np.ndarray, group: np.ndarray) -> np.ndarray:
    """The class of which each group holds the largest share, so that rare classes are spread too."""
    totals = np.bincount(label)
    pairs, counts = np.unique(group * len(totals) + label, return_counts=True)
    owner, member = np.divmod(pairs, len(totals))
    order = np.lexsort((-counts / totals[member], owner))
    return member[order[np.diff(owner, prepend=-1) > 0]]
