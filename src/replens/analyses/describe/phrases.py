"""Numbers and names as sentences give them."""

from replens.core.errors import joined
from replens.core.section import Format, Record
from replens.evaluation import Metric


def shown(value: float, style: str = "percent") -> str:
    """A number as precisely as the tables show it."""
    if style == "percent":
        return f"{value:.1%}"
    if style == "points":
        return f"{100 * value:.1f} points"
    return f"{value:,.3f}" if abs(value) < 10 else f"{value:,.1f}"


def extreme(rows: list[Record], who: str = "{model}", style: str = "percent", highest: bool = True) -> str:
    """`a (91.2%)` for the highest or lowest row, or `a and b (91.2%)` where the table would show a tie.

    `who` is filled in from each such row, as in `"{model} under {view}"`.
    """
    values = [row["value"] for row in rows]
    text = shown(max(values) if highest else min(values), style)
    tied = [row for row in rows if shown(row["value"], style) == text]
    return f"{joined(who.format_map(row) for row in tied)} ({text})"


def best(rows: list[Record], metric: Metric, who: str = "{model}") -> str:
    """The `extreme` that is best by this metric."""
    return extreme(rows, who, metric.format, metric.higher_is_better)


def gap_format(metric: Metric) -> Format:
    return "points" if metric.format == "percent" else "number"


def capitalised(text: str) -> str:
    """With a capital first letter, unless that is part of a name such as mAP."""
    return text if text[1:2].isupper() else text[:1].upper() + text[1:]
