"""What a metric is: a function of the truth and a probe's answers that also gives each image's influence."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from replens.core import registry
from replens.core.errors import InputError
from replens.evaluation.outputs import Answers, Outputs, Repetition
from replens.evaluation.target import Target
from replens.stats import Score

_FEW_CLASSES = 20


class Measured(NamedTuple):
    """A metric's value, and for each image its influence: n times the value's slope in that image's weight."""

    value: float
    influence: np.ndarray
    weights: np.ndarray | None = None
    """How much each image counts, where rare classes count more. It depends on the truth alone."""


@dataclass(frozen=True)
class Metric:
    """Subclass it, write `measure`, and register it. Intervals, tests, tuning and the baseline then follow."""

    name: str
    title: ClassVar[str]
    tasks: ClassVar[tuple[str, ...]]
    higher_is_better: ClassVar[bool] = True
    format: ClassVar[Literal["percent", "number"]] = "number"
    limits: ClassVar[tuple[float, float]] = (0.0, 1.0)
    """The lowest and highest values that it can take."""
    needs_probabilities: ClassVar[bool] = False
    balanced: ClassVar[bool] = False
    """Whether a probe fitted for it should weigh every class alike."""
    counts: ClassVar[bool] = False
    """Whether it counts right answers, rather than varying smoothly with the outputs. See `Design.inflation`."""
    mutual_inflation: ClassVar[float] = 4.0
    """In retrieval, what multiplies the variance when the queries are also what is found. 4 is the most."""
    decides: ClassVar[bool] = True
    """False for one that only describes, because a useless probe could score perfectly on it."""

    def measure(self, truth: Target, answers: Answers) -> Measured:
        """The metric on these images, or an InputError if it is undefined on them."""
        raise NotImplementedError

    def check(self, target: Target) -> None:
        """Raise an InputError if the metric has no meaning for this target."""

    def worth_showing(self, target: Target) -> bool:
        return True

    def thresholds(self, truth: Target, probabilities: np.ndarray) -> np.ndarray | None:
        """Where to cut held-out probabilities into decisions. None decides for whatever is likeliest."""
        return None

    def chance(self, known: Target, truth: Target) -> Measured:
        """The metric on `truth` for one who has seen the targets in `known`, and no image."""
        return self.measure(truth, guess(known, len(truth.values)))

    def at_random(self, relevant: np.ndarray, size: np.ndarray) -> np.ndarray:
        """In retrieval, each query's expected value if its gallery of `size`, `relevant` of them right, is shuffled."""
        raise NotImplementedError

    def text(self, value: float) -> str:
        """A value as a sentence gives it."""
        if self.format == "percent":
            return f"{value:.1%}"
        return f"{round(value, 3) + 0.0:.3f}" if np.isfinite(self.limits[1]) else f"{value:.4g}"

    def gap_text(self, gap: float) -> str:
        return f"{100 * gap:.1f} points" if self.format == "percent" else self.text(gap)

    def score(self, outputs: Outputs) -> Score:
        """The metric's mean over repeats and seeds, ready for intervals and tests."""
        if not len(outputs.rows):
            raise InputError(f"There is no test image on which to measure the {self.title}.")
        score = self._score(outputs, outputs.runs)
        seeds, by_seed = dict.fromkeys(run.seed for run in outputs.runs), {}
        if len(seeds) == 1:
            return score
        for seed in seeds:
            by_seed[seed] = self._score(outputs, [run for run in outputs.runs if run.seed == seed]).estimate()
        variance = np.var([each.value for each in by_seed.values()], ddof=1) / len(seeds)
        return replace(score, by_seed=by_seed, seed_variance=float(variance))

    def _score(self, outputs: Outputs, runs: list[Repetition]) -> Score:
        values, influences, weights = zip(*(self.measure(outputs.truth, run.answers) for run in runs), strict=True)
        value, influence = float(np.mean(values)), np.mean(influences, axis=0)
        score = Score(value, influence, outputs.design, self.limits, self.higher_is_better, weights[0])
        if outputs.mutual:
            return replace(score, inflation=self.mutual_inflation)
        if outputs.design.folds is None or not self.decides:
            return replace(score, inflation=outputs.design.inflation(0.0, self.counts))
        chance = self.chance(outputs.truth, outputs.truth)
        return score.cross_validated(chance.value, chance.influence, self.counts)


class LabelMetric(Metric):
    """A mean over labels, or over classes each against the rest. With many classes it is shown only if it decides."""

    tasks = ("classify", "multilabel")
    balanced = True

    def worth_showing(self, target: Target) -> bool:
        return len(target.names) <= _FEW_CLASSES or not target.task.has_classes


def get_metric(name: str) -> Metric:
    """The registered metric of this name."""
    return registry.metrics[name](name)


def guess(known: Target, count: int) -> Answers:
    """The same answer for `count` images: the mean, or the frequency of each class or label, in `known`."""
    rows = np.zeros(count, int)
    if not known.names:
        return Answers(np.full(count, known.values.mean()))
    if not known.task.has_classes:
        shares = known.values.mean(0, keepdims=True)
        return Answers.from_probabilities(shares, (shares > 0.5).astype(np.int8)).take(rows)
    one = Answers.from_logits(np.log(np.bincount(known.values, minlength=len(known.names))[None] + 1e-3))
    probabilities = np.broadcast_to(one.need("probabilities"), (count, len(known.names)))
    return replace(replace(one, probabilities=None).take(rows), probabilities=probabilities)


def mean_of(values: np.ndarray) -> Measured:
    """The plain mean of one value for each image."""
    values = np.asarray(values, float)
    return Measured(float(values.mean()), values - values.mean())


def has_label(values: np.ndarray, label: int) -> np.ndarray:
    """Which rows of class codes, or of a 0/1 matrix, have this class or label."""
    return values == label if values.ndim == 1 else values[:, label] == 1


def mean_over_labels(truth: Target, measure: Callable[[np.ndarray, int], tuple[float, np.ndarray]]) -> Measured:
    """The mean of `measure(present, label)`, a value and its influences, over the labels that some images have.

    Of two classes, only the positive counts.
    """
    truth.check_varies()
    counts = np.bincount(truth.values) if truth.task.has_classes else truth.values.sum(0)
    varying = np.flatnonzero((counts > 0) & (counts < len(truth.values))).tolist()
    labels = varying if truth.positive is None else [truth.positive]
    values, influence, weights = [], np.zeros(len(truth.values)), np.zeros(len(truth.values))
    for label in labels:
        present = has_label(truth.values, label)
        value, part = measure(present, label)
        values.append(value)
        influence += part / len(labels)
        weights += np.where(present, 1 / present.sum(), 1 / (~present).sum())
    return Measured(float(np.mean(values)), influence, weights)
