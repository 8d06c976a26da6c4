"""How records are grouped, and how their numbers read in cells, labels and ticks."""

import math
from numbers import Integral, Real
from typing import TypeGuard

from replens.core.section import Format, Record

MISSING = "\N{EN DASH}"


def grouped(records: list[Record], field: str) -> dict[str, list[Record]]:
    """Records by a field's text, in order of first appearance. Those that lack the field share the empty name."""
    return {name: members for (name,), members in choices(records, [field]).items()}


def choices(records: list[Record], fields: list[str]) -> dict[tuple[str, ...], list[Record]]:
    """Records by the texts of several fields."""
    groups: dict[tuple[str, ...], list[Record]] = {}
    for record in records:
        names = tuple("" if record.get(field) is None else str(record[field]) for field in fields)
        groups.setdefault(names, []).append(record)
    return groups


def is_number(value: object) -> TypeGuard[float]:
    """True for a number that can be drawn: not None, NaN, infinity or a truth value."""
    return isinstance(value, float | int | Real) and not isinstance(value, bool) and math.isfinite(value)


def show(value: object, style: Format | None = None) -> str:
    """The value as a reader sees it."""
    if value is None or value != value:
        return MISSING
    if isinstance(value, bool):
        return "yes" if value else "no"
    if style == "text" or not is_number(value):
        return str(value)
    if style == "percent":
        return f"{value:z.1%}"
    if style == "points":
        return f"{100 * value:+z.1f}"
    if style == "integer" or isinstance(value, Integral) or abs(value) >= 1000:
        return f"{value:z,.0f}"
    if 0 < abs(value) < 0.001:
        return f"{value:.2g}"
    return f"{value:z.{1 if abs(value) >= 100 else 2 if abs(value) >= 10 else 3}f}"


def show_interval(record: Record, style: Format | None, prefix: str = "") -> str:
    """`[low, high]`, or nothing when neither end is known."""
    low, high = record.get(f"{prefix}low"), record.get(f"{prefix}high")
    return f"[{show(low, style)}, {show(high, style)}]" if is_number(low) or is_number(high) else ""


def show_estimate(record: Record, style: Format | None, field: str = "value", prefix: str = "") -> str:
    """A record's value, followed by its interval."""
    return f"{show(record.get(field), style)} {show_interval(record, style, prefix)}".strip()


def show_tick(value: float, style: Format | None) -> str:
    """A round value, in as few characters as it needs."""
    value = round(value, 12)
    if style == "percent":
        return f"{100 * value:zg}%"
    if style == "points":
        return f"{100 * value:+g}" if value else "0"
    for size, suffix in [(1e9, "B"), (1e6, "M")]:
        if abs(value) >= size:
            return f"{value / size:g}{suffix}"
    return f"{value:z,g}"
