"""Which folders, files and columns give a split."""

import re
from collections.abc import Iterable
from contextvars import ContextVar

import pandas as pd

from replens.core.cells import as_flags, categories, places
from replens.core.errors import InputError, listing
from replens.datasets.names import plain, vocabulary, words

_SPLITS = {
    **dict.fromkeys(["train", "training", "trainval", "trn"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "validate", "dev", "eval", "evaluation"], "val"),
    **dict.fromkeys(["test", "testing", "tst", "holdout", "heldout"], "test"),
}
_ENDING = re.compile(r"(set|data|dataset|images|imgs|img|image|list|labels|files|split)$")
_SPLIT_COLUMNS = vocabulary("split set subset partition phase usage")
_NUMBERED = {"0": "train", "1": "val", "2": "test"}
_MOST_SPELLINGS = 12
images_only = ContextVar("only the images are wanted", default=False)
"""While it is set, whichever layout is read, no split or other column refuses a dataset or leaves out an image."""


def standard_split(name: str) -> str | None:
    """The split that a whole name spells, if any."""
    return _SPLITS.get(_ENDING.sub("", plain(name)))


def split_in(name: str) -> str | None:
    """The split that the words of a name point to, as in `TrainImages`, `seg_train` or `test-00000-of-00001`."""
    splits = {standard_split(word) for word in words(name)} - {None}
    return standard_split(name) or (splits.pop() if len(splits) == 1 else None)


def one_for_each_split(names: Iterable[str], kind: str) -> dict[str, str]:
    """The split of each name that has one. Splits are never merged: `test_ood` beside `test` gets none.

    Names that differ only in a number, such as `train_1` and `train_2`, are parts of one training split.
    """
    names = list(names)
    if images_only.get() and any(map(split_in, names)):
        splits = [split_in(name) or name for name in names]
        return {name: split if splits.count(split) == 1 else name for name, split in zip(names, splits, strict=True)}
    chosen: dict[str, str] = {}
    for split in "train", "val", "test":
        rivals = [name for name in names if split_in(name) == split]
        if rivals:
            shortest = min(map(words, rivals), key=len)
            bare = [name for name in rivals if standard_split(name)]
            if all(set(shortest) <= set(words(name)) for name in rivals):
                bare = bare or [name for name in rivals if words(name) == shortest]
            rivals = bare or rivals
        are_parts = split == "train" and len({tuple(words(name)) for name in rivals}) == 1
        if len({plain(name) for name in rivals}) > 1 and not are_parts:
            raise InputError(
                f"The {kind} {listing(map(repr, rivals))} could each be the {split} split, and are never merged. "
                f"Keep the name {split!r} for the one to use, and move or rename the others."
            )
        chosen |= dict.fromkeys(rivals, split)
    return chosen


def splits_of(frame: pd.DataFrame) -> pd.Series | None:
    """Each row's split, from the text column that gives it under any name; None if there is none."""
    if images_only.get():
        return None
    if "split" in frame and frame["split"].notna().any():
        return _read_column(frame["split"])
    few = [name for name in frame if plain(name) not in ("label", "class", "target") and _has_few_values(frame[name])]
    found = {name: _read_column(frame[name]) for name in few if _gives_splits(frame[name])}
    if not found:
        has_other_flags = any(not split_in(name) and as_flags(frame[name]) is not None for name in few)
        return _from_flags(frame[few], has_label="label" in frame or (len(few) > 1 and not has_other_flags))
    first, *others = found.values()
    if not all(map(first.equals, others)):
        raise InputError(f"The columns {listing(map(repr, found))} give different splits. Call the one to use 'split'.")
    return first


def _has_few_values(column: pd.Series) -> bool:
    return column.head(1000).nunique() <= _MOST_SPELLINGS and column.nunique() <= _MOST_SPELLINGS


def _gives_splits(column: pd.Series) -> bool:
    values = column.dropna().unique()
    if plain(str(column.name)) in _SPLIT_COLUMNS and _is_numbered(column):
        return True
    splits = [split_in(value) for value in values if "." not in value]
    return len(set(splits) - {None}) > 1 and splits.count(None) <= 2 and any(map(standard_split, values))


def _is_numbered(column: pd.Series) -> bool:
    """Whether it is 0, 1 and 2 for train, val and test, as in CelebA. Three folds would be of equal size."""
    shares = categories(column).value_counts(normalize=True)
    return set(shares.index) == set(_NUMBERED) and shares["0"] > 0.4 and shares["0"] == shares.max()


def _read_column(column: pd.Series) -> pd.Series:
    if _is_numbered(column):
        typed, meanings = categories(column).fillna(""), _NUMBERED
    else:
        typed = column.fillna("")
        meanings = one_for_each_split(typed.unique(), f"values of {column.name!r}")
    splits = typed.map(meanings)
    wrong = splits.isna()
    if wrong.any():
        raise InputError(
            f"The split in the column {column.name!r} is {typed[wrong].iloc[0]!r} on {places(wrong)}, but each must be "
            "train, val or test. Correct or delete those rows, or delete the column to have the images cross-validated."
        )
    return splits


def _from_flags(frame: pd.DataFrame, has_label: bool) -> pd.Series | None:
    """The split from columns such as `is_valid`. A bare `train` among other 0/1 columns is a vehicle."""
    marks = {}
    for name, column in frame.items():
        rest = [word for word in words(name) if word not in ("is", "in", "for", "use")]
        split = standard_split("".join(rest))
        if split and (has_label or plain(name) not in _SPLITS):
            flags = as_flags(column)
            is_mostly_valid = "valid" in rest and flags is not None and (flags == "1").mean() > 0.75  # so a check
            if flags is not None and not is_mostly_valid:
                marks[split] = (flags == "1").to_numpy()
    if not marks:
        return None
    splits = pd.Series("test" if "train" in marks else "train", frame.index)
    for split in "train", "val", "test":
        if split in marks:
            splits = splits.mask(marks[split], split)
    return splits
