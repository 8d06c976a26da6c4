"""Axes: their limits, ticks and marked levels."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from replens.core.section import Format, Record
from replens.report.formats import is_number, show, show_tick
from replens.report.lettering import shorten
from replens.report.palette import MUTED
from replens.report.sheet import Sheet


def column(records: list[Record], *fields: str) -> np.ndarray:
    """The values of these fields, one field after another, with NaN for those that cannot be drawn."""
    values = (record.get(field) for field in fields for record in records)
    return np.array([value if is_number(value) else np.nan for value in values], dtype=float)


def set_scale(axes: Axes, axis: str, values: np.ndarray, style: Format | None, log: bool = False) -> None:
    """Make the `x` or `y` axis hold these values, with round ticks. A logarithmic one still shows zero."""
    values = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
    low, high, ticks = values.min(), values.max(), np.array([])
    if log and low >= 0 and high > 0:
        least = values[values > 0].min()
        getattr(axes, f"set_{axis}scale")("symlog", linthresh=least / 2 if low else least, linscale=0.5)
        margin = np.clip((high / least) ** 0.08, 1.2, 2)
        low, high = low / margin if low else -0.2 * least, high * margin
        for digits, stride in [([1, 2, 5], 1), ([1, 3], 1), ([1], 1), ([1], 2), ([1], 6)]:
            powers = 10.0 ** np.arange(math.floor(math.log10(least)), math.log10(high) + 1, stride)
            ticks = np.outer(powers, digits).ravel()
            ticks = np.r_[[0] if low < 0 else [], ticks[(max(low, 0.8 * least) <= ticks) & (ticks <= high)]]
            if len(ticks) <= 6:
                break
    else:
        margin = 0.06 * (high - low if high - low > 1e-6 * max(abs(high), 1e-6) else max(abs(high), 1))
        low, high = low - margin, high + margin
    if len(ticks) < 2:
        ticks = np.array(MaxNLocator(6, steps=[1, 2, 5, 10], integer=style == "integer").tick_values(low, high))
    ticks = ticks[(low <= ticks) & (ticks <= high)]
    getattr(axes, f"set_{axis}ticks")(ticks, [show_tick(tick, style) for tick in ticks])
    getattr(axes, f"{axis}axis").grid(True)
    axes.set(**{f"{axis}lim": (low, high)})
    axes.minorticks_off()


def value_axis(sheet: Sheet, axes: Axes, axis: str, field: str, *also: float) -> None:
    """The axis that panels share, with a dashed line for each level. Set the other axis first."""
    figure, style = sheet.figure, sheet.figure.formats.get(field)
    levels = {name: value for name, value in {"": figure.reference, **figure.levels}.items() if is_number(value)}
    set_scale(axes, axis, np.r_[column(figure.records, field, "low", "high"), [*levels.values(), *also]], style)
    for name, value in levels.items():
        colour, label = sheet.styles[name].colour if name in sheet.models else MUTED, f"{name} {show(value, style)}"
        line = axes.axhline if axis == "y" else axes.axvline
        line(value, color=colour, linestyle="--", linewidth=1, alpha=0.7, gid=sheet.series(name))
        x, y = (axes.get_xlim()[1], value) if axis == "y" else (value, axes.get_ylim()[0])
        sheet.add_tips(axes, np.array([x]), np.array([y]), [label], name)
        if name in sheet.models:
            sheet.legend[name] = sheet.styles[name]
        elif name:
            side, offset = ("right", (-3, 4)) if x > np.mean(axes.get_xlim()) else ("left", (3, 4))
            axes.annotate(shorten(label, 220), (x, y), offset, textcoords="offset points", ha=side, size=9, color=MUTED)
