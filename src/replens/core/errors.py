"""Errors whose message is written for the user and needs no traceback."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from math import inf
from numbers import Integral


class ReplensError(Exception):
    """Work could not be done; the message gives the cause and the fix.

    Example:
        >>> issubclass(InputError, ReplensError)  # so one `except` catches both
        True
    """


class InputError(ReplensError, ValueError):
    """The user's input is wrong. The command exits with status 2.

    Example:
        >>> try:
        ...     replens.load_dataset("no-such-folder/")
        ... except replens.InputError as error:
        ...     print(error)
    """


class UnreadableImageError(InputError):
    """One image cannot be decoded."""


def unknown_name(kind: str, name: str, valid: Iterable[str]) -> InputError:
    """The error for a name that is not among `valid`, with the nearest ones that are."""
    names = list(valid)
    nearest = get_close_matches(name, names, n=3, cutoff=0.5)
    if nearest:
        return InputError(f"Unknown {kind} {name!r}. Did you mean {' or '.join(map(repr, nearest))}?")
    return InputError(f"Unknown {kind} {name!r}. Choose from: {listing(names, most=20) or 'none'}.")


def check_names(kind: str, names: Iterable[str], valid: Iterable[str]) -> None:
    """Raise `unknown_name` for the first of `names` that is not among `valid`."""
    valid = list(valid)
    for name in names:
        if name not in valid:
            raise unknown_name(kind, str(name), valid)


@contextmanager
def within(place: str) -> Iterator[None]:
    """Begin the message of any `InputError` in the block with the place that it concerns."""
    try:
        yield
    except InputError as error:
        raise InputError(f"In {place}: {error}") from None


def whole_number(what: str, value: object, low: float = -inf, high: float = inf) -> int:
    """`value` as an int, or the error that says what was expected of it."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        span = "" if low == -inf else f" from {low:,} " + ("up" if high == inf else f"to {high:,}")
        raise InputError(f"{what} is {value!r}; expected a whole number{span}.")
    return int(value)


def describe(error: BaseException) -> str:
    """The error in words: its own message if that was written for the user, and otherwise its type too."""
    return str(error) if isinstance(error, ReplensError) else f"{type(error).__name__}: {error}"


def listing(items: Iterable[object], most: int = 5) -> str:
    """The first few items for a message: `a, b, c and 12 more`."""
    texts = [str(item) for item in items]
    shown = ", ".join(texts[:most])
    return shown if len(texts) <= most else f"{shown} and {len(texts) - most:,} more"


def joined(names: Iterable[str], most: int = 4) -> str:
    """`a`, `a and b`, or `a, b and c`."""
    names = list(dict.fromkeys(names))
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1} others"]
    if len(names) < 2:
        return "".join(names)
    return f"{', '.join(names[:-1])} and {names[-1]}"
