"""What a table's cells mean, when one value is spelt in several ways."""

import re
from collections.abc import Iterable
from decimal import Decimal

import pandas as pd

from replens.core.errors import listing

_NO_VALUE = {"", "?", "NA", "N/A", "n/a", "NULL", "null", "NaN", "nan", "NAN", "<NA>", "NaT", "\\N"}
_NO_VALUE |= {"#N/A", "#NA", "#NULL!", "#VALUE!", "#REF!", "#DIV/0!", "#NAME?", "#NUM!"}
_NO_NUMBER = {"-", "--", "\N{EN DASH}", "\N{EM DASH}", ".", "na", "n.a.", "none", "missing", "inf", "-inf"}
# `007` and `24e71` are codes, not numbers.
_NUMBER = re.compile(r"[+-]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][+-]\d{1,3})?")
_INITIALS = {"m", "f"}, {"y", "n"}, {"t", "f"}, {"l", "r"}
_YES = {"1", "1.0", "true", "t", "yes", "y"}
_NO = {"0", "0.0", "false", "f", "no", "n"}


def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text) is not None


def categories(column: pd.Series) -> pd.Series:
    """A text column with one spelling for each value, and with words such as `NA` missing."""
    cells = column.dropna().unique().tolist()
    spaced = {cell: " ".join(cell.split()) for cell in cells}  # a double or no-break space looks like any other
    given = {cell: text for cell, text in spaced.items() if text not in _NO_VALUE}
    if all(cell[0].isalpha() for cell in given.values()):
        return in_one_case(respelt(column, given))
    numbers = {cell: _shortest(text) for cell, text in given.items() if is_number(text)}
    words = [text for cell, text in given.items() if cell not in numbers]
    if len(set(numbers.values())) > 1 and all(word.lower() in _NO_NUMBER for word in words):
        return respelt(column, numbers)
    return in_one_case(respelt(column, given | numbers))


def in_one_case(column: pd.Series) -> pd.Series:
    """`Rose` and `rose` under the commoner spelling. Single letters stay apart, as handwritten `a` and `A` must."""
    spellings = column.dropna().unique().tolist()
    folded = {text.casefold() for text in spellings}
    if len(folded) == len(spellings):
        return column
    counts = column.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    commonest: dict[str, str] = {}
    chosen = {}
    for text in counts.index.tolist():
        key = text.casefold() if len(text) > 1 or folded in _INITIALS else text
        chosen[text] = commonest.setdefault(key, text)
    return respelt(column, chosen)


def respelt(column: pd.Series, spellings: dict[str, str]) -> pd.Series:
    """The column with each cell replaced by its spelling, and missing where it has none."""
    if list(spellings) == list(spellings.values()) and len(spellings) == column.nunique():
        return column
    result = column.map(spellings)
    return result.astype(str).where(result.notna())


def as_flags(column: pd.Series) -> pd.Series | None:
    """A column of yes and no, in any usual spelling, as "1" and "0"; None if it holds anything else."""
    values = column.dropna().unique()
    if not 0 < len(values) <= len(_YES | _NO):
        return None
    spelt = {value: value.lower() for value in values}
    if set(spelt.values()) - _YES - _NO and set(spelt.values()) != {"-1", "1"}:
        return None
    return column.map({value: "1" if text in _YES else "0" for value, text in spelt.items()})


def pairs_of(first: pd.Series, second: pd.Series) -> pd.DataFrame:
    """The distinct pairs of values, as `first` and `second`, in the rows that both columns fill."""
    return pd.DataFrame({"first": first, "second": second}).dropna().drop_duplicates()


def blank(column: pd.Series) -> pd.Series:
    """A column of the same type, with every value missing."""
    return column.mask(column.notna())


def places(rows: pd.Series) -> str:
    """Where a mask is true, for a message: `line 4, 9` in a file, `row 2, 7` otherwise."""
    return f"{rows.index.name or 'row'} {listing(rows.index[rows.to_numpy()])}"


def has_fractions(values: Iterable[str]) -> bool:
    return any("." in value and is_number(value) for value in values)


def _shortest(number: str) -> str:
    if number.isascii() and number.isdigit():
        return number
    text = format(Decimal(number), "f")
    text = text.rstrip("0").rstrip(".") if "." in text else text
    return "0" if text == "-0" else text
