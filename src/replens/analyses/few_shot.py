"""How well each model does with only a few labels."""

from dataclasses import replace
from itertools import islice, product
from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import Field, PositiveInt
from scipy.stats import t as student

from replens.analyses import Analysis, Findings, Fit, Trial, fits_of
from replens.analyses.describe.few_shot import describe
from replens.core import registry
from replens.evaluation import Metric, Outputs, ProbeSpec, Score, over_seeds
from replens.stats import ALPHA, Estimate


@registry.analyses.register("few_shot", order=90)
class FewShot(Analysis):
    """The linear probe's score from 1, 5 and 10 training images a class, with its spread over draws."""

    shots: Annotated[list[PositiveInt], Field(min_length=1)] = [1, 5, 10]
    draws: Annotated[int, Field(ge=2)] = 5

    describe = staticmethod(describe)

    def obstacle(self, trial: Trial) -> str | None:
        if trial.target.task.name == "retrieve":
            return "retrieval fits nothing to labels"
        return trial.lacks(labels=True)

    def fits(self, trial: Trial) -> list[Fit]:
        """The draws of one model at one number of shots follow each other."""
        # So few labels cannot also choose C. The ridge's leave-one-out choice needs no more images.
        probe = ProbeSpec("linear", "linear", {} if trial.target.task.name == "regress" else {"C": 1.0})
        fits = []
        for shots in sorted(set(self.shots)):
            drawn = [_with_few_labels(trial, shots, draw) for draw in range(self.draws)]
            for model in trial.models:
                fits += [fits_of(each, probe, [model])[0] for each in drawn]
        return fits

    def measure(self, trial: Trial, found: Findings) -> None:
        fits = iter(self.fits(trial))
        for shots, model in product(sorted(set(self.shots)), trial.models):
            draws = list(islice(fits, self.draws))
            outputs = found.attempt(model.name, _outputs, draws)
            columns = {"target": "label", "protocol": f"{shots}-shot"}
            for metric in draws[0].metrics:
                score = found.score(draws[0], outputs, metric)
                found.add(f"few_shot_{metric.name}", found.attempt(model.name, _mean, score, metric), model, **columns)
                if metric is trial.metric and isinstance(score, Score):
                    found.add("few_shot_sd", score.seed_deviation, model, n=self.draws, **columns)
        if not trial.classifies:
            strata = len(np.unique(trial.target.strata[trial.split.used]))
            found.notes.append(f"A class here is one of {strata} groups of images with like targets.")
        fewest = min(pd.Series(trial.target.strata[fold.train]).value_counts().min() for fold in trial.split.folds)
        if fewest < max(self.shots):
            found.notes.append(f"A class with too few training images gives all it has; the smallest has {fewest}.")


def _with_few_labels(trial: Trial, shots: int, draw: int) -> Trial:
    split, folds = trial.split.first(), []
    for number, fold in enumerate(split.folds):
        shuffled = np.random.default_rng([trial.seeds[0], number, draw]).permutation(fold.train)
        place_in_class = pd.Series(shuffled).groupby(trial.target.strata[shuffled]).cumcount()
        folds.append(replace(fold, train=shuffled[place_in_class < shots]))
    return replace(trial, split=replace(split, folds=folds, rows=split.used))


def _outputs(draws: list[Fit]) -> Outputs:
    return over_seeds({draw: fit.outputs() for draw, fit in enumerate(draws)})


def _mean(score: Score, metric: Metric) -> Estimate:
    """The mean over draws, with an interval that covers both the test images and the draws."""
    mean = score.estimate()
    drawn = student.ppf(1 - ALPHA / 2, len(score.by_seed) - 1) * np.sqrt(score.seed_variance)
    low = mean.value - np.hypot(mean.value - mean.low, drawn)
    high = mean.value + np.hypot(mean.high - mean.value, drawn)
    if metric.format == "percent":
        low, high = max(low, 0), min(high, 1)
    return replace(mean, low=low, high=high)
