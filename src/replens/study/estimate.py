"""What a study still has to do, and about how long that takes and how much disk it needs."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image

from replens.analyses import Fit, Trial
from replens.analyses.streamed import pending_passes
from replens.core.errors import InputError
from replens.evaluation import RETRIEVAL, STREAMED, fit_probe
from replens.extraction import Need
from replens.extraction.pending import pending
from replens.extraction.workers import worker_count
from replens.models import Model
from replens.study.plan import Plan

_TRAINING_COST = 3
"""A training step costs about this many forward passes."""
_TIMED_ROWS = 1_000
_TIMED_IMAGES = 8


@dataclass
class Work:
    """What is pending for one model on one dataset. The time covers decoding, passes, probes and measures."""

    dataset: str
    model: str
    passes: int = 0
    fits: int = 0
    seconds: float = 0
    disk: int = 0


def dataset_work(plan: Plan, timer: "Timer", disk: bool = True) -> list[Work]:
    trial = plan.trial
    work = {model.name: Work(trial.dataset.name, model.name) for model in trial.models}
    needs = [need for step in plan.steps for need in step.needs(trial)]
    for dataset in dict.fromkeys(need.inputs.dataset for need in needs):
        jobs = pending(trial.cache, dataset, needs).jobs
        for job in jobs:
            own = work[job.model.name]
            own.passes += job.passes
            own.seconds += job.passes * (timer.forward(trial, job.model) + timer.decoding(trial) / len(jobs))
            own.disk += int((4 * _widths(job.model, job.taps)[job.cells["tap"]] + 8).sum()) if disk else 0
    fits = [fit for step in plan.steps for fit in step.fits(trial)]
    for fit in {_identity(fit): fit for fit in fits if not fit.is_remembered()}.values():
        own = work[fit.model.name]
        own.fits += len(fit.trial.split.folds) * len(fit.seeds)
        if fit.probe.kind == STREAMED:
            own.passes += pending_passes(fit)
            own.seconds += pending_passes(fit) * timer.forward(trial, fit.model)
        else:
            own.seconds += timer.probe(fit)
    for step in plan.steps:
        for need in step.analysis.needs(step.narrowed(trial)):
            work[need.model.name].seconds += timer.measure(need)
    return list(work.values())


def _identity(fit: Fit) -> tuple[object, ...]:
    """Equal for fits that train the same probes."""
    features = fit.trial.cache.key(fit.training_need)
    return features, fit.probe.kind, str(fit.probe.options), fit.trial.target.name, fit.trial.split.key


def _widths(model: Model, taps: list[str]) -> np.ndarray:
    if taps == [""]:
        return np.array([model.card.width])
    return np.array([output.flatten(1).shape[1] for output in model.open(taps, images=1)(_blank(model, 1))])


def _blank(model: Model, count: int) -> np.ndarray:
    return np.stack([model.prepare(Image.new("RGB", (256, 256), "gray"))] * count)


class Timer:
    """Times a little of each kind of work, once."""

    def __init__(self) -> None:
        self._seconds: dict[object, float] = {}

    def forward(self, trial: Trial, model: Model) -> float:
        """The seconds that one image takes through the model: as when it last ran, or else in one batch now."""
        key = (model.card.architecture, model.card.parameters, model.input_key)
        if speed := trial.cache.speed(model):
            return 1 / speed
        if key not in self._seconds:
            network = model.open([""], trial.cache.device, trial.cache.precision)
            batch = _blank(model, network.batch_size)
            network(batch)
            self._timed(key, lambda: network(batch)[0].cpu(), len(batch))
        return self._seconds[key]

    def pretraining(self, trial: Trial, model: Model, images: int) -> Work:
        seconds = _TRAINING_COST * images * self.forward(trial, model) if images else 0
        return Work("pretraining (then each snapshot costs as its row below)", model.name, images, 0, seconds)

    def decoding(self, trial: Trial) -> float:
        """The seconds to decode one image, shared among the workers."""
        rows = np.linspace(0, len(trial.dataset) - 1, _TIMED_IMAGES).astype(int)
        units = _TIMED_IMAGES * worker_count(trial.cache.device)
        return self._timed(trial.dataset, lambda: [trial.dataset.images.open(row) for row in rows], units)

    def probe(self, fit: Fit) -> float:
        """The seconds for all its folds and seeds, scaled from one fit to made-up features of as many columns."""
        trial, width = fit.trial, fit.model.card.width
        if fit.probe.kind == RETRIEVAL:
            return self.measure(fit.training_need)
        train = trial.split.folds[0].train
        rows = train[trial.target.known[train]][:_TIMED_ROWS]
        rng, strata = np.random.default_rng(0), trial.target.strata[rows]
        noise, means = rng.normal(size=(len(rows), width)), rng.normal(size=(strata.max() + 1, width)) / 8
        features = (noise + means[strata]).astype(np.float32)
        arguments = fit.probe, features, trial.target, rows, None, fit.metrics[0], 0, trial.cache.device
        key = (trial.dataset, trial.target.name, fit.probe.name, width, len(rows))
        a_row = self._timed(key, lambda: fit_probe(*arguments), len(rows))
        return a_row * len(fit.seeds) * sum(len(fold.train) for fold in trial.split.folds)

    def measure(self, need: Need) -> float:
        """The seconds to compare every row of these features with every other, which is what most measures cost."""
        square = torch.ones(512, 512)
        return self._timed("product", lambda: square @ square, 512**3) * len(need.inputs) ** 2 * need.model.card.width

    def _timed(self, key: object, work: Callable[[], object], units: int) -> float:
        if key not in self._seconds:
            start = time.perf_counter()
            with suppress(InputError):  # the run itself says what is wrong
                work()
            self._seconds[key] = (time.perf_counter() - start) / units
        return self._seconds[key]
