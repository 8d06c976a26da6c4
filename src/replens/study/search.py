"""The search of `find`: many candidates are tried on growing samples, and a few finalists on all the images."""

import time
from dataclasses import replace

import numpy as np

from replens.analyses import Findings, Missing, Trial
from replens.analyses.describe import Evidence
from replens.analyses.describe.search import describe
from replens.analyses.findings import Failure
from replens.core.errors import InputError, ReplensError
from replens.core.progress import say
from replens.core.section import Record
from replens.extraction import FeatureCache, Need, Ranks, fill
from replens.models import Model
from replens.study import halving
from replens.study.estimate import Timer, Work, dataset_work
from replens.study.halving import FEWEST_FINALISTS, MOST_FINALISTS, Round, Standing
from replens.study.opening import OpenStudy
from replens.study.plan import Plan
from replens.study.trials import Selection, make_trial

_MOST_OF_UNSPLIT_DATA = 0.3
"""The share of the images that may choose the finalists, and so be lost to the test."""
_MOST_OF_THE_TIME = 0.4
_FEWEST_IMAGES = 40
_TIMED_IMAGES = 16
_BFLOAT16_SPEED_UP = 1.5
_REPORT_SECONDS = 2
_OVERRUN = 1.1
"""Estimates err high, and a finalist is a large step, so a plan may run this much over."""
_FEWEST_TEST_IMAGES = 60


class Search:
    """The state of one search. `order` holds the rows that its samples begin."""

    def __init__(self, trial: Trial, ranks: Ranks) -> None:
        if obstacle := trial.lacks(labels=True):
            raise InputError(f"A search cannot run on {trial.dataset.name}: {obstacle}.")
        self.trial, self.ranks = trial, ranks
        self.found, self.passes = Findings(""), 0
        split = trial.split
        rows = _by_content(trial, split.used if split.cross_validated else split.folds[0].train)
        share = _MOST_OF_UNSPLIT_DATA if split.cross_validated else 1
        self.order = halving.sampling_order(trial.target, split.groups, rows, share, trial.seeds[0])

    def run(self, opened: OpenStudy, plan: Plan, minutes: float | None) -> tuple[Trial, Findings]:
        """The finalists' trial, and the search's section. A time limit may leave fewer finalists and images."""
        if minutes and self.ranks.size > 1:
            raise InputError("--minutes needs one process, since ranks would not agree on the time. Leave it out.")
        deadline = opened.started + 60 * minutes if minutes else None
        final = self._final(opened, plan, self._select(deadline), deadline)
        return final, self._findings(final, opened.left_out)

    def work(self, timer: Timer) -> list[Work]:
        """Which models will go on is not known yet, so each is taken to be as slow as their mean."""
        trial, work = self.trial, []
        seconds = float(np.mean([timer.forward(trial, model) for model in trial.networks] or 0))
        rounds = [*self._rounds(len(trial.models)), Round(len(trial.split.used), 0)]
        for each, (models, passes) in zip(rounds, halving.workload(len(trial.models), rounds), strict=True):
            who = f"up to {models} on {each.images:,} images"
            work.append(Work(trial.dataset.name, who, passes, 0, passes * seconds))
        return work

    def _rounds(self, candidates: int, scale: float = 1.0) -> list[Round]:
        classes = len(self.trial.target.names) if self.trial.target.task.has_classes else 0
        return halving.schedule(candidates, len(self.order), classes, scale)

    def _select(self, deadline: float | None) -> Selection:
        """The finalists with their layers, and the images that chose them."""
        models, rounds = self.trial.models, self._rounds(len(self.trial.models))
        if deadline is not None:
            models, rounds = self._within(_MOST_OF_THE_TIME * (deadline - time.monotonic()))
        cache = self._cache_for(len(models), rounds)
        seen = 0
        for number, this_round in enumerate(rounds, 1):
            rows = np.sort(self.order[: this_round.images])
            say(f"Round {number} of {len(rounds)}: {len(models)} models on {len(rows):,} images.")
            standings = self._standings(cache, models, rows)
            going_on = halving.survivors(standings, this_round, last=number == len(rounds))
            if not going_on:
                raise ReplensError("\n  ".join(["No model could be scored.", *self.found.notes]))
            self._record(number, len(rows), standings, going_on)
            self.passes += len(models) * (len(rows) - seen)
            models, seen = [model for model in models if model.name in going_on], len(rows)
        self.passes -= len(models) * seen if cache is self.trial.cache else 0  # the finalists' passes are used again
        layers = {name: standings[name].layer for name in going_on}
        return Selection(layers, chose=np.isin(np.arange(len(self.trial.dataset)), rows))

    def _final(self, opened: OpenStudy, plan: Plan, chosen: Selection, deadline: float | None) -> Trial:
        """Finalists are dropped, and then images, until the rest of the study fits the time."""
        selection, timer, share = chosen, Timer(), 1.0
        while True:
            trial = make_trial(opened, plan.spec, self.trial.dataset, True, selection)
            if deadline is None:
                return trial
            steps = [step for step in plan.steps if not step.obstacle(trial)]
            needed = sum(each.seconds for each in dataset_work(Plan(plan.spec, trial, steps), timer, disk=False))
            left = deadline - time.monotonic() - _REPORT_SECONDS
            if needed <= _OVERRUN * left:
                return trial
            if len(selection.layers) > FEWEST_FINALISTS:
                *kept, (dropped, _) = selection.layers.items()
                self.found.notes.append(f"There was no time for {dropped} in the final.")
                selection = replace(selection, layers=dict(kept))
            elif len(trial.split.test) > _FEWEST_TEST_IMAGES and share > 1 / len(trial.dataset):
                share *= float(np.clip(left / needed, 0.5, 0.9))
                selection = replace(selection, affordable=_affordable(self.trial, chosen, share))
            else:
                return trial

    def _findings(self, final: Trial, left_out: dict[str, str]) -> Findings:
        """The search's section, once `final` has said how many images the finalists get."""
        found, images = self.found, len(self.trial.split.used)
        found.add("candidates", len(self.trial.models))
        found.add("finalists", len(final.models), n=len(final.split.test))
        found.add("passes", self.passes + len(final.models) * len(final.split.used))
        found.add("passes_to_try_all", len(self.trial.models) * images)
        found.notes += [f"{name} was left out. {reason}" for name, reason in left_out.items()]
        if len(final.split.used) < images:
            found.notes.append(
                f"To keep to the time, the finalists saw {len(final.split.used):,} of {images:,} images."
            )
        metric = halving.quick_metric(self.trial.target, self.trial.metric)
        return found.described(describe(Evidence(found.rows, found.details, metric)))

    def _standings(self, cache: FeatureCache, models: list[Model], rows: np.ndarray) -> dict[str, Standing]:
        trial, standings = self.trial, {}
        needs = {model: self._needs(model, rows) for model in models}
        every_need = [need for own in needs.values() for need in own]
        errors = fill(cache, trial.dataset, every_need, ranks=self.ranks).failed
        for model, own in needs.items():
            if error := errors.get(model.card.fingerprint):
                self.found.failures.append(Failure.of(model.name, error))
                continue
            scores = {}
            for need in own:
                arguments = cache.read(need), trial.target, rows, trial.split.groups, trial.metric, cache.device
                score = self.found.attempt(model.name, halving.quick_score, *arguments)
                if not isinstance(score, Missing):
                    scores[need.layer] = score
            if scores:
                standings[model.name] = halving.best_layer(scores)
        return standings

    def _needs(self, model: Model, rows: np.ndarray) -> list[Need]:
        """The default features and the two stages before the last, which one pass gives together."""
        earlier = [] if model.name in self.trial.layers else model.card.stage_taps()[-3:-1]
        return [self.trial.need(model, rows, layer) for layer in ("", *reversed(earlier))]

    def _record(self, number: int, images: int, standings: dict[str, Standing], going_on: list[str]) -> None:
        leader = going_on[0]
        name = f"search_{halving.quick_metric(self.trial.target, self.trial.metric).name}"
        for model, each in standings.items():
            columns: Record = {"target": "label", "layer": each.layer, "protocol": f"round {number}", "n": images}
            self.found.add(name, each.score, model, note="" if model in going_on else "dropped", **columns)
            if model != leader:
                self.found.add("search_gap", each.score.minus(standings[leader].score), model, other=leader, **columns)

    def _within(self, seconds: float) -> tuple[list[Model], list[Round]]:
        """Smaller samples if the rounds would take longer than this, and then fewer of the slowest models."""
        trial, started = self.trial, time.monotonic()
        first = np.sort(self.order[:_TIMED_IMAGES])
        untimed = [model for model in trial.models if not trial.cache.speed(model)]
        fill(trial.cache, trial.dataset, [need for model in untimed for need in self._needs(model, first)])
        seconds -= time.monotonic() - started
        costs = {model: 1 / (trial.cache.speed(model) or np.inf) for model in trial.models}
        models, scale = sorted(costs, key=costs.__getitem__), 1.0
        while True:
            rounds = self._rounds(len(models), scale)
            if _passes(len(models), rounds) * np.mean([costs[model] for model in models]) <= seconds:
                break
            if rounds[0].images > max(_FEWEST_IMAGES, 2 * len(trial.target.names)):
                scale *= 0.8
            elif len(models) > MOST_FINALISTS:
                self.found.notes.append(f"{models.pop().name} was left out: it is too slow for the time given.")
            else:
                break
        return [model for model in trial.models if model in models], rounds

    def _cache_for(self, candidates: int, rounds: list[Round]) -> FeatureCache:
        """bfloat16, if the processor has it and it saves more than the finalists' repeating their passes costs."""
        from replens.models.network import has_fast_bfloat16  # it imports timm, which a cached run does without

        cache = self.trial.cache
        saved = _passes(candidates, rounds) * (1 - 1 / _BFLOAT16_SPEED_UP)
        suits = cache.device.type == "cpu" and cache.precision == "float32" and has_fast_bfloat16(cache.device)
        return replace(cache, precision="bfloat16") if suits and saved > MOST_FINALISTS * rounds[-1].images else cache


def _affordable(trial: Trial, chosen: Selection, share: float) -> np.ndarray:
    """The search's own images, and a share of the others on each side. A larger share holds every smaller one."""
    split, mask = trial.split, chosen.chose.copy()
    for rows in [split.used] if split.cross_validated else [split.folds[0].train, split.test]:
        rows = _by_content(trial, rows[~np.isin(split.groups[rows], split.groups[chosen.chose])])
        if len(rows):
            order = halving.nested_order(trial.target, split.groups, rows, trial.seeds[0])
            mask[halving.beginning(order, split.groups, max(_FEWEST_TEST_IMAGES, round(share * len(rows))))] = True
    return mask


def _by_content(trial: Trial, rows: np.ndarray) -> np.ndarray:
    """So that no file's name or place decides a sample."""
    return rows[np.argsort(trial.pixels[rows], kind="stable")]


def _passes(candidates: int, rounds: list[Round]) -> int:
    return sum(passes for _, passes in halving.workload(candidates, rounds))
