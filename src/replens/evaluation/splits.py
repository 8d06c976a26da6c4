"""Which images train a probe and which test it, such that no copy and no group falls on both sides."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from replens.compute.splits import stratified_folds, stratified_sample
from replens.core.errors import InputError, whole_number
from replens.core.hashing import fingerprint
from replens.evaluation.target import Target
from replens.stats import Design

# One draw of folds decides too much on small data, so it is split again until about this many answers are in.
_ANSWERS_WANTED = 2_400
_MOST_REPEATS = 8


@dataclass(frozen=True, eq=False)
class Fold:
    """The rows that train one probe, and those that test it."""

    train: np.ndarray
    test: np.ndarray
    repeat: int = 0
    number: int = 0


@dataclass(frozen=True, eq=False)
class Split:
    """Folds of the dataset's rows. Each repeat tests the same rows, once each."""

    folds: list[Fold]
    groups: np.ndarray
    """A code for every row of the dataset, equal for copies and for images of one source."""
    leaked: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    """Rows of a given test split that share a group with training. They are tested only if it is official."""
    by_site: bool = False
    """Whether each fold is a site, and its number the site's code."""
    rows: np.ndarray | None = None
    """What `used` is, where that is more than the folds hold."""

    @cached_property
    def fold(self) -> np.ndarray:
        """For every row of the dataset, the fold that tests it in the first repeat, or -1."""
        numbers = np.full(len(self.groups), -1)
        for fold in self.first().folds:
            numbers[fold.test] = fold.number
        return numbers

    @cached_property
    def test(self) -> np.ndarray:
        return np.flatnonzero(self.fold >= 0)

    @cached_property
    def used(self) -> np.ndarray:
        """The rows whose features are needed, in rising order."""
        if self.rows is not None:
            return self.rows
        return np.unique(np.concatenate([self.test, *(fold.train for fold in self.first().folds)]))

    @property
    def cross_validated(self) -> bool:
        return len(self.folds) > 1

    @property
    def repeats(self) -> int:
        return len({fold.repeat for fold in self.folds})

    @cached_property
    def key(self) -> str:
        return fingerprint(self.groups, self.by_site, [(fold.train, fold.test, fold.number) for fold in self.folds])

    def first(self) -> Self:
        """The first repeat alone."""
        return self if self.repeats < 2 else replace(self, folds=[fold for fold in self.folds if fold.repeat == 0])

    def design(self, rows: np.ndarray) -> Design:
        """How the scores of these test rows depend on each other. A row that is given twice is one unit."""
        groups, distinct = pd.factorize(self.groups[rows])
        return Design(groups if len(distinct) < len(rows) else None, self.fold[rows] if self.cross_validated else None)


def make_split(
    target: Target | None,
    *,
    keys: np.ndarray,
    copies: np.ndarray | None = None,
    sources: np.ndarray | None = None,
    usable: np.ndarray | None = None,
    train: np.ndarray | None = None,
    test: np.ndarray | None = None,
    train_only: np.ndarray | None = None,
    official: bool = False,
    folds: int = 5,
    repeats: int | None = None,
    holdout: float | None = None,
    seed: int = 0,
) -> Split:
    """Keep a given split, less its leaks, or else draw stratified and grouped folds.

    Args:
        target: What is predicted. None gives groups but no folds.
        keys: A content key for each row. Folds follow these, and so depend on no name or order.
        copies: Codes that are equal for copies. By default, rows with equal keys.
        sources: A code for each row's patient, video or other source; -1 for none.
        usable, train, test: Masks of the rows that can be read, and of a given split's sides.
        train_only: A mask of rows that always train and are never tested.
        official: Whether the given split is a benchmark's, which stays whole.
        folds, repeats: Of cross-validation. By default small data gets more repeats.
        holdout: The share to test in one drawn split, in place of cross-validation or of `test`.
        seed: Seeds the draws.

    Returns:
        The split.

    Example:
        >>> from replens.evaluation import read_target
        >>> target = read_target(pd.DataFrame({"y": list("abab")}))
        >>> len(make_split(target, keys=np.arange(4), folds=2, repeats=1).folds)
        2
    """
    nothing = np.zeros(len(keys), bool)
    train, test, train_only = (nothing if mask is None else mask for mask in (train, test, train_only))
    usable = ~nothing if usable is None else usable
    copies = pd.factorize(keys)[0] if copies is None else copies
    groups = merged_groups(len(keys), np.where(usable, copies.astype(np.int64), -1), sources)
    if target is None:
        return Split([], groups)
    usable = usable & target.known
    order = np.lexsort((target.strata, keys))
    if test.any() and not holdout:
        train_order = np.arange(len(keys)) if official else order
        train_rows = train_order[(usable & (train | train_only))[train_order]]
        return _given(train_rows, np.flatnonzero(usable & test & ~train_only), groups, official)

    pool = order[(usable & ((train | train_only) if train.any() else ~test))[order]]
    drawn = pool[~np.isin(groups[pool], groups[train_only])]
    if len(np.unique(groups[drawn])) < 2:
        raise InputError(
            "All the labelled images are one group or copies of one image, so nothing can be held out to test on."
        )
    if holdout:
        held = drawn[stratified_sample(target.strata[drawn], groups[drawn], max(1, round(holdout * len(drawn))), seed)]
        if len(held) == len(pool):
            raise InputError(f"A holdout of {holdout:g} leaves one side empty. Cross-validate instead.")
        return Split([Fold(pool[~np.isin(pool, held)], np.sort(held))], groups)

    whole_number("The number of folds", folds, 2)
    if repeats is None:
        varies = len(np.unique(groups[drawn])) > folds and "retrieval" not in target.task.probes
        repeats = int(np.clip(_ANSWERS_WANTED // len(drawn), 1, _MOST_REPEATS)) if varies else 1
    drawn_folds = []
    for repeat in range(whole_number("The number of repeats", repeats, 1)):
        numbers = stratified_folds(target.strata[drawn], groups[drawn], folds, seed + (repeat << 32))
        for number in range(numbers.max() + 1):
            held = drawn[numbers == number]
            drawn_folds.append(Fold(pool[~np.isin(pool, held)], np.sort(held), repeat, number))
    return Split(drawn_folds, groups)


def merged_groups(count: int, *groupings: np.ndarray | None) -> np.ndarray:
    """The finest grouping of `count` rows that keeps together whatever any of these does. A code of -1 joins none."""
    rows, partners = [], []
    for codes in groupings:
        if codes is not None:
            members = np.flatnonzero(codes != -1)
            _, first, place = np.unique(codes[members], return_index=True, return_inverse=True)
            rows.append(members)
            partners.append(members[first[place]])
    ends = np.concatenate(rows), np.concatenate(partners)
    links = coo_array((np.ones(len(ends[0]), bool), ends), shape=(count, count))
    return connected_components(links, directed=False)[1].astype(np.int64)


def _given(train: np.ndarray, test: np.ndarray, groups: np.ndarray, official: bool) -> Split:
    leaks = np.isin(groups[test], groups[train])
    kept = test if official else test[~leaks]
    if not (len(train) and len(kept)):
        leaky = "Every test image is a copy of a training image, or shares its group with one"
        cause = leaky if leaks.any() else "One side has no labelled image"
        raise InputError(f"The split leaves nothing to score. {cause}. Remove the split to cross-validate instead.")
    return Split([Fold(train, kept)], groups, test[leaks])
