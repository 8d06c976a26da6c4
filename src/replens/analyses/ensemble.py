"""Which two models are best used together."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from typing import Annotated, Self

import numpy as np
from pydantic import Field, PositiveInt
from sklearn.preprocessing import normalize

from replens import store
from replens.analyses import Analysis, Findings, Fit, Trial, fits_of
from replens.analyses.describe.ensemble import describe
from replens.compute.splits import stratified_sample
from replens.core import registry
from replens.core.errors import joined
from replens.core.features import Features
from replens.evaluation import RETRIEVAL, Answers, Fold, Outputs, ProbeSpec, Split, evaluate, fit_probe, out_of_sample
from replens.stats import rank_scores

Together = tuple[Fit, ...]


@registry.analyses.register("ensemble", order=100)
class Ensemble(Analysis):
    """The best pair of models with their features joined, tested against the best single model."""

    candidates: Annotated[int, Field(ge=2)] = 5
    """Pairs are formed among this many models, the best alone inside the training data."""
    images: PositiveInt = 4_000
    """How many training images the choice is made on."""

    describe = staticmethod(describe)

    def obstacle(self, trial: Trial) -> str | None:
        return trial.lacks(labels=True, models=2)

    def fits(self, trial: Trial) -> list[Fit]:
        """Single models are probed as the pair is: by the task's own probe, whatever the study has set."""
        name = trial.target.task.probes[0]
        probe = ProbeSpec(name if name not in trial.probes else f"default {name}", name)
        return fits_of(trial.first_draw(), probe)

    def measure(self, trial: Trial, found: Findings) -> None:
        singles = found.predict_each(self.fits(trial))
        if len(singles) < 2:
            return
        chosen = [self._choose(list(singles), fold.train) for fold in trial.split.first().folds]
        pair = _outputs(chosen, next(iter(singles.values())))
        picks = Counter(" + ".join(fit.model.name for fit in each) for each in chosen)
        name = picks.most_common(1)[0][0]
        if len(picks) > 1:
            counts = joined(f"{each} in {count}" for each, count in picks.most_common())
            found.notes.append(f"Each fold chose its own pair, and the score is of those choices: {counts}.")
        scores = {fit.model.name: trial.metric.score(outputs) for fit, outputs in singles.items()}
        best = rank_scores(scores).best
        single = next(fit for fit in singles if fit.model.name == best)
        for metric in single.metrics:
            found.add(f"pair_{metric.name}", metric.score(pair), name, target="label")
            found.add(f"single_{metric.name}", metric.score(singles[single]), best, target="label")
        gain = trial.metric.score(pair).minus(scores[best])
        found.add("pair_gain", gain, name, other=best, target="label", n=len(pair.rows))
        found.add("pair_p_value", gain.p, name, other=best, target="label")

    def _choose(self, fits: list[Fit], train: np.ndarray) -> Together:
        if len(fits) == 2:
            return tuple(fits)
        trial = fits[0].trial
        strata = trial.target.strata[train]
        rows = train[stratified_sample(strata, None, max(self.images, 5 * strata.max()), trial.seeds[0])]
        merit = partial(_merit, rows=rows)
        if len(fits) > self.candidates:
            shortlist = sorted(fits, key=lambda fit: -merit((fit,)))[: self.candidates]
            fits = [fit for fit in fits if fit in shortlist]
        return max(combinations(fits, 2), key=merit)


def _merit(together: Together, rows: np.ndarray) -> float:
    """How well these models do together among training images alone."""
    fit = together[0]
    trial = fit.trial

    def compute() -> dict[str, float]:
        groups, device, features = trial.split.groups, trial.cache.device, partial(Joined.of, together)
        if fit.probe.kind == RETRIEVAL:
            split = Split([Fold(rows, rows)], groups)
            outputs = evaluate(fit.probe, features(split.used), trial.target, split, trial.metric, device=device)
            return {"merit": trial.metric.score(outputs).value}
        fitted = fit_probe(fit.probe, features(rows), trial.target, rows, groups, trial.metric, fit.seeds[0], device)
        return {"merit": np.nan_to_num(fitted.validation_score, nan=-np.inf)}

    key = ("merit", _key(together), rows, trial.split.key, trial.target.values, trial.metric.name, fit.seeds[0])
    built_in = registry.metrics.entry(trial.metric.name).built_in
    return float(store.remembered("results", key if built_in else None, compute)["merit"])


def _outputs(chosen: list[Together], single: Outputs) -> Outputs:
    """The answers of each fold's own pair, on the images that a single model answered."""
    fit = chosen[0][0]
    trial = fit.trial

    def predict(fold: Fold, at: np.ndarray) -> Answers:
        together = chosen[fold.number]
        arguments = fit.probe, Joined.of(together, trial.split.used), trial.target, trial.split, trial.metric
        seed, device = fit.seeds[0], trial.cache.device
        return evaluate(*arguments, seed=seed, device=device, rows=single.rows[at], key=_key(together)).runs[0].answers

    return replace(single, runs=out_of_sample(trial.split, trial.target, predict, single.rows).runs)


def _key(together: Together) -> list[str]:
    return [fit.trial.cache.key(fit.training_need) for fit in together]


@dataclass(frozen=True)
class Joined:
    """Several models' features side by side, read a block at a time."""

    parts: list[Features]
    unit_length: bool
    """For a search by cosine, where the longer part would otherwise drown the other."""

    @classmethod
    def of(cls, together: Together, rows: np.ndarray) -> Self:
        parts = [fit.trial.features(fit.model, rows, fit.layer) for fit in together]
        return cls(parts, together[0].probe.kind == RETRIEVAL)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.parts[0]), sum(part.shape[1] for part in self.parts)

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, parts=[part.take(rows) for part in self.parts])

    def __getitem__(self, rows: np.ndarray | slice) -> np.ndarray:
        return np.hstack([normalize(part[rows]) if self.unit_length else part[rows] for part in self.parts])
