"""Labels that may be wrong, and images unlike the rest."""

from dataclasses import replace

import numpy as np

from replens.analyses import Analysis, Findings, Fit, Missing, Trial, fits_of
from replens.analyses.describe.suspects import describe
from replens.analyses.measuring import remembered
from replens.analyses.pictures import add_picture, label_text
from replens.core import registry
from replens.evaluation import Outputs, Score, baseline, make_split, rank_scores
from replens.extraction.inputs import Need
from replens.measures.outliers import find_outliers
from replens.measures.suspects import Suspects, suspect_label_sets, suspect_labels, suspect_numbers
from replens.stats import ALPHA

_GLARING = 0.995
_PICTURED = 36
_MOST_SEARCHED = 20_000


@registry.analyses.register("suspects", order=890, default=True)
class SuspectImages(Analysis):
    """Suspect labels and outliers, found by the top scorer's features."""

    probe: str | None = None
    everything: bool = False
    """Check every image by cross-validation, not only those that are tested anyway."""

    describe = staticmethod(describe)

    def fits(self, trial: Trial) -> list[Fit]:
        if not trial.labelled or trial.target.task.name == "retrieve":
            return []
        if self.everything:
            split = make_split(trial.target, keys=trial.pixels, copies=trial.split.groups, usable=trial.pixels != 0)
            trial = replace(trial, split=split)
        return fits_of(trial, self.probe)

    def needs(self, trial: Trial) -> list[Need]:
        rows = np.flatnonzero(trial.pixels) if self.everything else trial.sample(_MOST_SEARCHED)
        return [trial.need(model, rows) for model in trial.models]

    def measure(self, trial: Trial, found: Findings) -> None:
        predicted = found.predict_each(self.fits(trial))
        scores = {fit.model.name: found.score(fit, outputs, trial.metric) for fit, outputs in predicted.items()}
        usable = {name: score for name, score in scores.items() if isinstance(score, Score)}
        best = rank_scores(usable).best if usable else trial.models[0].name
        for fit, outputs in predicted.items():
            if fit.model.name == best and usable:
                _add_suspects(found, fit, outputs, usable[best])
        need = next(need for need in self.needs(trial) if need.model.name == best)
        rows = need.inputs.rows
        outliers = found.attempt(best, remembered, trial, find_outliers, need, groups=trial.split.groups[rows])
        if not isinstance(outliers, Missing):
            found.add("outliers", len(outliers[0]), best, n=len(rows))
            for at, score in zip(*outliers, strict=True):
                _flag(found, trial, "outlier", rows[at], "", score)


def _add_suspects(found: Findings, fit: Fit, outputs: Outputs, score: Score) -> None:
    trial = fit.trial
    lead = score.minus(baseline(trial.target, trial.split, trial.metric))
    if lead.p > ALPHA or (lead.value > 0) != trial.metric.higher_is_better:
        found.notes.append("No model beats the baseline, so none can tell which labels are wrong.")
        return
    suspects = _suspects(outputs)
    if suspects is not None:
        found.add("suspect_labels", len(suspects.positions), fit.model, target="label", n=len(outputs.rows))
        if outputs.target.names:
            found.add("glaring_labels", int(np.count_nonzero(suspects.scores > _GLARING)), fit.model, target="label")
            found.details["judge"].append({"right": np.mean(outputs.predicted == outputs.truth.values)})
        for at, strength, suggested in zip(*suspects, strict=True):
            row = outputs.rows[at]
            _flag(found, trial, "suspect_label", row, label_text(trial, row, suggested), strength)


def _suspects(outputs: Outputs) -> Suspects | None:
    """From the mean over all draws of the folds, which is steadier than any one."""
    truth, answers = outputs.truth.values, [run.answers for run in outputs.runs]
    if not outputs.target.names:
        return suspect_numbers(truth, np.mean([each.predicted for each in answers], axis=0))
    if outputs.probabilities is None:
        return None
    probabilities = np.mean([each.need("probabilities") for each in answers], axis=0)
    return (suspect_labels if outputs.target.task.has_classes else suspect_label_sets)(truth, probabilities)


def _flag(found: Findings, trial: Trial, finding: str, row: int, other: str, score: float) -> None:
    found.flag(trial.dataset.ids[row], finding, other, score)
    if len(found.details[finding]) < _PICTURED:
        label = label_text(trial, row)
        add_picture(found, trial, finding, row, f"labelled {label}, looks like {other}" if other else label)
