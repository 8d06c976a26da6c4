"""What an analysis measured."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from replens.core.section import Record
from replens.evaluation import RETRIEVAL, Metric, ProbeSpec


@dataclass(frozen=True)
class Heading:
    """How a section finds and names one probe's scores."""

    probe: ProbeSpec
    metric: Metric
    target: str

    @property
    def row(self) -> str:
        return self.probe.row_name(self.metric)

    @property
    def title(self) -> str:
        metric = self.metric.title
        return metric if self.probe.kind == RETRIEVAL else f"the {self.probe.title} probe's {metric}"


@dataclass(frozen=True)
class Evidence:
    """The rows and details of one analysis, with the metric that decides on its dataset."""

    rows: list[Record]
    details: Mapping[str, list[Record]]
    metric: Metric
    scored: Sequence[Heading] = ()

    def select(self, metric: str, **match: object) -> list[Record]:
        """The rows of one metric that have a value and are not a single seed's. Empty text matches an unset column."""
        rows = [row for row in self.rows if row["metric"] == metric and row["value"] is not None]
        for column, wanted in ({"seed": ""} | match).items():
            rows = [row for row in rows if wanted == ("" if row.get(column) is None else row[column])]
        return rows

    def value(self, metric: str, **match: object) -> float:
        """That of the first such row."""
        return self.select(metric, **match)[0]["value"]

    def detail(self, name: str) -> list[Record]:
        return self.details.get(name, [])

    def headings(self) -> list[Heading]:
        """One for each probe and target."""
        return list({(each.row, each.target): each for each in self.scored}.values())

    def distinct(self, column: str) -> list[str]:
        """The values of a column of text, in order of appearance."""
        return list(dict.fromkeys(row[column] for row in self.rows if row.get(column)))
