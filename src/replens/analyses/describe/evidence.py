"""What an analysis measured, and the shapes in which figures take it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from replens.core.section import Format, Record
from replens.evaluation import Metric


@dataclass(frozen=True)
class Evidence:
    """The rows and details of one analysis, with the metric that decides on its dataset."""

    rows: list[Record]
    details: Mapping[str, list[Record]]
    metric: Metric

    def select(self, metric: str, **match: object) -> list[Record]:
        """The rows of one metric that have a value and are not a single seed's. Empty text matches an unset column."""
        rows = [row for row in self.rows if row["metric"] == metric and row["value"] is not None]
        for column, wanted in ({"seed": ""} | match).items():
            rows = [row for row in rows if _cell(row, column) == wanted]
        return rows

    def detail(self, name: str) -> list[Record]:
        return self.details.get(name, [])

    def probes(self) -> list[Record]:
        """The `Fit.heading` of each probe that was scored."""
        return list({(each["row"], each["target"]): each for each in self.detail("probes")}.values())

    def distinct(self, column: str) -> list[Any]:
        """The values of a column, in order of appearance."""
        return list(dict.fromkeys(row[column] for row in self.rows if _cell(row, column) != ""))

    @property
    def gap_format(self) -> Format:
        return "points" if self.metric.format == "percent" else "number"


def records(rows: list[Record], panel: str | None = None, **renamed: str) -> list[Record]:
    """Rows as a figure's records. `x="epoch"` copies each row's epoch into the field `x`."""
    sources = {"model": "model", "value": "value", "low": "low", "high": "high"} | renamed
    found = []
    for row in rows:
        record = {name: row.get(source) for name, source in sources.items()}
        if panel:
            record["panel"] = panel
        found.append(record)
    return found


def by_model(columns: dict[str, list[Record]], index: str = "model") -> list[Record]:
    """A table's records: a line for each model, and for each heading that model's value and interval."""
    lines: dict[str, Record] = {}
    for heading, rows in columns.items():
        for row in rows:
            line = lines.setdefault(row[index], {index: row[index]})
            line[heading] = row["value"]
            if row["low"] is not None:
                line[f"{heading}_low"] = row["low"]
                line[f"{heading}_high"] = row["high"]
    return list(lines.values())


def matrix(rows: list[Record], panel: str | None = None) -> list[Record]:
    """A heat map's records for a symmetric measure, from the rows of each pair. The diagonal stays empty."""
    values = {frozenset((row["model"], row["other"])): row["value"] for row in rows}
    models = list(dict.fromkeys([row["model"] for row in rows] + [row["other"] for row in rows]))
    cells = []
    for first in models:
        for second in models:
            cells.append({"row": first, "column": second, "value": values.get(frozenset((first, second)))})
    return [cell | {"panel": panel} for cell in cells] if panel else cells


def _cell(row: Record, column: str) -> object:
    value = row.get(column)
    return "" if value is None else value
