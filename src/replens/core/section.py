"""What an analysis asks the report to show. These are plain data: the report knows no analysis by name."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Kind = Literal["table", "intervals", "bars", "scatter", "lines", "curves", "points", "heatmap", "map", "images"]
Format = Literal["percent", "points", "number", "integer", "text"]
"""`percent` shows the fraction 0.5 as 50.0%, and `points` shows the difference 0.05 as +5.0."""
Formats = Mapping[str, Format]
Record = dict[str, Any]


@dataclass
class Figure:
    """One figure or table, as records with the fields that its kind needs.

    | kind      | fields                                                                                   |
    |-----------|------------------------------------------------------------------------------------------|
    | table     | any; `formats` names each numeric one; `x_low` and `x_high` are shown as `x`'s interval  |
    | intervals | model, value, low, high; optional `mark`, true for a row to stress                       |
    | bars      | category, model, value; optional low, high                                               |
    | scatter   | model, x, y; optional low, high (of y) and `mark`, true for the pick                     |
    | lines     | model, x (numbers, or names in order), value; optional low, high                         |
    | curves    | model, x, y: unmarked lines in the order given, such as ROC curves                       |
    | points    | x, y: a cloud, such as predicted against true                                            |
    | heatmap   | row, column, value                                                                       |
    | map       | x, y, label                                                                              |
    | images    | row, image (a key of `Results.images`), caption; optional `mark`, true right, false wrong |

    Any kind but `table` may have a `panel` field, which splits it into small multiples. A number that could not be
    computed is None. A `model` that the study holds is drawn in that model's colour.

    Example:
        >>> Figure("intervals", "Accuracy", [{"model": "a", "value": 0.8, "low": 0.7, "high": 0.9}]).kind
        'intervals'
    """

    kind: Kind
    title: str
    records: list[Record]
    caption: str = ""
    """How to read it."""
    x_label: str = ""
    y_label: str = ""
    formats: Formats = field(default_factory=dict)
    """By field name; `number` where a numeric field is not named."""
    log_x: bool = False
    """A logarithmic x axis, which still shows x = 0."""
    reference: float | None = None
    """A value to mark with a line, such as chance or zero."""
    folded: bool = False
    """Detail that the page shows only when the reader opens it."""
    diagonal: bool = False
    """Mark the line y = x."""
    choose: list[str] = field(default_factory=list)
    """Fields of the records that become menus, each narrowing the next. The reader sees the records chosen."""
    headline: bool = False
    """Shown on the first screen, beside the verdict."""
    levels: dict[str, float] = field(default_factory=dict)
    """Named values to mark with lines, such as a baseline. A name that is a model's takes its colour."""


@dataclass
class Section:
    """One analysis of one dataset, or of the whole study when `dataset` is empty."""

    title: str
    sentence: str = ""
    """The finding, computed from the numbers."""
    figures: list[Figure] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What was adjusted, left out or could not be computed."""
    dataset: str = ""
    analysis: str = ""
    problems: list[str] = field(default_factory=list)
    """What is wrong with the data. These are shown on the first screen."""
    headline: bool = False
    """Whether the sentence is shown on the first screen too."""
