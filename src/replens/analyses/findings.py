"""What an analysis returns: rows for the results table and a section for the report."""

import math
import traceback
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self, TypeVar

from replens.analyses.fit import Fit
from replens.core.errors import InputError, describe
from replens.core.section import Figure, Record, Section
from replens.evaluation import Metric, Outputs, Score
from replens.models import Model
from replens.stats import Difference, Estimate

T = TypeVar("T")


@dataclass(frozen=True)
class Missing:
    """Stands where a number could not be computed."""

    reason: str


Value = float | Score | Estimate | Difference | Missing


@dataclass(frozen=True)
class Failure:
    """A part of a study that raised an error. The rest is still computed."""

    what: str
    why: str
    traceback: str

    @classmethod
    def of(cls, what: str, error: Exception) -> Self:
        return cls(what, describe(error), "".join(traceback.format_exception(error)))


@dataclass(frozen=True)
class Standout:
    """The best model by another standard. The verdict says so when it is not the top scorer."""

    quality: str
    best: str
    contenders: list[str]
    judged: list[str]


@dataclass
class Findings:
    """An analysis's rows for the results table, and its section of the report.

    Args:
        title: The section's heading.
        sentence: The finding, in words.

    Example:
        >>> found = Findings("Lengths", "This is the mean length of each model's features.")
        >>> found.add("length", 12.5, "resnet18")
        >>> found.figures = [Figure("table", "Mean length", [{"model": "resnet18", "length": 12.5}])]
    """

    title: str
    sentence: str = ""
    rows: list[Record] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """What is wrong with the data, for the report's first screen."""
    details: dict[str, list[Record]] = field(default_factory=lambda: defaultdict(list))
    """By name, what figures need besides the rows: pictures, and the points of curves and maps."""
    images: dict[str, bytes] = field(default_factory=dict)
    """The JPEG thumbnails that the pictures refer to."""
    flagged: list[Record] = field(default_factory=list)
    """The lines of findings.csv."""
    predictions: list[tuple[Fit, Outputs]] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    verdict: Record | None = None
    standout: Standout | None = None

    def add(self, metric: str, value: Value, model: Model | str = "", **columns: object) -> Record:
        """Add one row and return it. A missing value becomes an empty row and a note, both saying why."""
        if isinstance(value, Score):
            value = value.estimate()
        row: Record = {"metric": metric, "model": model, "value": None, "low": None, "high": None, "note": ""}
        if isinstance(model, Model):
            row.update(model=model.name, epoch=model.epoch)
        if isinstance(value, Missing):
            row["note"] = value.reason
            self.notes.append(value.reason)
        elif isinstance(value, Estimate | Difference):
            row.update(value=_number(value.value), low=_number(value.low), high=_number(value.high))
        else:
            row["value"] = _number(value)
        if isinstance(value, Estimate):
            row.update(n=value.n, note=value.note)
        row["note"] = f"{row['note']} {columns.pop('note', '')}".strip()
        row.update(columns)
        self.rows.append(row)
        return row

    def attempt(self, what: str, compute: Callable[..., T], *arguments: object) -> T | Missing:
        """One cell of a table. If the data does not allow it, or it fails, the other cells are still computed."""
        try:
            return compute(*arguments)
        except InputError as error:
            reason = f"{what}: {error}"
        except OSError:
            raise
        except Exception as error:
            self.failures.append(Failure.of(what, error))
            reason = f"{what}: {describe(error)}"
        self.notes.append(reason)
        return Missing(reason)

    def predict(self, fit: Fit) -> Outputs | Missing:
        """The fit's out-of-sample outputs, which also go into predictions.parquet."""
        outputs = self.attempt(fit.model.name, fit.outputs)
        if isinstance(outputs, Missing):
            return outputs
        self.predictions.append((fit, outputs))
        self.notes += [f"{fit.probe.title}: {note}" for note in outputs.notes]
        return outputs

    def predict_each(self, fits: list[Fit]) -> dict[Fit, Outputs]:
        """The outputs of the fits that succeed."""
        predicted = {fit: self.predict(fit) for fit in fits}
        return {fit: outputs for fit, outputs in predicted.items() if not isinstance(outputs, Missing)}

    def score(self, fit: Fit, metric: Metric, outputs: Outputs | Missing) -> Score | Missing:
        if isinstance(outputs, Missing):
            return outputs
        return self.attempt(fit.model.name, metric.score, outputs)

    def add_scores(self, fit: Fit, outputs: Outputs | Missing, **columns: object) -> Score | Missing:
        """Add the fit's score by each of its metrics, and each seed's. Returns that by the deciding metric."""
        columns = fit.columns | columns
        self.details["probes"].append(fit.heading)
        scores = [self.score(fit, metric, outputs) for metric in fit.metrics]
        for metric, score in zip(fit.metrics, scores, strict=True):
            name = fit.probe.row_name(metric)
            if isinstance(score, Missing):
                self.add(name, score, fit.model, **columns)
                continue
            self.add(name, score.estimate(), fit.model, note=getattr(outputs, "chosen", ""), **columns)
            for seed, estimate in score.by_seed.items():
                self.add(name, estimate, fit.model, seed=seed, **columns)
        return scores[0]

    def described(self, section: Section) -> Self:
        """These findings with a section's words and figures."""
        return replace(
            self,
            title=section.title,
            sentence=section.sentence,
            figures=section.figures,
            notes=self.notes + section.notes,
            problems=section.problems,
        )

    def section(self) -> Section:
        figures = [figure for figure in self.figures if figure.records]
        notes = list(dict.fromkeys(self.notes))
        sentence = self.sentence or "Nothing could be computed."
        return Section(self.title, sentence, figures, notes, problems=self.problems)


def _number(value: float | None) -> float | None:
    return None if value is None or math.isnan(value) else float(value)
