"""What each model gets wrong, in pictures and curves."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from pydantic import PositiveInt
from sklearn.calibration import calibration_curve
from sklearn.metrics import average_precision_score, precision_recall_curve, roc_auc_score, roc_curve

from replens.analyses import Analysis, Findings, Fit, Trial, fits_of
from replens.analyses.describe.mistakes import describe
from replens.analyses.pictures import add_picture, label_text
from replens.core import registry
from replens.evaluation import Outputs, Target
from replens.models import Model

_PAIRS = 8
_MOST_CURVES = 6
"""Labels that get curves, and models that are drawn in them."""
_CURVE_POINTS = 60
_SCATTER_POINTS = 400
_MOST_CLASSES = 1_000


@registry.analyses.register("mistakes", order=14, default=True)
class Mistakes(Analysis):
    """Pictures of each model's mistakes, with per-class scores and the curves that suit the task."""

    probe: str | None = None
    pictures: PositiveInt = 400
    """About how many different images the section may show, over all models."""

    describe = staticmethod(describe)

    def obstacle(self, trial: Trial) -> str | None:
        return trial.lacks(labels=True)

    def fits(self, trial: Trial) -> list[Fit]:
        return fits_of(trial, self.probe)

    def measure(self, trial: Trial, found: Findings) -> None:
        predicted = found.predict_each(self.fits(trial))
        if trial.split.repeats > 1:
            found.notes.append("The pictures, confusions and curves are from the first draw of the folds.")
        scores = {fit: found.score(fit, outputs) for fit, outputs in predicted.items()}
        best_first = sorted(predicted, key=lambda fit: -getattr(scores[fit], "oriented", -np.inf))
        for place, fit in enumerate(best_first):
            outputs = predicted[fit]
            # The best model, which most readers will look at, gets a quarter of the pictures at least.
            allowance = max(self.pictures // len(predicted), self.pictures // 4 if place == 0 else _PAIRS)
            gallery = Gallery(found, trial, fit.model, per_kind=max(1, min(8, allowance // _PAIRS)))
            if outputs.neighbors is not None:
                _add_retrieved(gallery, outputs)
            elif trial.classifies:
                _add_confusions(gallery, outputs)
            elif trial.target.names:
                _add_wrong_labels(gallery, outputs)
            else:
                _add_residuals(gallery, outputs, drawn=place < _MOST_CURVES)
            if outputs.probabilities is not None and place < _MOST_CURVES:
                _add_curves(found, fit.model, outputs)


@dataclass(frozen=True)
class Gallery:
    """One model's pictures, by the kind of mistake."""

    found: Findings
    trial: Trial
    model: Model
    per_kind: int

    def add(self, mistake: str, image: int, caption: str, **more: object) -> None:
        add_picture(self.found, self.trial, "pictures", image, caption, model=self.model.name, mistake=mistake, **more)

    def add_surest(self, mistake: str, rows: np.ndarray, confidence: np.ndarray | None) -> None:
        """The mistakes that the probe was surest of."""
        order = np.arange(len(rows)) if confidence is None else np.argsort(-confidence, kind="stable")
        for at in order[: self.per_kind]:
            self.add(mistake, rows[at], "" if confidence is None else f"probability {confidence[at]:.0%}")


def _add_class_means(found: Findings, name: str, model: Model, truth: Target, values: np.ndarray) -> None:
    sizes, totals = np.bincount(truth.values), np.bincount(truth.values, values)
    for code in np.flatnonzero(sizes) if len(truth.names) <= _MOST_CLASSES else ():
        found.add(name, totals[code] / sizes[code], model, target="label", slice=truth.names[code], n=sizes[code])


def _add_confusions(gallery: Gallery, outputs: Outputs) -> None:
    found, model, names = gallery.found, gallery.model, outputs.target.names
    truth, predicted = outputs.truth.values, outputs.predicted
    sizes = np.bincount(truth)
    _add_class_means(found, "class_recall", model, outputs.truth, outputs.correct)
    wrong = (predicted != truth) & (predicted >= 0)
    pairs = Counter(zip(truth[wrong].tolist(), predicted[wrong].tolist(), strict=True))
    for (real, taken), count in pairs.most_common(_PAIRS):
        found.add("confusions", count, model, target="label", slice=names[real], other=names[taken], n=sizes[real])
        these = (truth == real) & (predicted == taken)
        confidence = None if outputs.confidence is None else outputs.confidence[these]
        gallery.add_surest(f"{names[real]} taken for {names[taken]} ({count:,})", outputs.rows[these], confidence)


def _add_wrong_labels(gallery: Gallery, outputs: Outputs) -> None:
    truth, kinds = outputs.truth.values, []
    for label, name in enumerate(outputs.target.names):
        present, wrong = truth[:, label] == 1, outputs.predicted[:, label] != truth[:, label]
        kinds += [(f"{name} missed", label, wrong & present), (f"{name} seen wrongly", label, wrong & ~present)]
        if 0 < present.sum() < len(present) and outputs.probabilities is not None:
            columns = {"target": "label", "slice": name, "n": present.sum()}
            probability = outputs.probabilities[:, label]
            gallery.found.add("label_ap", average_precision_score(present, probability), gallery.model, **columns)
            gallery.found.add("label_auroc", roc_auc_score(present, probability), gallery.model, **columns)
    for mistake, label, these in sorted(kinds, key=lambda kind: -kind[2].sum())[:_PAIRS]:
        confidence = None if outputs.confidence is None else outputs.confidence[these, label]
        gallery.add_surest(f"{mistake} ({these.sum():,})", outputs.rows[these], confidence)


def _add_residuals(gallery: Gallery, outputs: Outputs, drawn: bool) -> None:
    truth, predicted = outputs.truth.values, outputs.predicted
    errors = predicted - truth
    gallery.found.add("largest_error", np.abs(errors).max(), gallery.model, target="label", n=len(errors))
    for mistake, signed in (("too low", -errors), ("too high", errors)):
        for at in np.argsort(-signed, kind="stable")[: min(gallery.per_kind, np.sum(signed > 0))]:
            gallery.add(mistake, outputs.rows[at], f"said {predicted[at]:.3g}, true {truth[at]:.3g}")
    sample = np.random.default_rng(0).permutation(len(truth))[:_SCATTER_POINTS]
    for at in np.union1d(sample, [errors.argmin(), errors.argmax()]) if drawn else ():
        gallery.found.details["points"].append({"panel": gallery.model.name, "x": truth[at], "y": predicted[at]})


def _add_retrieved(gallery: Gallery, outputs: Outputs) -> None:
    """The queries with the lowest average precision, each with what it retrieved."""
    trial, answers = gallery.trial, outputs.runs[0].answers
    classes, precision = trial.target.values, answers.need("average_precision")
    _add_class_means(gallery.found, "class_map", gallery.model, outputs.truth, precision)
    order = np.argsort(precision, kind="stable")
    count = max(1, gallery.per_kind // 2)
    for kind, queries in (("hardest queries", order[:count]), ("typical queries", order[len(order) // 2 :][:count])):
        for number, at in enumerate(queries, 1):
            query, place = outputs.rows[at], f"query {number}"
            gallery.add(kind, query, f"query: {label_text(trial, query)}", row=place)
            for neighbor in answers.need("neighbors")[at]:
                if neighbor >= 0:
                    right = bool(classes[neighbor] == classes[query])
                    gallery.add(kind, neighbor, label_text(trial, neighbor), row=place, mark=right)


def _add_curves(found: Findings, model: Model, outputs: Outputs) -> None:
    """Calibration, and for two classes or several labels also ROC and precision-recall curves."""
    target, truth, answers = outputs.target, outputs.truth.values, outputs.runs[0].answers

    def add(curve: str, panel: str, x: np.ndarray, y: np.ndarray) -> None:
        for at in np.unique(np.linspace(0, len(x) - 1, _CURVE_POINTS).round().astype(int)):
            found.details[curve].append({"panel": panel, "model": model.name, "x": x[at].round(4), "y": y[at].round(4)})

    if not target.task.has_classes:
        labels = {label: truth[:, label] == 1 for label in np.argsort(-truth.sum(0), kind="stable")[:_MOST_CURVES]}
    else:
        labels = {} if target.positive is None else {target.positive: truth == target.positive}
    for label, present in labels.items():
        if 0 < present.sum() < len(present):
            probability = answers.need("probabilities")[:, label]
            false_rate, true_rate, _ = roc_curve(present, probability)
            precision, recall, _ = precision_recall_curve(present, probability)
            add("roc", f"finding {target.names[label]}", false_rate, true_rate)
            add("precision-recall", f"finding {target.names[label]}", recall[::-1], precision[::-1])
    right, confidence = (answers.predicted == truth).ravel(), answers.need("confidence").ravel().clip(0, 1)
    bins = int(np.clip(len(right) // 40, 2, 10))
    observed, stated = calibration_curve(right, confidence, n_bins=bins, strategy="quantile", pos_label=True)
    add("calibration", "", stated, observed)
