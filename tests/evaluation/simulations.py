"""Simulated studies of every metric. `python -m tests.evaluation.simulations` prints the table in the docs.

A study has equally good models. They see the same signal and share half of their noise. To be quick, a
cross-validated probe is a ridge regression, whose held-out outputs have a closed form.
"""

import sys
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, softmax

from replens.compute.splits import stratified_folds
from replens.core import registry
from replens.evaluation import (
    Answers,
    Outputs,
    ProbeSpec,
    Repetition,
    Target,
    choose_metric,
    evaluate,
    get_metric,
    make_split,
)
from replens.stats import Design

METRICS = {
    "classify": ["top1", "balanced", "auroc", "ap", "f1", "log_loss", "kappa"],
    "multilabel": ["ap", "auroc", "f1"],
    "regress": ["r2", "mae", "spearman"],
    "retrieve": ["map", "recall1", "recall5"],
}


@dataclass(frozen=True)
class Setting:
    signal: float = 1.5
    images: int = 300
    folds: int = 0
    repeats: int = 1
    rare: bool = False
    groups: int = 0
    columns: int = 30


SETTINGS = {
    "Fixed": Setting(),
    "Fixed, rare": Setting(rare=True),
    "Fixed, groups": Setting(groups=40),
    "Weak": Setting(0.7, folds=5),
    "Strong": Setting(2.5, folds=5),
    "Weak, repeated": Setting(0.7, 150, folds=5, repeats=4),
    "Strong, repeated": Setting(2.5, 150, folds=5, repeats=4),
    "2 folds": Setting(folds=2),
    "10 folds": Setting(folds=10),
    "Rare, groups": Setting(folds=5, rare=True, groups=60),
}


def draw(rng, task, setting, models=2):
    """A target, each image's group, and each model's features, whose first columns hold the signal."""
    count = setting.images
    if task == "regress":
        values = rng.exponential(size=count) - 1 if setting.rare else rng.normal(size=count)
        signal, names = values[:, None] * 0.7, ()
    elif task == "multilabel":
        values = (rng.random((count, 3)) < [0.4, 0.2, 0.05 if setting.rare else 0.3]).astype(np.int8)
        signal, names = values, tuple("abc")
    else:
        shares = [0.95, 0.05] if setting.rare else np.full(3, 1 / 3)
        if task == "retrieve":
            shares = 1 / np.arange(1, 21) if setting.rare else np.ones(10)
        values = rng.choice(len(shares), count, p=np.divide(shares, np.sum(shares)))
        signal, names = (
            np.eye(len(shares))[values] * (1.7 if task == "retrieve" else 1),
            tuple(map(str, range(len(shares)))),
        )

    def noise(rows):
        return 0.5**0.5 * (rng.normal(size=(rows, setting.columns)) + rng.normal(size=(models, rows, setting.columns)))

    features, groups = noise(count), None
    if setting.groups:
        groups = rng.integers(setting.groups, size=count)
        features = 0.6**0.5 * features + 0.4**0.5 * noise(setting.groups)[:, groups]
    features[..., : signal.shape[1]] += setting.signal * signal
    positive = 1 if len(names) == 2 else None
    target = Target(registry.tasks[task](task), "y", values, np.ones(count, bool), names, positive, ordered=True)
    return target, groups, features


def answers_of(target, scores):
    """Scores are numbers, or logits under equal priors."""
    if not target.names:
        return Answers(scores[:, 0])
    if target.task.has_classes:
        return Answers.from_probabilities(softmax(scores, 1), scores.argmax(1))
    return Answers.from_probabilities(expit(scores), (scores > 0).astype(np.int8))


def fixed(target, groups, features, setting):
    scores = features[..., : max(len(target.names), 1)]
    scores = scores * 0.5 if not target.names else setting.signal * (scores - setting.signal / 2)
    rows = np.arange(len(target.known))
    return [Outputs(rows, target, Design(groups), [Repetition(answers_of(target, each), 0 * rows)]) for each in scores]


def cross_validated(rng, target, groups, features, setting):
    count, values = setting.images, target.values
    wanted = np.eye(len(target.names))[values] if target.task.has_classes else values.reshape(count, -1)
    centre = wanted.mean(0) if target.names else 0
    gain = 1.5 / (centre * (1 - centre) + 0.01) if target.names else 1
    x = np.concatenate([features, np.full((len(features), count, 1), 30)], 2)
    gram, moments = x.mT @ x + count / 4 * np.eye(x.shape[2]), x.mT @ wanted
    runs = [[] for _ in features]
    for repeat in range(setting.repeats):
        folds = stratified_folds(target.strata, groups, setting.folds, int(rng.integers(1 << 31)))
        scores = np.empty((len(x), *wanted.shape))
        for fold in range(setting.folds):
            test = x[:, folds == fold]
            weights = np.linalg.solve(gram - test.mT @ test, moments - test.mT @ wanted[folds == fold])
            scores[:, folds == fold] = test @ weights
        for own, each in zip(runs, (scores - centre) * gain, strict=True):
            own.append(Repetition(answers_of(target, each), folds, repeat))
    return [Outputs(np.arange(count), target, Design(groups, folds), own) for own in runs]


def through_evaluate(target, groups, features, setting, metric=None):
    """With the real probes. Without folds, a third of the images or groups train, or are the gallery."""
    rows = np.arange(setting.images)
    train = (rows if groups is None else groups) % 3 == 0
    sides = {"folds": setting.folds, "repeats": setting.repeats} if setting.folds else {"train": train, "test": ~train}
    split = make_split(target, keys=rows, sources=groups, **sides)
    spec, deciding = ProbeSpec.parse(target.task.probes[0]), choose_metric(target, metric)
    return [evaluate(spec, each[split.used].astype(np.float32), target, split, deciding) for each in features]


def retrieval_among(rng, target, groups, features, setting, gallery):
    """Each image queries `gallery`, or else the other images outside its group."""
    own = np.arange(setting.images) if groups is None else groups
    stored_target, _, stored = gallery or (target, None, features)
    cosines = features @ (stored / np.linalg.norm(stored, axis=2, keepdims=True)).mT
    relevant = target.values[:, None] == stored_target.values
    if gallery is None:
        cosines[:, own[:, None] == own], relevant = -np.inf, relevant & (own[:, None] != own)
    rows, outputs = np.flatnonzero(relevant.any(1)), []
    for each in cosines[:, rows].astype(np.float32):
        hits = np.take_along_axis(relevant[rows], np.argsort(-each), 1)
        precision = (hits * hits.cumsum(1) / np.arange(1, hits.shape[1] + 1)).sum(1) / hits.sum(1)
        run = Repetition(Answers(0 * rows, average_precision=precision, first_hit=hits.argmax(1) + 1), 0 * rows)
        outputs.append(Outputs(rows, target, Design(groups).take(rows), [run], mutual=gallery is None))
    return outputs


def calibrate(task, setting, runs, seed, real_metric=None):
    """By metric: how often the interval holds the truth, the gap's interval holds 0, and a false winner is named.

    The truth is the mean score over all the studies, except on a fixed split, where it is that of 200,000 images.
    """
    rng = np.random.default_rng(seed)
    scores = {get_metric(name): [] for name in ([real_metric] if real_metric else METRICS[task])}
    gallery = None
    if task == "retrieve":
        setting = replace(setting, images=setting.images // 2, groups=setting.groups // 2)
        if not setting.folds:
            stored_target, _, stored = draw(rng, task, replace(setting, groups=0), models=1)
            gallery = stored_target, None, stored
    for _ in range(runs):
        study = draw(rng, task, setting)
        if real_metric:
            outputs = through_evaluate(*study, setting, real_metric)
        elif task == "retrieve":
            outputs = retrieval_among(rng, *study, setting, gallery)
        else:
            outputs = cross_validated(rng, *study, setting) if setting.folds else fixed(*study, setting)
        for metric, pairs in scores.items():
            pairs.append([metric.score(each) for each in outputs])
    population = None
    if not setting.folds and task != "retrieve" and not real_metric:
        everyone = replace(setting, images=200_000, groups=0, columns=3)
        population = fixed(*draw(rng, task, everyone, models=1), everyone)[0]
    rates = {}
    for metric, pairs in scores.items():
        estimates = [score.estimate() for pair in pairs for score in pair]
        truth = np.mean([each.value for each in estimates]) if population is None else metric.score(population).value
        gaps = [a.minus(b) for a, b in pairs]
        rates[metric.name] = (
            np.mean([each.low <= truth <= each.high for each in estimates]),
            np.mean([gap.low <= 0 <= gap.high for gap in gaps]),
            np.mean([gap.p <= 0.05 for gap in gaps]),
        )
    return rates


if __name__ == "__main__":
    RUNS = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    print(f"| Task | Metric | {' | '.join(SETTINGS)} |")
    for task in sys.argv[2:] or METRICS:
        table = [calibrate(task, setting, RUNS, 2027 + i) for i, setting in enumerate(SETTINGS.values())]
        for name in METRICS[task]:
            cells = [f"{100 * rates[name][0]:.1f} / {100 * rates[name][2]:.1f}" for rates in table]
            print(f"| {task} | `{name}` | {' | '.join(cells)} |", flush=True)
