"""What an analysis returns: rows for the results table and a section for the report."""

import math
import traceback
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self, TypeVar

import pandas as pd

from replens.analyses.describe import Heading
from replens.analyses.fit import Fit
from replens.core.errors import InputError, describe
from replens.core.section import Record, Section
from replens.evaluation import Metric, Outputs, Score
from replens.extraction.inputs import Inputs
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
class Findings(Section):
    """An analysis's rows for the results table, and its section of the report.

    Args:
        title: The section's heading.
        sentence: The finding, in words.

    Example:
        >>> found = Findings("Lengths", "This is the mean length of each model's features.")
        >>> found.add("length", 12.5, "resnet18")
        >>> found.figures = [Figure("table", "Mean length", [{"model": "resnet18", "length": 12.5}])]
    """

    rows: list[Record] = field(default_factory=list)
    headings: list[Heading] = field(default_factory=list)
    """Those of the probes that were scored."""
    details: dict[str, list[Record]] = field(default_factory=lambda: defaultdict(list))
    """By name, what figures need besides the rows: pictures, and the points of curves and maps."""
    pictured: dict[str, Inputs] = field(default_factory=dict)
    images: dict[str, bytes] = field(default_factory=dict)
    """By the keys that pictures refer to: what each shows, and its JPEG thumbnail."""
    flagged: list[Record] = field(default_factory=list)
    predictions: list[tuple[Fit, Outputs]] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    verdict: Record | None = None
    standout: Standout | None = None

    def add(self, metric: str, value: Value, model: Model | str = "", **columns: object) -> None:
        """Add one row. A missing value becomes an empty row and a note, both saying why."""
        row: Record = {"metric": metric, "model": model, "value": None, "low": None, "high": None}
        note = str(columns.pop("note", ""))
        if isinstance(model, Model):
            row.update(model=model.name, epoch=model.epoch)
        if isinstance(value, Score):
            value = value.estimate()
        if isinstance(value, Estimate):
            row["n"], note = value.n, f"{value.note} {note}"
        if isinstance(value, Missing):
            note = f"{value.reason} {note}"
            self.notes.append(value.reason)
        elif isinstance(value, Estimate | Difference):
            row.update(value=_number(value.value), low=_number(value.low), high=_number(value.high))
        else:
            row["value"] = _number(value)
        self.rows.append(row | columns | {"note": note.strip()})

    def flag(self, image: str, finding: str, other: str = "", score: float = 1.0) -> None:
        """Add a line to findings.csv."""
        self.flagged.append({"id": image, "finding": finding, "other": other, "score": float(score)})

    def attempt(self, what: str, compute: Callable[..., T], *arguments: object, **options: object) -> T | Missing:
        """One cell of a table, which is missing if an argument is, if the data does not allow it or if it fails."""
        for argument in arguments:
            if isinstance(argument, Missing):
                return argument
        try:
            return compute(*arguments, **options)
        except OSError:
            raise
        except Exception as error:
            if not isinstance(error, InputError):
                self.failures.append(Failure.of(what, error))
            self.notes.append(f"{what}: {describe(error)}")
            return Missing(self.notes[-1])

    def predict(self, fit: Fit) -> Outputs | Missing:
        """The fit's out-of-sample outputs, which also go into predictions.parquet."""
        outputs = self.attempt(fit.model.name, fit.outputs)
        if isinstance(outputs, Outputs):
            self.predictions.append((fit, outputs))
            self.notes += [f"{fit.probe.title}: {note}" for note in outputs.notes]
        return outputs

    def predict_each(self, fits: list[Fit]) -> dict[Fit, Outputs]:
        """The outputs of the fits that succeed."""
        predicted = {fit: self.predict(fit) for fit in fits}
        return {fit: outputs for fit, outputs in predicted.items() if isinstance(outputs, Outputs)}

    def score(self, fit: Fit, outputs: Outputs | Missing, metric: Metric | None = None) -> Score | Missing:
        """By default, by the fit's deciding metric."""
        return self.attempt(fit.model.name, (metric or fit.metrics[0]).score, outputs)

    def add_scores(self, fit: Fit, outputs: Outputs | Missing, **columns: str) -> Score | Missing:
        """Add the fit's score by each of its metrics, and each seed's. Returns that by the deciding metric."""
        self.headings.append(fit.heading)
        shared = fit.columns | columns
        scores = {fit.probe.row_name(metric): self.score(fit, outputs, metric) for metric in fit.metrics}
        for name, score in scores.items():
            self.add(name, score, fit.model, note=getattr(outputs, "chosen", ""), **shared)
            for seed, estimate in getattr(score, "by_seed", {}).items():
                self.add(name, estimate, fit.model, seed=seed, **shared)
        return scores[fit.heading.row]

    def add_slices(self, name: str, fit: Fit, outputs: Outputs, metric: Metric, slices: pd.Series) -> dict[str, Score]:
        """Add the score of each slice, given the slice of every image. Returns those that could be computed."""
        scores, tested = {}, slices.iloc[outputs.rows]
        for where, positions in sorted(tested.groupby(tested.to_numpy()).indices.items()):
            scores[where] = self.attempt(where, metric.score, outputs.take(positions))
            self.add(name, scores[where], fit.model, target="label", slice=where)
        return {where: score for where, score in scores.items() if isinstance(score, Score)}

    def described(self, section: Section) -> Self:
        """These findings with a section's words and figures."""
        return replace(self, **vars(replace(section, notes=self.notes + section.notes)))

    def section(self) -> Section:
        figures, notes = [figure for figure in self.figures if figure.records], list(dict.fromkeys(self.notes))
        sentence = self.sentence or "Nothing could be computed."
        return Section(self.title, sentence, figures, notes, problems=self.problems, headline=self.headline)


def shortfall(score: Score, reference: Score) -> Difference:
    """How much worse a score is than another, whichever way the metric runs."""
    return reference.minus(score) if score.higher_is_better else score.minus(reference)


def _number(value: float | None) -> float | None:
    return None if value is None or math.isnan(value) else float(value)
