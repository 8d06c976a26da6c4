"""Which model is best on this data, and how sure that is."""

from typing import Annotated

from pydantic import Field

from replens.analyses import Analysis, Findings, Fit, Missing, Trial, fits_of
from replens.analyses.describe.transfer import describe
from replens.core import registry
from replens.core.errors import joined
from replens.core.section import Record
from replens.evaluation import Score, baseline, decide, leaderboard_rows, rank_scores, verdict_rows


@registry.analyses.register("transfer", order=10, default=True)
class Transfer(Analysis):
    """Each model's scores under each probe, with intervals, paired tests, costs and the verdict."""

    probes: Annotated[list[str], Field(min_length=1)] | None = None
    """The verdict rests on the first. By default those of the task, and any that the user registered."""

    describe = staticmethod(describe)

    def obstacle(self, trial: Trial) -> str | None:
        return trial.lacks(labels=True)

    def fits(self, trial: Trial) -> list[Fit]:
        added = [entry.name for entry in registry.probes.added() if trial.probe(entry.name).supports(trial.target)]
        first, *others = dict.fromkeys(self.probes or [*trial.target.task.probes, *added])
        fits = fits_of(trial, first)
        for probe in others:  # only the deciding probe needs every draw of the folds
            fits += fits_of(trial.first_draw(), probe)
        return fits

    def measure(self, trial: Trial, found: Findings) -> None:
        scores: dict[str, dict[Fit, Score]] = {}
        for fit in self.fits(trial):
            score = _add_leaderboard_rows(found, fit)
            if isinstance(score, Score):
                scores.setdefault(fit.probe.name, {})[fit] = score
        if not scores:
            return
        deciding, *others = scores.values()
        for fit in deciding:
            _add_costs(found, trial, fit)
        _add_verdict(found, trial, deciding, others)


def _add_leaderboard_rows(found: Findings, fit: Fit) -> Score | Missing:
    found.headings.append(fit.heading)
    outputs = found.predict(fit)
    score = found.score(fit, outputs)
    if isinstance(score, Missing):
        found.add(fit.heading.row, score, fit.model, **fit.columns)
    elif not isinstance(outputs, Missing):
        for row in leaderboard_rows(fit.probe, fit.metrics[0], outputs):
            found.rows.append(row | fit.columns | {"model": fit.model.name, "epoch": fit.model.epoch})
    if fit.probe.tune_on_test:
        found.notes.append(f"{fit.probe.title} was tuned on the test labels, as the study asks, so it scores too high.")
    return score


def _add_costs(found: Findings, trial: Trial, fit: Fit) -> None:
    model = fit.model
    if model.stored is not None:
        return
    found.add("parameters", model.card.parameters, model)
    if model.card.operations:
        found.add("operations", model.card.operations, model)
    if speed := trial.cache.speed(model):
        found.add("images_per_second", speed, model, note=f"on this machine's {trial.cache.device.type}")


def _add_verdict(found: Findings, trial: Trial, deciding: dict[Fit, Score], others: list[dict[Fit, Score]]) -> None:
    first = next(iter(deciding))
    scores = _by_name(deciding)
    guess = baseline(trial.target, first.trial.split, first.metrics[0])
    costs = {fit.model.name: fit.model.card.operations for fit in deciding if fit.model.card.operations}
    verdict: Record = decide(
        scores, guess, first.heading.row, costs, metric=first.metrics[0], task=trial.target.task.name
    )
    epochs = {fit.model.name: fit.model.epoch for fit in deciding}
    for row in verdict_rows(first.probe, first.metrics[0], scores, guess):
        found.rows.append(row | {"target": "label", "epoch": epochs.get(str(row["model"]))})

    sentences = [verdict["sentence"]]
    for other in others:
        probe, ranking = next(iter(other)).probe, rank_scores(_by_name(other))
        if not probe.clusters and verdict["best"] in ranking.p_values and verdict["best"] not in ranking.contenders:
            sentences.append(f"However, {probe.title} favours {ranking.best} by more than noise.")
    if unscored := [model.name for model in trial.models if model.name not in scores]:
        sentences.append(f"This leaves out {joined(unscored)}, which could not be scored.")
    best = next(fit.model for fit in deciding if fit.model.name == verdict["best"])
    if layer := trial.layers.get(best.name):
        sentences.append(f"The features of {best.name} are taken from its layer {layer}.")
    verdict.update(sentence=" ".join(sentences), exportable=best.stored is None)
    found.verdict = verdict
    found.details["verdict"].append(verdict)
    found.details["metrics"] = [{"metric": metric} for metric in trial.target.task.shown(trial.target)]


def _by_name(scores: dict[Fit, Score]) -> dict[str, Score]:
    return {fit.model.name: score for fit, score in scores.items()}
