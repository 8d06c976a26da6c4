"""The SGD probe, which trains on fresh augmentations and so streams through the backbone."""

from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch

from replens import store
from replens.core.hashing import digest
from replens.core.progress import progress
from replens.evaluation import Answers, Fold, Outputs, out_of_sample
from replens.extraction.inputs import Inputs, Need
from replens.extraction.stream import Stream
from replens.probes.sgd import train_heads
from replens.views import get_view

if TYPE_CHECKING:
    from replens.analyses.fit import Fit

_STORED = ("predicted", "probabilities", "confidence", "ranked")


def streamed_outputs(fit: "Fit", seed: int) -> Outputs:
    """The heads of all the probe's layers train together, and the answers of each are remembered."""
    trial = fit.trial
    rows = trial.split.test[trial.target.known[trial.split.test]] if fit.rows is None else fit.rows
    tested = fit.tested_on or Inputs(trial.dataset, rows)

    def predict(fold: Fold, at: np.ndarray) -> Answers:
        key = _key(fit, seed, fold), tested.keys[at]
        arrays = store.remembered("results", key, partial(_answers, fit, seed, fold, tested.take(at)))
        return Answers(*(arrays[name][_layers(fit).index(fit.layer)] for name in _STORED))

    return out_of_sample(trial.split, trial.target, predict, rows)


def pending_passes(fit: "Fit") -> int:
    """The forward passes that the heads which are not yet trained will take."""
    passes = 0
    for seed in fit.seeds:
        for fold in fit.trial.split.folds:
            if not store.path("heads", _key(fit, seed, fold), ".safetensors").exists():
                passes += fit.probe.recipe()[0].epochs * len(fold.train) + len(fold.test)
    return passes


def _layers(fit: "Fit") -> list[str]:
    return list(fit.probe.layers) if fit.layer in fit.probe.layers else [fit.layer]


def _key(fit: "Fit", seed: int, fold: Fold) -> object:
    trial, (recipe, view) = fit.trial, fit.probe.recipe()
    features = [trial.cache.key(Need(fit.model, layer, Inputs(trial.dataset, fold.train))) for layer in _layers(fit)]
    return features, trial.target.values[fold.train], len(trial.target.names), asdict(recipe), get_view(view).key, seed


def _answers(fit: "Fit", seed: int, fold: Fold, tested: Inputs) -> store.Arrays:
    """The arrays of `Answers`, each with a first axis for the heads."""
    trial, recipe = fit.trial, fit.probe.recipe()[0]
    stream = Stream(trial.cache, fit.model, _layers(fit))
    batches = partial(_batches, fit, stream, fold.train[trial.target.known[fold.train]], seed)
    checkpoint = store.path("heads", _key(fit, seed, fold), ".safetensors")
    classes = len(trial.target.names)
    heads = train_heads(batches, classes, recipe, seed=seed, device=trial.cache.device, checkpoint=checkpoint)
    parts = []
    with torch.no_grad(), progress(f"{fit.model.name}: SGD probe, testing", len(tested), least=1_000) as advance:
        for span, features in stream.batches(tested, recipe.batch_size):
            parts.append([Answers.from_logits(logits.cpu().numpy()) for logits in heads(features)])
            advance(span.stop - span.start)
    by_head = [Answers.joined(list(own)) for own in zip(*parts, strict=True)]
    return {name: np.stack([answers.need(name) for answers in by_head]) for name in _STORED}


def _batches(
    fit: "Fit", stream: Stream, train: np.ndarray, seed: int, epoch: int
) -> Iterator[tuple[list[torch.Tensor], torch.Tensor]]:
    recipe, view = fit.probe.recipe()
    rows = np.random.default_rng([seed, epoch]).permutation(train)
    fresh = get_view(view, fit.model.card.image_size, digest(f"{seed} {epoch}".encode()) >> 32)
    with progress(f"{fit.model.name}: SGD probe, epoch {epoch + 1}", len(rows), least=1_000) as advance:
        for span, features in stream.batches(Inputs(fit.trial.dataset, rows, (fresh,)), recipe.batch_size):
            yield features, torch.from_numpy(fit.trial.target.values[rows[span]].astype(np.int64))
            advance(span.stop - span.start)
