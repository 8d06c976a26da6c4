"""Where a model does badly although its average is good."""

from dataclasses import replace
from statistics import NormalDist

import numpy as np
import pandas as pd

from replens.analyses import Analysis, Findings, Fit, Standout, Trial, fits_of
from replens.analyses.describe.groups import describe
from replens.core import registry
from replens.core.errors import listing
from replens.core.section import Record
from replens.evaluation import Metric, Outputs, get_metric
from replens.stats import ALPHA, Estimate, accuracy


@registry.analyses.register("groups", order=120, default=True)
class Groups(Analysis):
    """The score in each slice of the data, the worst of them, and the mean weighted as in training."""

    probe: str | None = None

    describe = staticmethod(describe)

    def obstacle(self, trial: Trial) -> str | None:
        for column in trial.dataset.slices:
            trial.check_categorical("slice", column)
        return trial.lacks(labels=True) if trial.dataset.slices else "it needs a column to slice by (--slice COLUMN)"

    def fits(self, trial: Trial) -> list[Fit]:
        return fits_of(trial, self.probe)

    def measure(self, trial: Trial, found: Findings) -> None:
        predicted = found.predict_each(self.fits(trial))
        for column in trial.dataset.slices if predicted else ():
            _add_column(found, trial, predicted, column)


def _add_column(found: Findings, trial: Trial, predicted: dict[Fit, Outputs], column: str) -> None:
    slices = column + "=" + trial.dataset.categories(column).fillna("(none)")
    groups, metric = slices, trial.metric
    if trial.classifies:  # a group is then one label within a slice, as in Waterbirds, and is scored by plain accuracy
        groups, metric = "label=" + trial.dataset.column("label") + ", " + slices, get_metric("top1")
    trained = groups.iloc[np.unique(np.concatenate([fold.train for fold in trial.split.folds]))].value_counts()
    counts = _counts(found, trained, groups.iloc[trial.split.test].value_counts())
    worst = {}
    for fit, outputs in predicted.items():
        for each in fit.metrics:
            found.add(f"plain_{each.name}", each.score(outputs), fit.model, target="label", slice=column)
            if groups is not slices:
                found.add_slices(f"slice_{each.name}", fit, outputs, each, slices)
        if trial.classifies:
            _add_train_weighted(found, fit, outputs, groups.iloc[outputs.rows], trained, column)
        if scores := found.add_slices(f"slice_{metric.name}", fit, outputs, metric, groups):
            estimates = {name: score.estimate() for name, score in scores.items()}
            worst[fit.model.name] = _add_worst(found, fit, metric, estimates, column)
    if worst:
        found.details["slices"].append({"column": column, "metric": metric, "counts": counts})
        found.standout = _standout(worst, metric, column) or found.standout


def _counts(found: Findings, trained: pd.Series, tested: pd.Series) -> list[Record]:
    """The images of each group on each side."""
    counts = pd.DataFrame({"train": trained, "test": tested}).fillna(0).astype(int).sort_index()
    if untested := list(counts.index[counts["test"] == 0]):
        found.notes.append(
            f"No test image is in {listing(untested)}, so the worst group and the train-weighted mean leave that out."
        )
    return counts.reset_index(names="group").to_dict("records")


def _add_train_weighted(
    found: Findings, fit: Fit, outputs: Outputs, groups: pd.Series, trained: pd.Series, column: str
) -> None:
    tested = groups.value_counts()
    weights = (groups.map(trained).fillna(0) / groups.map(tested)).to_numpy(float)
    if weights.any():
        note = "" if trained.index.isin(tested.index).all() else "partial"
        estimate = accuracy(outputs.correct, outputs.design, weights)
        found.add("train_weighted_top1", estimate, fit.model, target="label", slice=column, note=note)


def _add_worst(found: Findings, fit: Fit, metric: Metric, estimates: dict[str, Estimate], column: str) -> Estimate:
    """The worst of many noisy scores is worse than it really is, so its better bound allows for their number.

    The row's note names the group that sets that bound, which is the one with the strongest evidence against it.
    """
    sign = 1 if metric.higher_is_better else -1
    widening = NormalDist().inv_cdf(1 - ALPHA / 2 / len(estimates)) / NormalDist().inv_cdf(1 - ALPHA / 2)
    at_best, at_worst = {}, []
    for name, each in estimates.items():
        low, high = sorted(np.nan_to_num([sign * each.low, sign * each.high], nan=np.inf))
        at_best[name] = sign * each.value + widening * (high - sign * each.value)
        at_worst.append(low)
    ceiling = 1 if metric.format == "percent" else np.inf
    low, high = sorted([sign * min(at_worst), sign * min(ceiling, *at_best.values())])
    lowest = min(estimates, key=lambda name: sign * estimates[name].value)
    worst = replace(estimates[lowest], low=low, high=high, note="")
    found.add(f"worst_slice_{metric.name}", worst, fit.model, target="label", slice=column, note=lowest)
    weakest = min(at_best, key=at_best.__getitem__)
    found.add(f"weakest_slice_{metric.name}", sign * at_best[weakest], fit.model, slice=column, note=weakest)
    return worst


def _standout(worst: dict[str, Estimate], metric: Metric, column: str) -> Standout | None:
    sign = 1 if metric.higher_is_better else -1
    best = max(worst, key=lambda name: sign * worst[name].value)
    close = [name for name, each in worst.items() if each.high >= worst[best].low and each.low <= worst[best].high]
    if len(close) == len(worst):
        return None
    return Standout(f"best on its worst {column} group", best, close, list(worst))
