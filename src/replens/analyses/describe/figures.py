"""Rows of the results table as figures. `**options` are further fields of `Figure`."""

from itertools import product
from typing import Any

from replens.core.section import Figure, Format, Formats, Record

Columns = dict[str, list[Record]]
"""The rows that fill each column of a table, by its heading."""


def records(rows: list[Record], **renamed: str) -> list[Record]:
    """Rows as a figure's records. `x="epoch"` copies each row's epoch into the field `x`."""
    sources = {"model": "model", "value": "value", "low": "low", "high": "high"} | renamed
    return [dict(zip(sources, map(row.get, sources.values()), strict=True)) for row in rows]


def by_model(columns: Columns, index: str = "model") -> list[Record]:
    """A table's records: a line for each model, and for each heading that model's value and interval."""
    lines: dict[str, Record] = {}
    for heading, rows in columns.items():
        for row in rows:
            line = lines.setdefault(row[index], {index: row[index]})
            line[heading] = row["value"]
            if row["low"] is not None:
                line[f"{heading}_low"], line[f"{heading}_high"] = row["low"], row["high"]
    return list(lines.values())


def matrix(rows: list[Record]) -> list[Record]:
    """A heat map's records for a symmetric measure, from the rows of each pair. The diagonal stays empty."""
    values = {frozenset((row["model"], row["other"])): row["value"] for row in rows}
    models = dict.fromkeys([row["model"] for row in rows] + [row["other"] for row in rows])
    return [{"row": a, "column": b, "value": values.get(frozenset((a, b)))} for a, b in product(models, models)]


def table(title: str, columns: Columns, style: Format | Formats, caption: str = "", **options: Any) -> Figure:
    """A line for each model. `style` is that of every column, or of each."""
    formats = dict.fromkeys(columns, style) if isinstance(style, str) else style
    return Figure("table", title, by_model(columns), caption, formats=formats, **options)


def bars(title: str, rows: list[Record], by: str, label: str, style: Format, caption: str, **options: Any) -> Figure:
    """A bar for each model and each value of the column `by`."""
    return Figure("bars", title, records(rows, category=by), caption, label, formats={"value": style}, **options)


def lines(title: str, rows: list[Record], x: str, label: str, style: Format, caption: str, **options: Any) -> Figure:
    """A line for each model along the column `x`, whose name also labels that axis unless `x_label` is given."""
    options = {"x_label": x} | options
    return Figure("lines", title, records(rows, x=x), caption, y_label=label, formats={"value": style}, **options)
