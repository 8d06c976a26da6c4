"""Simulated studies whose truth is known. `python -m tests.stats.simulations` prints the figures in the docs."""

import sys

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from replens.compute.splits import stratified_folds
from replens.stats import Design, accuracy, difference, rank, spread


def fixed_split(rng, accuracies, images=400, groups=None, uneven=False, shared=0.5):
    """Which images each model gets right. `shared` of an image's or group's difficulty is common to all models.

    With groups, 40% of the variance of difficulty belongs to the group.
    """

    def difficulty(count):
        return shared**0.5 * rng.normal(size=count) + (1 - shared) ** 0.5 * rng.normal(size=(len(accuracies), count))

    hardness, codes = difficulty(images), None
    if groups:
        shares = rng.dirichlet(np.full(groups, 2.0)) if uneven else np.full(groups, 1 / groups)
        codes = np.searchsorted(np.cumsum(shares), (np.arange(images) + 0.5) / images)
        hardness = 0.6**0.5 * hardness + 0.4**0.5 * difficulty(groups)[:, codes]
    return hardness < ndtri(accuracies)[:, None], Design(codes)


def ridge(train, labels, test):
    """The predictions of a least-squares classifier, for a stack of models at once."""
    centre, targets = train.mean(1, keepdims=True), np.eye(labels.max() + 1)[labels]
    train, test = train - centre, test - centre
    weights = np.linalg.solve(train.mT @ train + 10 * np.eye(train.shape[2]), train.mT @ targets)
    return (test @ weights + targets.mean(0)).argmax(2)


def linear_probe(train, labels, test):
    from replens import LinearProbe

    return np.array([LinearProbe().fit(a, labels).predict(b) for a, b in zip(train, test, strict=True)])


def cross_validated(rng, models, signal, images=120, classes=3, columns=10, groups=None, classify=ridge, folds=5):
    """Cross-validation of equally good models: the same class means, and each model's own noise."""
    codes = np.arange(images) % groups if groups else None
    labels = np.arange(images) % classes if groups is None else rng.permutation(np.arange(images) % classes)
    features = rng.normal(size=(models, images, columns)) + signal * np.eye(classes, columns)[labels]
    if groups:
        features += 0.7 * rng.normal(size=(models, groups, columns))[:, codes]
    folds = stratified_folds(labels, codes, folds, int(rng.integers(1 << 31)))
    correct = np.empty((models, images), bool)
    for fold in np.unique(folds):
        test = folds == fold
        correct[:, test] = classify(features[:, ~test], labels[~test], features[:, test]) == labels[test]
    return correct, Design(codes, folds)


def error_rates(studies, models, truth=None):
    """Among equal models: how often one is named the winner, and how often accuracies and gaps are covered.

    Without `truth`, it is the mean accuracy over all the studies.
    """
    truth = np.mean([correct.mean() for correct, _ in studies]) if truth is None else truth
    wrong, covered, gaps = [], [], []
    for correct, design in studies:
        verdict = rank({str(i): values for i, values in enumerate(correct[:models])}, design)
        wrong.append(verdict.winner is not None)
        covered += [(e := accuracy(values, design)).low <= truth <= e.high for values in correct[:2]]
        gaps.append((gap := difference(correct[0], correct[1], design)).low <= 0 <= gap.high)
    return np.mean(wrong), np.mean(covered), np.mean(gaps)


FIXED = {
    "Fixed split": {},
    "6 groups": {"groups": 6},
    "20 groups": {"groups": 20},
    "6 uneven groups": {"groups": 6, "uneven": True},
    "20 uneven groups": {"groups": 20, "uneven": True},
}
CROSS_VALIDATED = {
    "Cross-validated, no signal": {"signal": 0.0},
    "Cross-validated, weak features": {"signal": 0.6},
    "Cross-validated, strong features": {"signal": 2.5},
    "2 folds, weak features": {"signal": 0.6, "folds": 2},
    "2 folds, strong features": {"signal": 2.5, "folds": 2},
    "10 folds, weak features": {"signal": 0.6, "folds": 10},
    "10 folds, strong features": {"signal": 2.5, "folds": 10},
    "Cross-validated, weak features, 20 groups": {"signal": 0.6, "groups": 20},
}


def calibrate(setting, models, runs, seed, **options):
    rng = np.random.default_rng(seed)
    if setting in FIXED:
        return error_rates([fixed_split(rng, [0.8] * models, **FIXED[setting]) for _ in range(runs)], models, 0.8)
    options = CROSS_VALIDATED[setting] | options
    return error_rates([cross_validated(rng, models, **options) for _ in range(runs)], models)


def power(runs, seed):
    """How often 80% is declared better than 70% on 1,000 images with independent errors."""
    rng = np.random.default_rng(seed)
    studies = (fixed_split(rng, [0.7, 0.8], images=1000, shared=0) for _ in range(runs))
    return np.mean([rank({"worse": a, "better": b}, design).winner == "better" for (a, b), design in studies])


def verdicts(accuracies, runs, seed, images=1000):
    """How often each claim of the verdict is made, or holds. The first model is the truly best."""
    rng, rates = np.random.default_rng(seed), []
    for _ in range(runs):
        correct, design = fixed_split(rng, accuracies, images)
        verdict = rank({str(i): values for i, values in enumerate(correct)}, design)
        pick = int(verdict.best)
        own, truth = accuracy(correct[pick], design), accuracies[pick]
        rates.append(
            {
                "found": verdict.winner == "0",
                "any winner": verdict.winner is not None,
                "best among contenders": "0" in verdict.contenders,
                "regret holds": accuracies[0] - truth <= verdict.regret,
                "own interval covers": own.low <= truth <= own.high,
                "expected covers": verdict.expected.low <= truth <= verdict.expected.high,
                "own bias": own.value - truth,
                "expected bias": verdict.expected.value - truth,
            }
        )
    return pd.DataFrame(rates).mean()


FIELDS = {
    "2 equal": [0.85] * 2,
    "6 equal": [0.85] * 6,
    "20 equal": [0.85] * 20,
    "100 equal": [0.85] * 100,
    "6, one 4 points ahead": [0.89] + [0.85] * 5,
    "20, one 4 points ahead": [0.89] + [0.85] * 19,
    "20, one 1 point ahead": [0.86] + [0.85] * 19,
    "100, spread over 10 points": list(np.linspace(0.85, 0.75, 100)),
}


def spread_coverage(runs, seed, images=300):
    """With 5 of 75 conditions an image: how often intervals cover the population's error, a gap, and the full grid's.

    Images differ in difficulty and in which corruption hurts them; the two models differ in both too.
    """
    rng = np.random.default_rng(seed)
    harm = (rng.normal(-0.6, 0.5, (2, 15, 1)) + 0.3 * np.arange(5)).reshape(2, 1, 75)
    truth = ndtr(harm).mean((1, 2))
    hits = []
    for run in range(runs):
        frailty = 0.4**0.5 * rng.normal(size=(images, 1)) + 0.2**0.5 * rng.normal(size=(2, images, 1))
        frailty = frailty + 0.4**0.5 * rng.normal(size=(2, images, 15)).repeat(5, 2)
        grid = frailty + harm > 0
        errors = np.take_along_axis(grid, spread(images, 75, 5, seed + run)[None], 2).mean(2)
        error, gap = accuracy(errors[0], Design()), difference(*errors, Design())
        hits.append(
            [
                error.low <= truth[0] <= error.high,
                gap.low <= truth[0] - truth[1] <= gap.high,
                error.low <= grid[0].mean() <= error.high,
            ]
        )
    return np.mean(hits, 0)


if __name__ == "__main__":
    SEED = 2027
    if sys.argv[1:] != ["intervals"]:
        for name, field in FIELDS.items():
            print(name, verdicts(field, 2000 if len(field) < 100 else 400, SEED).round(4).to_dict(), flush=True)
    if sys.argv[1:] != ["verdicts"]:
        for setting in [*FIXED, *CROSS_VALIDATED]:
            print(f"| {setting} | {' | '.join(f'{cell:.1%}' for cell in calibrate(setting, 2, 2000, SEED))} |")
        print("Power:", power(2000, SEED), "Spread design:", spread_coverage(2000, SEED))
