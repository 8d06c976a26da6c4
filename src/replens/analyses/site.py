"""How each model does at a site that its probe has never seen."""

from dataclasses import replace

import numpy as np
import pandas as pd

from replens.analyses.analysis import Analysis
from replens.analyses.describe.site import describe
from replens.analyses.findings import Findings, Missing, Standout
from replens.analyses.fit import Fit, fits_of
from replens.analyses.trial import Trial
from replens.core import registry
from replens.core.errors import InputError
from replens.evaluation import Outputs, Score, baseline, rank_scores, site_robustness, site_split

_MOST_SITES = 100


@registry.analyses.register("site", order=12, default=True)
class Site(Analysis):
    """Each site scored by a probe fitted on the others, and whether neighbours share a class or a site."""

    probe: str | None = None

    describe = staticmethod(describe)

    def obstacle(self, trial: Trial) -> str | None:
        if not trial.site:
            return "it needs a column that names each image's site (--site COLUMN)"
        count = len(_sites(trial)[1])
        if not 2 <= count <= _MOST_SITES:
            raise InputError(f"The site column {trial.site!r} has {count:,} values; 2 to {_MOST_SITES} are needed.")
        return trial.lacks(labels=True)

    def fits(self, trial: Trial) -> list[Fit]:
        by_site = replace(trial, split=site_split(trial.target, trial.split, _sites(trial)[0]))
        unseen = [replace(fit, view="unseen site") for fit in fits_of(by_site, self.probe)]
        return fits_of(trial, self.probe) + unseen

    def measure(self, trial: Trial, found: Findings) -> None:
        scores = {}
        for fit in self.fits(trial):
            outputs = found.predict(fit)
            if fit.trial is trial:
                found.add_scores(fit, outputs)
                _add_robustness(found, trial, fit)
                continue
            score = found.score(fit, trial.metric, outputs)
            name = f"unseen_site_{trial.metric.name}"
            found.add(name, score, fit.model, target="label")
            if isinstance(score, Score) and not isinstance(outputs, Missing):
                scores[fit.model.name] = score
                _add_each_site(found, fit, outputs, name)
        if scores:
            guess = baseline(trial.target, fit.trial.split, trial.metric)
            found.add("baseline", guess, target="label", view="unseen site")
            ranking = rank_scores(scores)
            found.standout = Standout("best at an unseen site", ranking.best, ranking.contenders, list(scores))


def _sites(trial: Trial) -> tuple[np.ndarray, pd.Index]:
    """Each image's site as a code, -1 where it has none, and the names that the codes stand for."""
    return pd.factorize(trial.dataset.categories(str(trial.site)), sort=True)


def _add_each_site(found: Findings, fit: Fit, outputs: Outputs, name: str) -> None:
    codes, sites = _sites(fit.trial)
    for code in np.unique(codes[outputs.rows]):
        where = f"{fit.trial.site}={sites[code]}"
        part = outputs.take(np.flatnonzero(codes[outputs.rows] == code))
        score = found.attempt(where, fit.trial.metric.score, part)
        found.add(name, score, fit.model, target="label", slice=where)


def _add_robustness(found: Findings, trial: Trial, fit: Fit) -> None:
    if not trial.target.task.has_classes:
        return
    rows = trial.split.used
    features = trial.cache.read(fit.training_need)
    arguments = features, trial.target.take(rows), _sites(trial)[0][rows], trial.split.groups[rows], trial.cache.device
    found.add("site_robustness", found.attempt(fit.model.name, site_robustness, *arguments), fit.model, target="label")
