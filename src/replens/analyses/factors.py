"""What else the features reveal about an image."""

from dataclasses import replace

import numpy as np

from replens.analyses import Analysis, Findings, Fit, Trial, fits_of
from replens.analyses.describe.factors import describe
from replens.core import registry
from replens.evaluation import Score, baseline, choose_metric, read_target


@registry.analyses.register("factors", order=130, default=True)
class Factors(Analysis):
    """A probe for each of several columns on the same features, against chance."""

    probe: str | None = None

    describe = staticmethod(describe)

    def obstacle(self, trial: Trial) -> str | None:
        return trial.lacks(labels=True) if trial.dataset.factors else "it needs a column to predict (--factor COLUMN)"

    def fits(self, trial: Trial) -> list[Fit]:
        fits = fits_of(trial, self.probe)
        for column in dict.fromkeys(trial.dataset.factors):
            values = trial.dataset.categories(column)
            if values.equals(trial.dataset.categories("label")):
                continue
            target = read_target(values.to_frame(), name=column)
            if target.task.has_classes:
                trial.check_categorical("factor", column)
            metric = choose_metric(target, None, trial.dataset.official)
            fits += fits_of(replace(trial, target=target, metric=metric), self.probe)
        return fits

    def measure(self, trial: Trial, found: Findings) -> None:
        firsts: dict[str, tuple[Fit, Score]] = {}
        for fit in self.fits(trial):
            score, target = found.add_scores(fit, found.predict(fit)), fit.trial.target
            if not isinstance(score, Score):
                continue
            first_fit, first_score = firsts.setdefault(target.name, (fit, score))
            if fit is not first_fit:
                columns = {"other": first_fit.model.name, "target": target.name, "n": score.estimate().n}
                found.add(f"{fit.probe.name}_gap", score.minus(first_score), fit.model, **columns)
                continue
            guess = baseline(target, fit.trial.split, fit.metrics[0])
            found.add("baseline", guess.estimate(), target=target.name)
            if fit.trial.classifies:
                truth = target.values[trial.split.test[target.known[trial.split.test]]]
                found.add("chance", np.bincount(truth).max() / len(truth), target=target.name, n=len(truth))
