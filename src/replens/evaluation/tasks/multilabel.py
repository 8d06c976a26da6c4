"""Any number of labels for each image."""

import json
import re

import numpy as np
import pandas as pd

from replens.core import registry
from replens.core.errors import InputError, listing
from replens.evaluation.target import Target, Task, as_numbers

_WORDS = {"yes": "1", "y": "1", "true": "1", "no": "0", "n": "0", "false": "0"}
_SEQUENCES = (list, tuple, set, frozenset, np.ndarray)


@registry.tasks.register("multilabel")
class Multilabel(Task):
    """Any number of labels for each image."""

    metrics = ("ap", "auroc", "f1", "calibration_error")

    def read(self, columns: pd.DataFrame, name: str) -> Target:
        cells = columns.iloc[:, 0]
        if columns.shape[1] == 1 and (holds_lists(cells.dropna()) or np.isnan(_flags(cells.dropna())).any()):
            present, names = _from_lists(cells)
            known = cells.notna().to_numpy()
        else:
            flags = np.column_stack([_checked_flags(column) for _, column in columns.items()])
            present, names = flags == 1, [str(each) for each in columns]
            known = ~np.isnan(flags).any(1)
        varies = present[known].any(0) & ~present[known].all(0)
        if not varies.any():
            raise InputError(
                f"No label of {name!r} is present in some images and absent from others. {np.sum(~known):,} images "
                "sit out because a cell is blank; write 0 where a label is absent."
            )
        return Target(self, name, present.astype(np.int8), known, tuple(names))

    def strata(self, values: np.ndarray) -> np.ndarray:
        """Each image's rarest label. Images with none make one more stratum."""
        by_rarity = np.argsort(values.sum(0), kind="stable")
        return np.where(values.any(1), values[:, by_rarity].argmax(1), values.shape[1])


def holds_lists(cells: pd.Series) -> bool:
    """Whether every cell is a list, or the text of one."""
    return all(isinstance(cell, _SEQUENCES) or re.fullmatch(r"\[.*\]", str(cell).strip()) for cell in cells)


def _flags(column: pd.Series) -> np.ndarray:
    """1 or 0 for each cell, and NaN for a cell that is neither."""
    numbers = as_numbers(column.astype(str).str.strip().str.lower().replace(_WORDS))
    return np.where(np.isin(numbers, (0, 1)), numbers, np.nan)


def _checked_flags(column: pd.Series) -> np.ndarray:
    flags = _flags(column)
    odd = column[column.notna().to_numpy() & np.isnan(flags)].astype(str)
    if len(odd):
        raise InputError(
            f"Several label columns must each hold 0 and 1 (or yes and no), but {column.name!r} holds "
            f"{listing(map(repr, odd.unique()))}. Blank the uncertain cells, or judge one column at a time with "
            "--label (label= in Python)."
        )
    return flags


def _from_lists(cells: pd.Series) -> tuple[np.ndarray, list[str]]:
    lists = [_labels(cell) if given else [] for cell, given in zip(cells, cells.notna(), strict=True)]
    if _are_indicators([labels for labels in lists if labels]):
        width = max(map(len, lists))
        present = np.array([labels or ["0"] * width for labels in lists], float) == 1
        return present, [str(position) for position in range(width)]
    names = sorted(set().union(*lists))
    if len(names) > max(len(lists), 20):
        raise InputError(
            f"{cells.name!r} holds {len(names):,} different labels for {len(lists):,} images, too many to learn. "
            "Name another column with --label (label= in Python)."
        )
    positions = {label: position for position, label in enumerate(names)}
    present = np.zeros((len(lists), len(names)), bool)
    for row, labels in enumerate(lists):
        present[row, [positions[label] for label in labels]] = True
    return present, names


def _are_indicators(lists: list[list[str]]) -> bool:
    """Whether the lists are rows like `[0, 1, 1]`, with a place for each label, rather than the labels' names."""
    lengths = set(map(len, lists))
    return len(lengths) == 1 and lengths != {1} and set().union(*lists) <= {"0", "1", "0.0", "1.0"}


def _labels(cell: object) -> list[str]:
    """The labels in a list, in JSON, in Python's `['a', 'b']`, or in `a;b`, `a|b` or `a,b`."""
    if isinstance(cell, _SEQUENCES):
        return [str(label) for label in cell]
    text = str(cell).strip()
    if text.startswith('["'):
        try:
            return [str(label) for label in json.loads(text)]
        except ValueError:
            raise InputError(f"The cell {text!r} is not a list of labels in JSON. Correct it.") from None
    if text.startswith("['"):
        return [quoted[1:-1] for quoted in re.findall(r"""'[^']*'|"[^"]*\"""", text)]
    parts = re.split("[;|]" if re.search("[;|]", text) else ",", text.strip("[]"))
    return [part.strip() for part in parts if part.strip()]
