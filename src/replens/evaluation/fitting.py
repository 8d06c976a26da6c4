"""Fitting one probe for one metric, on training images alone."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import nan
from typing import Self

import numpy as np
from scipy.special import expit, softmax
from sklearn.base import BaseEstimator

from replens.compute.memory import Device
from replens.core.errors import InputError
from replens.core.features import Rows
from replens.evaluation.head import Head, calibration_scale, decisions, log_odds
from replens.evaluation.metric import Metric, get_metric, guess
from replens.evaluation.outputs import DEPTH, Answers, likeliest
from replens.evaluation.probe_spec import ProbeSpec
from replens.evaluation.target import Target
from replens.probes.ranking import ranked
from replens.probes.selection import Scoring


@dataclass(frozen=True, eq=False)
class Classifier:
    """Any fitted scikit-learn classifier, answering with the target's class codes."""

    estimator: BaseEstimator
    n_classes: int
    built_in: bool
    use_margins: bool
    """Whether the softmax of its margins may stand in for probabilities. It is enough to rank images by."""
    thresholds: np.ndarray | None = None

    def answer(self, features: Rows) -> Answers:
        x = features if self.built_in else np.asarray(features)
        chances = self._probabilities(x)
        if self.built_in and chances is not None:
            best = likeliest(np.where(chances > 0, chances, -np.inf))
        else:
            best = np.append(self.estimator.classes_, -1)[ranked(self.estimator, x, DEPTH)].astype(np.int32)
        if chances is None:
            return Answers.from_classes(best)
        predicted = best[:, 0] if self.thresholds is None else decisions(chances, self.thresholds, one_class=True)
        return Answers.from_probabilities(chances, predicted, best)

    def _probabilities(self, x: Rows) -> np.ndarray | None:
        estimator = self.estimator
        one_per_class = getattr(estimator, "decision_function_shape", "") != "ovo" or len(estimator.classes_) == 2
        if hasattr(estimator, "predict_proba"):
            chances = estimator.predict_proba(x)
        elif self.use_margins and hasattr(estimator, "decision_function") and one_per_class:
            margins = estimator.decision_function(x)
            chances = softmax(np.c_[0 * margins, margins] if margins.ndim == 1 else margins, axis=1)
        else:
            return None
        return _widened(chances, estimator.classes_, self.n_classes)


@dataclass(frozen=True, eq=False)
class Fitted:
    """A fitted probe, with what was learnt about it on inner folds of its training images."""

    model: Head | Classifier
    """A `Head` for the linear probe."""
    validation_score: float = nan
    """The metric on the inner folds, negated where lower is better. NaN if nothing was tuned."""
    chosen: str = ""
    notes: tuple[str, ...] = ()

    def answer(self, features: Rows) -> Answers:
        return replace(self.model.answer(features), chosen=self.chosen, notes=self.notes)

    def state(self) -> dict[str, np.ndarray]:
        """A linear probe as arrays that need no pickle."""
        values = vars(self.model) | {"score": self.validation_score, "chosen": self.chosen, "notes": self.notes}
        return {name: np.asarray(value) for name, value in values.items() if value is not None}

    @classmethod
    def from_state(cls, state: Mapping[str, np.ndarray]) -> Self:
        head = Head(str(state["task"]), state["coef"], state["intercept"], state["offsets"], state.get("thresholds"))
        return cls(head, float(state["score"]), str(state["chosen"]), tuple(state["notes"].tolist()))


def fit_probe(
    spec: ProbeSpec,
    features: Rows,
    target: Target,
    train_rows: np.ndarray,
    groups: np.ndarray | None,
    metric: Metric,
    seed: int = 0,
    device: Device = None,
) -> Fitted:
    """Fit a probe, with its hyperparameter, calibration and thresholds chosen for `metric` on inner folds.

    Args:
        spec: The probe.
        features: A row for each of `train_rows`.
        target: The whole dataset's target.
        train_rows: Rows of `target`, none of them missing.
        groups: A code for every row of `target`, which the inner folds keep whole; or None.
        metric: What to tune for.
        seed, device: Passed to the estimator if it takes them.

    Returns:
        The probe, whose `answer(features)` gives `Answers`.

    Example:
        >>> fitted = fit_probe(ProbeSpec.parse("linear"), x, target, rows, None, metric)  # doctest: +SKIP
        >>> fitted.answer(new_x).predicted  # doctest: +SKIP
    """
    known = target.take(train_rows)
    if target.task.has_classes and np.ptp(known.values) == 0:
        return _always(known, features.shape[1])
    defaults: dict[str, object] = {"random_state": seed, "device": device}
    if spec.built_in:
        defaults |= {"class_weight": "balanced" if metric.balanced else None, "scoring": _scoring(metric, known)}
    estimator = spec.estimator(target.task.name, **defaults)
    extra = {}
    if groups is not None and "groups" in inspect.signature(estimator.fit).parameters:
        extra["groups"] = groups[train_rows]
    estimator.fit(features if spec.built_in else np.asarray(features), known.values, **extra)

    held_out = getattr(estimator, "held_out_", None)
    if spec.kind == "linear":
        model: Head | Classifier = _head(estimator, known, metric)
    else:
        model = Classifier(estimator, len(target.names), spec.built_in, metric.needs_probabilities)
        if held_out is not None:
            chances = _widened(held_out[1], estimator.classes_, len(target.names))
            model = replace(model, thresholds=_thresholds(metric, known.take(held_out[0]), chances))
    settings = {name: getattr(estimator, f"{name}_", None) for name in ("k", "C", "alpha")}
    chosen = ", ".join(f"{name}={value:g}" for name, value in settings.items() if isinstance(value, int | float))
    return Fitted(model, getattr(estimator, "cv_score_", nan), chosen, tuple(getattr(estimator, "notes_", ())))


def _scoring(metric: Metric, known: Target) -> Scoring | None:
    """The metric as the probes' tuning calls it. They tune for plain or balanced accuracy by themselves."""
    if metric.name in ("top1", "balanced"):
        return None
    one_class = known.task.has_classes
    classes = np.unique(known.values) if one_class else None

    def scoring(values: np.ndarray, outputs: np.ndarray) -> tuple[float, np.ndarray]:
        if classes is not None:
            values, outputs = classes[values], _widened(outputs, classes, len(known.names))
        truth = replace(known, values=values, known=np.ones(len(values), bool))
        answers = Answers(outputs)
        if known.names:
            predicted = decisions(outputs, _thresholds(metric, truth, outputs), one_class)
            answers = Answers.from_probabilities(outputs, predicted, likeliest(outputs) if one_class else None)
        try:
            value, influence, _ = metric.measure(truth, answers)
        except InputError:
            return nan, np.zeros(len(values))
        return (value, influence) if metric.higher_is_better else (-value, -influence)

    return scoring


def _thresholds(metric: Metric, truth: Target, probabilities: np.ndarray) -> np.ndarray | None:
    try:
        return metric.thresholds(truth, probabilities)
    except InputError:
        return None


def _head(estimator: BaseEstimator, known: Target, metric: Metric) -> Head:
    """The linear estimator with its calibration folded into the coefficients."""
    task, one_class = known.task.name, known.task.has_classes
    coef, intercept = np.atleast_2d(estimator.coef_).astype(float), np.atleast_1d(estimator.intercept_).astype(float)
    if not known.names:
        return Head(task, coef, intercept, np.zeros(1))

    # A logit is what the probe would say with no image, plus the image's evidence. Only the evidence is rescaled.
    columns = estimator.classes_ if one_class else np.arange(len(known.names))
    prior = log_odds(guess(known, 1).need("probabilities")[0, columns], one_class)
    blind = 0 * prior if getattr(estimator, "class_weight", None) == "balanced" else prior
    scale, thresholds = 1.0, None
    if estimator.held_out_ is not None:
        truth, evidence = known.take(estimator.held_out_[0]), log_odds(estimator.held_out_[1], one_class) - blind
        scale = calibration_scale(evidence, prior, columns.searchsorted(truth.values) if one_class else truth.values)
        logits = prior + scale * evidence
        chances = _widened(softmax(logits, axis=1), columns, len(known.names)) if one_class else expit(logits)
        thresholds = _thresholds(metric, truth, chances)
        if thresholds is None and not one_class:
            thresholds = _thresholds(get_metric("f1"), truth, chances)

    size = len(known.names)
    head = Head(task, np.zeros((size, coef.shape[1])), np.full(size, -np.inf), np.zeros(size), thresholds)
    head.coef[columns] = scale * coef
    head.intercept[columns] = prior + scale * (intercept - blind)
    head.offsets[columns] = scale * blind - prior
    return head


def _always(known: Target, width: int) -> Fitted:
    size, only = len(known.names), known.values[0]
    head = Head(known.task.name, np.zeros((size, width)), np.where(np.arange(size) == only, 0, -np.inf), np.zeros(size))
    return Fitted(head, notes=(f"One fold trained on {known.names[only]!r} alone, and so always answers that.",))


def _widened(probabilities: np.ndarray, classes: np.ndarray, n_classes: int) -> np.ndarray:
    """With a column of zeros for each class that no training image had."""
    if len(classes) == n_classes:
        return probabilities
    wide = np.zeros((len(probabilities), n_classes), probabilities.dtype)
    wide[:, classes] = probabilities
    return wide
