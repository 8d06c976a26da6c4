"""Which way of pretraining wins at each budget."""

from dataclasses import replace
from itertools import groupby, pairwise
from math import comb
from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveInt

from replens.analyses import Analysis, Findings, Fit, Trial, fits_of
from replens.analyses.describe.budget import describe
from replens.analyses.findings import shortfall
from replens.analyses.measuring import cka_of_pairs
from replens.core import registry
from replens.core.errors import listing
from replens.evaluation import Score, over_seeds, rank_scores
from replens.extraction.inputs import Need
from replens.models import Model
from replens.stats import ALPHA, holm

Curve = dict[int, tuple[Model, Score]]
"""One series' scores by epoch."""


@registry.analyses.register("budget", order=15, default=True)
class Budget(Analysis):
    """Transfer along pretraining: who leads when, what got worse, and how far the features drift."""

    probes: Annotated[list[str], Field(min_length=1)] | None = None
    """The answer rests on the first."""
    epochs: list[NonNegativeInt] | None = None
    """The checkpoints to score. By default all."""
    images: PositiveInt = 2_000
    """For CKA."""

    describe = staticmethod(describe)

    def obstacle(self, trial: Trial) -> str | None:
        epochs = sorted({model.epoch for model in trial.checkpoints if model.epoch is not None})
        if not epochs:
            return "it needs a run folder or a folder of checkpoints as a model"
        if not self._checkpoints(trial):
            return f"it was given epochs = {self.epochs}, but the checkpoints are of {listing(epochs, 12)}"
        return trial.lacks(labels=True)

    def fits(self, trial: Trial) -> list[Fit]:
        """Models that are no series are scored too, as levels to compare with."""
        plain = [model for model in trial.models if model.epoch is None]
        fits = []
        for probe in self.probes or trial.target.task.probes[:1]:
            for runs in self._checkpoints(trial):
                own = fits_of(trial, probe, runs)
                # Several pretraining runs are the seeds themselves, so each gets one probe.
                fits += own if len(runs) == 1 else [replace(fit, seeds=fit.seeds[:1]) for fit in own]
            fits += fits_of(trial, probe, plain)
        return fits

    def needs(self, trial: Trial) -> list[Need]:
        rows = trial.sample(self.images)
        return [trial.need(runs[0], rows) for runs in self._checkpoints(trial)]

    def measure(self, trial: Trial, found: Findings) -> None:
        for model, *_ in self._checkpoints(trial):
            found.details["units"].append({"model": model.name, "unit": model.unit})
            if model.flops is not None:
                found.add("flops", model.flops, model)
        fits = self.fits(trial)
        for probe, own in groupby(fits, lambda fit: fit.probe.name):
            if curves := _add_curves(found, list(own)):
                _add_leads(found, probe, curves)
                _add_setbacks(found, probe, curves)
        _add_drift(found, trial, self.needs(trial))
        if any(len(runs) > 1 for runs in self._checkpoints(trial)):
            note = "Each seed repeats the pretraining. Other analyses use the first run's last checkpoint."
        elif any(len(fit.seeds) > 1 for fit in fits):
            note = "Seeds repeat only the probe, so the bands leave out the luck of pretraining."
        else:
            note = "There is one pretraining run of each, so the tests are about these runs, not their recipes."
        found.notes.append(note)

    def _checkpoints(self, trial: Trial) -> list[list[Model]]:
        """For each series and each of its epochs in turn, the checkpoint of every run."""
        names = [model.name for model in trial.models]
        chosen = [each for each in trial.checkpoints if each.epoch is not None]
        chosen = [each for each in chosen if self.epochs is None or each.epoch in self.epochs]
        chosen.sort(key=lambda each: (names.index(each.name), each.epoch, each.replicate or 0))
        return [list(runs) for _, runs in groupby(chosen, lambda each: (each.name, each.epoch))]


def _add_curves(found: Findings, fits: list[Fit]) -> dict[str, Curve]:
    curves: dict[str, Curve] = {}
    for (name, epoch), runs in groupby(fits, lambda fit: (fit.model.name, fit.model.epoch)):
        predicted = found.predict_each(list(runs))
        if not predicted:
            continue
        fit, outputs = next(iter(predicted.items()))
        if len(predicted) > 1:
            outputs = over_seeds({run.model.replicate or 0: each for run, each in predicted.items()})
        score = found.add_scores(fit, outputs)
        if isinstance(score, Score) and epoch is not None:
            curves.setdefault(name, {})[epoch] = fit.model, score
            if seeds := len(score.by_seed):
                found.add(f"{fit.heading.row}_sd", score.seed_deviation, fit.model, target="label", n=seeds)
    return curves


def _add_leads(found: Findings, probe: str, curves: dict[str, Curve]) -> None:
    """At each epoch that all series share: the gaps, and p-values that are corrected over those epochs."""
    first, *others = curves
    shared = sorted(set.intersection(*map(set, curves.values())))
    units = {model.unit for curve in curves.values() for model, _ in curve.values()}
    if not others or not shared or len(units) > 1:
        return
    for name in others:
        for epoch in shared:
            model, score = curves[name][epoch]
            gap = score.minus(curves[first][epoch][1])
            found.add(f"{probe}_gap", gap, model, other=first, target="label", n=score.estimate().n)
    rankings = {epoch: rank_scores({name: curve[epoch][1] for name, curve in curves.items()}) for epoch in shared}
    leads = holm([max(p for name, p in each.p_values.items() if name != each.best) for each in rankings.values()])
    for epoch, p in zip(shared, leads, strict=True):
        found.add(f"{probe}_ahead_p_value", p, rankings[epoch].best, epoch=epoch, target="label")
    for name in curves:
        for epoch, p in zip(shared, holm([each.p_values[name] for each in rankings.values()]), strict=True):
            found.add(f"{probe}_behind_p_value", p, name, epoch=epoch, target="label")
    clear = [epoch for epoch, p in zip(shared, leads, strict=True) if p < ALPHA]
    for before, after in pairwise(clear):
        old, new = rankings[before].best, rankings[after].best
        if old != new:
            last_behind = max(epoch for epoch in shared if epoch < after and rankings[epoch].best != new)
            change = shared[shared.index(last_behind) + 1]
            found.add("lead_change", change, new, other=old, epoch=change, low=before, high=after, protocol=probe)


def _add_setbacks(found: Findings, probe: str, curves: dict[str, Curve]) -> None:
    """Add each checkpoint that is really worse than an earlier one."""
    comparisons = sum(comb(len(curve), 2) for curve in curves.values())
    for curve in curves.values():
        (peak, peak_score), *later = curve.values()
        for model, score in later:
            if score.oriented > peak_score.oriented:
                peak, peak_score = model, score
            elif rank_scores({"peak": peak_score, "later": score}).p_values["later"] * comparisons < ALPHA:
                drop = shortfall(score, peak_score)
                found.add(f"{probe}_drop", drop, model, other=f"{model.unit} {peak.epoch}", target="label")


def _add_drift(found: Findings, trial: Trial, needs: list[Need]) -> None:
    series = [list(own) for _, own in groupby(needs, lambda need: need.model.name)]
    for end, anchor in (("first", 0), ("last", -1)):
        pairs = [(need, own[anchor]) for own in series if len(own) > 1 for need in own]
        for (need, _), cka in cka_of_pairs(trial, pairs, debiased=True).items():
            found.add("cka", cka, need.model, other=f"its {end} checkpoint", n=len(need.inputs))
