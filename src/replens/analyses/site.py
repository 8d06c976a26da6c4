"""How each model does at a site that its probe has never seen."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from replens import store
from replens.analyses import Analysis, Findings, Fit, Standout, Trial, fits_of
from replens.analyses.describe.site import describe
from replens.core import registry
from replens.core.errors import InputError
from replens.evaluation import Outputs, Score, baseline, rank_scores, site_robustness, site_split
from replens.stats import Estimate

_MOST_SITES = 100


@registry.analyses.register("site", order=12, default=True)
class Site(Analysis):
    """Each site scored by a probe fitted on the others, and whether neighbours share a class or a site."""

    probe: str | None = None

    describe = staticmethod(describe)

    def obstacle(self, trial: Trial) -> str | None:
        if not trial.site:
            return "it needs a column that names each image's site (--site COLUMN)"
        count = _sites(trial).max() + 1
        if not 2 <= count <= _MOST_SITES:
            raise InputError(f"The site column {trial.site!r} has {count:,} values; 2 to {_MOST_SITES} are needed.")
        return trial.lacks(labels=True)

    def fits(self, trial: Trial) -> list[Fit]:
        by_site = replace(trial, split=site_split(trial.target, trial.split, _sites(trial)))
        unseen = [replace(fit, view="unseen site") for fit in fits_of(by_site, self.probe)]
        return fits_of(trial, self.probe) + unseen

    def measure(self, trial: Trial, found: Findings) -> None:
        scores, name = {}, f"unseen_site_{trial.metric.name}"
        slices = f"{trial.site}=" + trial.dataset.categories(str(trial.site))
        for fit in self.fits(trial):
            outputs = found.predict(fit)
            if not fit.view:
                found.add_scores(fit, outputs)
                if trial.target.task.has_classes:
                    robustness = found.attempt(fit.model.name, _robustness, trial, fit)
                    found.add("site_robustness", robustness, fit.model, target="label")
                continue
            score = found.score(fit, outputs, trial.metric)
            found.add(name, score, fit.model, target="label")
            if isinstance(score, Score) and isinstance(outputs, Outputs):
                scores[fit.model.name] = score
                found.add_slices(name, fit, outputs, trial.metric, slices)
        if scores:
            guess = baseline(trial.target, fit.trial.split, trial.metric)
            found.add("baseline", guess, target="label", view="unseen site")
            ranking = rank_scores(scores)
            found.standout = Standout("best at an unseen site", ranking.best, ranking.contenders, list(scores))


def _sites(trial: Trial) -> np.ndarray:
    """Each image's site as a code, -1 where it has none."""
    return pd.factorize(trial.dataset.categories(str(trial.site)), sort=True)[0]


def _robustness(trial: Trial, fit: Fit) -> Estimate:
    rows, cache = trial.split.used, trial.cache
    target, sites, groups = trial.target.take(rows), _sites(trial)[rows], trial.split.groups[rows]

    def compute() -> dict[str, ArrayLike]:
        return vars(site_robustness(cache.read(fit.training_need), target, sites, groups, cache.device))

    key = "site robustness", cache.key(fit.training_need), target.values, sites, groups
    return Estimate(**{name: value.item() for name, value in store.remembered("results", key, compute).items()})
