"""The one fold loop: every test image is answered by a probe that never saw it, its copies or its group."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score
from torch import Tensor

from replens import store
from replens.compute.memory import Device
from replens.core import registry
from replens.core.errors import InputError
from replens.core.features import Rows
from replens.core.hashing import fingerprint
from replens.evaluation.fitting import Classifier, Fitted, fit_probe
from replens.evaluation.metric import Metric
from replens.evaluation.outputs import DEPTH, Answers, Outputs, Repetition
from replens.evaluation.probe_spec import RETRIEVAL, ProbeSpec
from replens.evaluation.retrieval import gallery_split, is_mutual, retrieved
from replens.evaluation.splits import Fold, Split
from replens.evaluation.target import Target
from replens.probes.knn import DEFAULT_KS
from replens.probes.matching import match_clusters
from replens.stats import Design

# Beyond this many, probabilities are kept only for a metric that needs them.
_MOST_PROBABILITIES = 5_000_000


def out_of_sample(
    split: Split, target: Target, predict: Callable[[Fold, np.ndarray], Answers], rows: np.ndarray | None = None
) -> Outputs:
    """Gather each fold's answers.

    Args:
        split: The folds.
        target: What is predicted. Rows where it is missing are dropped from each fold's training rows.
        predict: Given a fold and positions in `rows`, the answers there of a probe trained on `fold.train`.
        rows: The test rows to answer, by default all with a target. A row may repeat, and is then one unit.

    Returns:
        An answer for each of `rows` under each repeat.

    Example:
        >>> out_of_sample(split, target, lambda fold, at: Answers.from_classes(0 * at)).correct  # doctest: +SKIP
    """
    rows = split.test[target.known[split.test]] if rows is None else np.asarray(rows)
    if not len(rows):
        raise InputError(f"No test image has a value of {target.name!r}, so there is nothing to score.")
    if (split.fold[rows] < 0).any():
        raise InputError("Only the split's test rows can be answered out of sample.")
    runs, every = [], list[Answers]()
    for repeat in range(split.repeats):
        parts, places, numbers = [], [], np.empty(len(rows), np.int64)
        for fold in split.folds:
            at = np.flatnonzero(np.isin(rows, fold.test)) if fold.repeat == repeat else rows[:0]
            if len(at):
                parts.append(predict(replace(fold, train=fold.train[target.known[fold.train]]), at))
                places.append(at)
                numbers[at] = fold.number
        runs.append(Repetition(Answers.joined(parts).take(np.argsort(np.concatenate(places))), numbers, repeat))
        every += parts
    notes = [note for part in every for note in part.notes]
    chosen = Counter(part.chosen for part in every if part.chosen)
    extras = pd.DataFrame([dict(part.extras) for part in every]).mean().to_dict()
    commonest = ", ".join(setting for setting, _ in chosen.most_common(3))
    return Outputs(rows, target, split.design(rows), runs, list(dict.fromkeys(notes)), commonest, extras)


def evaluate(
    spec: ProbeSpec,
    features: Rows,
    target: Target,
    split: Split,
    metric: Metric,
    *,
    seed: int = 0,
    device: Device = None,
    tested: Rows | None = None,
    rows: np.ndarray | None = None,
    key: object = None,
    tested_key: object = None,
) -> Outputs:
    """Fit a probe on each fold and answer that fold's test images.

    Args:
        spec: The probe.
        features: A row for each of `split.used`.
        target, split: What is predicted, and the folds.
        metric: What the probe is tuned for.
        seed, device: Passed to the probe.
        tested: Other features to answer, such as those of altered images: a row for each of `rows`.
        rows: The test rows to answer; all by default.
        key, tested_key: The identities of `features` and `tested`. With them, fits and outputs are cached.

    Returns:
        The outputs. Rows with no target, and queries with nothing to find, are left out of them.

    Example:
        >>> metric.score(evaluate(ProbeSpec.parse("linear"), x, target, split, metric)).estimate()  # doctest: +SKIP
    """
    if not spec.supports(target):
        raise InputError(f"The probe {spec.name!r} does not suit the task {target.task.name!r}.")
    used, given = split.used, split.test if rows is None else np.asarray(rows)
    fit_key = _fit_key(spec, target, metric, seed, key)
    outputs_key = None if tested is not None and tested_key is None else _outputs_key(fit_key, split, given, tested_key)
    if spec.kind == RETRIEVAL:
        split = gallery_split(target, split)
    answerable = target.known[given] if spec.kind != RETRIEVAL else split.fold[given] >= 0
    asked = given[answerable]
    source, places = (features, used.searchsorted(asked)) if tested is None else (tested, np.flatnonzero(answerable))

    def predict(fold: Fold, at: np.ndarray) -> Answers:
        train, test = _take(features, used.searchsorted(fold.train)), _take(source, places[at])
        if spec.kind == RETRIEVAL:
            return retrieved(test, train, Fold(fold.train, asked[at]), target, split.groups, device)
        head_key = (fit_key, fold.train, split.groups) if spec.kind == "linear" and fit_key else None
        stored = store.recall("results", head_key) if head_key else None
        if stored:
            fitted = Fitted.from_state(stored)
        else:
            fitted = fit_probe(spec, train, target, fold.train, split.groups, metric, seed, device)
            if head_key:
                store.keep("results", head_key, fitted.state())
        answers = _answers(spec, fitted, test, target.values[asked[at]])
        too_many = len(asked) * len(target.names) > _MOST_PROBABILITIES and not metric.needs_probabilities
        return replace(answers, probabilities=None) if too_many and target.task.has_classes else answers

    state = store.recall("results", outputs_key) if outputs_key else None
    if state is None:
        state = out_of_sample(split, target, predict, asked).state()
        if outputs_key:
            store.keep("results", outputs_key, state)
    outputs = Outputs.from_state(state, target, split.design(asked))
    if spec.kind != RETRIEVAL:
        return outputs
    idle = np.count_nonzero(target.known[given] & ~answerable)
    notes = [f"{idle:,} queries sit out, having no image of their class to find."] if idle else []
    return replace(outputs, design=Design(outputs.design.groups), mutual=is_mutual(split), notes=notes)


def is_evaluated(
    spec: ProbeSpec,
    target: Target,
    split: Split,
    metric: Metric,
    *,
    seed: int = 0,
    rows: np.ndarray | None = None,
    key: object = None,
    tested_key: object = None,
) -> bool:
    """Whether `evaluate`, given the same arguments, would find its outputs in the cache."""
    given = split.test if rows is None else np.asarray(rows)
    outputs_key = _outputs_key(_fit_key(spec, target, metric, seed, key), split, given, tested_key)
    return outputs_key is not None and store.has("results", outputs_key)


def _fit_key(spec: ProbeSpec, target: Target, metric: Metric, seed: int, key: object) -> str | None:
    """None for a user's probe or metric, whose code may change unseen."""
    if key is None or not (spec.built_in and registry.metrics.entry(metric.name).built_in):
        return None
    truth = target.task.name, target.values, target.known, target.names, target.positive
    return fingerprint(key, spec.kind, spec.options, spec.tune_on_test, truth, metric.name, seed)


def _outputs_key(fit_key: str | None, split: Split, rows: np.ndarray, tested_key: object) -> object:
    return None if fit_key is None else (fit_key, split.key, rows, tested_key)


def _take(features: Rows, positions: np.ndarray) -> Rows:
    """Some rows, which stay unread if the features are lazy."""
    if isinstance(features, np.ndarray | Tensor) or not hasattr(features, "take"):
        return features[positions]
    return features.take(positions)


def _answers(spec: ProbeSpec, fitted: Fitted, features: Rows, truth: np.ndarray) -> Answers:
    """The probe's answers. The truth serves only to score clusters, unless the study asks to tune on it."""
    answers = fitted.answer(features)
    if not isinstance(fitted.model, Classifier):
        return answers
    estimator = fitted.model.estimator
    if spec.clusters:
        clusters = estimator.assign(features)
        if spec.tune_on_test:
            classes = match_clusters(clusters, truth, estimator.n_clusters_, fitted.model.n_classes, True)
            answers = Answers.from_classes(classes[clusters])
        extras = ("nmi", normalized_mutual_info_score(truth, clusters)), ("ari", adjusted_rand_score(truth, clusters))
        return replace(answers, ranked=None, extras=extras, notes=fitted.notes)
    if spec.tune_on_test:
        codes = np.append(estimator.classes_, -1)
        by_k = estimator.ranked_by_k(features, np.ravel(estimator.k or DEFAULT_KS).tolist(), DEPTH)
        k = max(by_k, key=lambda k: np.sum(codes[by_k[k][:, 0]] == truth))
        return replace(Answers.from_classes(codes[by_k[k]]), chosen=f"k={k}", notes=fitted.notes)
    return answers
