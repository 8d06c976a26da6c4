"""Each metric against scikit-learn or SciPy, and its influences against leaving images out."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics as reference

from replens import InputError
from replens.core import registry
from replens.evaluation import (
    Answers,
    Metric,
    Outputs,
    Repetition,
    compare_features,
    get_metric,
    mean_of,
    over_seeds,
    read_target,
)
from replens.stats import Design, accuracy, difference
from tests.evaluation.simulations import METRICS, SETTINGS, Setting, calibrate


def case(kind, seed=0, count=300):
    """A target and noisy answers, rounded so that scores tie."""
    rng = np.random.default_rng(seed)
    if kind == "numbers":
        y = rng.normal(size=count).round(1)
        return read_target(pd.DataFrame(y)), Answers((y + rng.normal(size=count)).round(1))
    if kind == "labels":
        y = (rng.random((count, 3)) < [0.5, 0.3, 0.15]).astype(int)
        chances = (0.3 * y + 0.7 * rng.random(y.shape)).round(2)
        return read_target(pd.DataFrame(y)), Answers.from_probabilities(chances, (chances > 0.5).astype(int))
    y = rng.choice(kind, count, p=np.arange(kind, 0, -1) / sum(range(kind + 1)))
    return read_target(pd.DataFrame(y)), Answers.from_logits(
        (np.eye(kind)[y] + rng.normal(size=(count, kind))).round(1)
    )


def outputs_of(target, *answers):
    rows = np.arange(len(target.known))
    return Outputs(rows, target, Design(), [Repetition(each, 0 * rows, repeat) for repeat, each in enumerate(answers)])


REFERENCES = [
    ("top1", 4, lambda y, a: reference.accuracy_score(y, a.predicted)),
    ("top5", 8, lambda y, a: np.mean((np.argsort(-a.probabilities, kind="stable")[:, :5] == y[:, None]).any(1))),
    ("balanced", 4, lambda y, a: reference.balanced_accuracy_score(y, a.predicted)),
    ("auroc", 2, lambda y, a: reference.roc_auc_score(y, a.probabilities[:, 1])),
    ("auroc", 4, lambda y, a: reference.roc_auc_score(y, a.probabilities, multi_class="ovr")),
    ("auroc", "labels", lambda y, a: reference.roc_auc_score(y, a.probabilities)),
    ("ap", 2, lambda y, a: reference.average_precision_score(y, a.probabilities[:, 1])),
    ("ap", 4, lambda y, a: reference.average_precision_score(np.eye(4)[y], a.probabilities)),
    ("ap", "labels", lambda y, a: reference.average_precision_score(y, a.probabilities)),
    ("f1", 2, lambda y, a: reference.f1_score(y, a.predicted)),
    ("f1", 4, lambda y, a: reference.f1_score(y, a.predicted, average="macro")),
    ("f1", "labels", lambda y, a: reference.f1_score(y, a.predicted, average="macro")),
    ("log_loss", 4, lambda y, a: reference.log_loss(y, a.probabilities)),
    ("kappa", 4, lambda y, a: reference.cohen_kappa_score(y, a.predicted, weights="quadratic")),
    ("sensitivity", 2, lambda y, a: reference.recall_score(y, a.predicted)),
    ("specificity", 2, lambda y, a: reference.recall_score(y, a.predicted, pos_label=0)),
    ("r2", "numbers", lambda y, a: reference.r2_score(y, a.predicted)),
    ("mae", "numbers", lambda y, a: reference.mean_absolute_error(y, a.predicted)),
    ("spearman", "numbers", lambda y, a: stats.spearmanr(y, a.predicted).statistic),
]


@pytest.mark.parametrize(("name", "kind", "expected"), REFERENCES)
def test_values_match_the_reference_and_influences_match_the_jackknife(name, kind, expected):
    (target, answers), metric = case(kind), get_metric(name)
    value, influence, _ = metric.measure(target, answers)
    assert value == pytest.approx(expected(target.values, answers), abs=1e-6)
    assert influence.mean() == pytest.approx(0, abs=1e-9)
    others = [np.delete(np.arange(300), row) for row in range(0, 300, 3)]
    left_out = np.array(
        [299 * (value - metric.measure(target.take(rows), answers.take(rows)).value) for rows in others]
    )
    assert np.linalg.norm(left_out - influence[::3]) < 0.06 * np.linalg.norm(left_out)
    estimate = metric.score(outputs_of(target, answers)).estimate()
    assert metric.limits[0] <= estimate.low < value < estimate.high <= metric.limits[1]


def test_calibration_error_is_the_mean_gap_over_bins():
    target, answers = case(4)
    table = pd.DataFrame({"right": answers.predicted == target.values, "sure": answers.confidence.astype(float)})
    bins = table.groupby((table.sure * 10).astype(int)).sum()
    expected = (bins.right - bins.sure).abs().sum() / 300
    assert get_metric("calibration_error").measure(target, answers).value == pytest.approx(expected)


def test_plain_accuracy_has_the_exact_interval_and_mcnemars_test():
    target, answers = case(4)
    other = Answers(np.where(np.arange(300) < 60, 0, answers.predicted))
    a, b = (get_metric("top1").score(outputs_of(target, each)) for each in (answers, other))
    right, also = answers.predicted == target.values, other.predicted == target.values
    exact = stats.binomtest(right.sum(), 300).proportion_ci()
    assert (a.estimate().low, a.estimate().high) == pytest.approx(tuple(exact))
    assert a.estimate() == accuracy(right, Design())
    assert a.minus(b).p == pytest.approx(stats.binomtest((right & ~also).sum(), (right != also).sum()).pvalue)
    assert a.minus(b).low == pytest.approx(difference(right, also, Design()).low)


@pytest.mark.parametrize("unit", [1e-12, 1e9])
def test_the_targets_unit_changes_no_test(unit):
    target, answers = case("numbers")
    worse = answers.predicted + 0.3

    def gap(unit):
        scaled = read_target(pd.DataFrame(target.values * unit), "regress")
        a, b = (
            get_metric("mae").score(outputs_of(scaled, Answers(each * unit))) for each in (answers.predicted, worse)
        )
        return a.minus(b).low / unit, a.minus(b).p

    assert gap(unit) == pytest.approx(gap(1))


def test_repeats_and_seeds_are_averaged():
    target, answers = case(4)
    perfect, top1 = Answers(target.values), get_metric("top1")
    alone = top1.score(outputs_of(target, answers)).value
    assert top1.score(outputs_of(target, answers, perfect)).value == pytest.approx((alone + 1) / 2)
    seeded = top1.score(over_seeds({3: outputs_of(target, answers), 4: outputs_of(target, perfect)}))
    assert {seed: each.value for seed, each in seeded.by_seed.items()} == {3: alone, 4: 1}
    assert seeded.seed_deviation == pytest.approx(np.std([alone, 1], ddof=1))


@pytest.mark.parametrize(("name", "kind"), [("auroc", 2), ("ap", 4), ("kappa", 4), ("r2", "numbers")])
def test_a_metric_that_is_undefined_says_so(name, kind):
    target, answers = case(kind)
    with pytest.raises(InputError, match="same"):
        get_metric(name).score(outputs_of(target, answers).take(np.flatnonzero(target.values == target.values[0])))


def test_a_perfect_score_on_three_positives_stays_uncertain():
    y = np.arange(300) < 3
    outputs = outputs_of(read_target(pd.DataFrame(y)), Answers.from_logits(np.eye(2)[y.astype(int)]))
    assert all(get_metric(name).score(outputs).estimate().low < 0.8 for name in ("auroc", "balanced", "sensitivity"))


def test_a_users_metric_needs_only_to_be_measured():
    @registry.metrics.register("brier")
    class Brier(Metric):
        title, tasks, higher_is_better, limits = "Brier score", ("classify",), False, (0.0, 2.0)

        def measure(self, truth, answers):
            return mean_of(np.square(answers.need("probabilities") - np.eye(len(truth.names))[truth.values]).sum(1))

    y, noise = np.arange(80) % 2, np.random.default_rng(0).normal(size=(80, 3))
    try:
        verdict = compare_features({"noise": noise, "good": noise + y[:, None]}, y, metric="brier", repeats=1).verdict
    finally:
        registry.metrics.unregister("brier")
    assert (verdict["features"]["winner"], verdict["features"]["baseline"]) == ("good", pytest.approx(0.5))


@pytest.mark.slow
@pytest.mark.parametrize("task", METRICS)
@pytest.mark.parametrize("setting", ["Fixed, rare", "Fixed, groups", "Weak", "Strong", "2 folds", "Rare, groups"])
def test_intervals_cover_and_equal_models_rarely_differ(task, setting):
    for name, (covered, gap_covered, false_winner) in calibrate(task, SETTINGS[setting], 250, 811).items():
        assert min(covered, gap_covered, 1 - false_winner) >= 0.9, name
        if setting in ("Weak", "Strong") and name not in ("log_loss", "recall5"):
            assert covered <= 0.99, name


@pytest.mark.slow
@pytest.mark.parametrize(("task", "metric"), [("classify", "auroc"), ("regress", "r2")])
def test_the_real_probes_are_calibrated_on_weak_features(task, metric):
    assert calibrate(task, Setting(0.6, 120, folds=5, columns=10), 50, 811, metric)[metric][0] >= 0.9
