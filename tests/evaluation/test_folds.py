"""Splits, the fold loop and the site test."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import average_precision_score, f1_score
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.preprocessing import StandardScaler

from replens import InputError
from replens.core import registry
from replens.evaluation import (
    Answers,
    Fitted,
    ProbeSpec,
    baseline,
    choose_metric,
    evaluate,
    fit_probe,
    get_metric,
    is_evaluated,
    make_split,
    out_of_sample,
    read_target,
    site_robustness,
    site_split,
)
from replens.probes.linear import LinearProbe

LINEAR, RETRIEVAL, TOP1 = ProbeSpec.parse("linear"), ProbeSpec.parse("retrieval"), get_metric("top1")
ROWS = np.arange(120)


def target_of(y, task=None):
    return read_target(pd.DataFrame(y), task)


def blobs(y, signal=1.5, seed=0):
    return (np.random.default_rng(seed).normal(size=(len(y), 12)) + signal * np.eye(12)[y]).astype(np.float32)


def fixed(target, train, **options):
    return make_split(target, keys=np.arange(len(train)), train=train, test=~train, **options)


@given(seed=st.integers(0, 1000), holdout=st.sampled_from([None, 0.3]))
def test_nothing_leaks_and_folds_follow_content_not_order_or_names(seed, holdout):
    rng = np.random.default_rng(seed)
    y, keys, order = rng.integers(3, size=60), rng.integers(1 << 62, size=60).astype(np.uint64), rng.permutation(60)
    copies, sources = rng.integers(200, size=60), rng.integers(-1, 80, size=60)
    options = {"holdout": holdout, "repeats": 2, "seed": seed}
    split = make_split(target_of(y), keys=keys, copies=copies, sources=sources, **options)
    other = make_split(
        target_of(2 - y[order]), keys=keys[order], copies=copies[order], sources=sources[order], **options
    )
    for fold, twin in zip(split.folds, other.folds, strict=True):
        assert fold.train.tolist() == order[twin.train].tolist()
        assert sorted([*fold.train, *fold.test]) == list(range(60))
        assert not set(copies[fold.train]) & set(copies[fold.test])
        assert set(sources[fold.train]) & set(sources[fold.test]) <= {-1}


def test_small_data_is_split_repeatedly_and_large_data_once():
    small, large = (make_split(target_of(np.arange(n) % 2), keys=np.arange(n)) for n in (400, 2000))
    assert (small.repeats, len(small.first().folds), large.repeats) == (6, 5, 1)
    assert len({fold.test.tobytes() for fold in small.folds}) == 30


def test_a_leak_takes_its_group_out_of_a_given_split_unless_that_is_official():
    target, train = target_of(np.arange(8) % 2), np.arange(8) < 4
    options = {"copies": np.array([0, 1, 2, 3, 0, 5, 6, 7]), "sources": np.array([-1, -1, -1, 9, 1, 1, 9, -1])}
    own, official = fixed(target, train, **options), fixed(target, train, official=True, **options)
    assert (own.test.tolist(), official.test.tolist()) == ([7], [4, 5, 6, 7])
    assert own.leaked.tolist() == official.leaked.tolist() == [4, 5, 6]
    with pytest.raises(InputError, match="nothing to score"):
        fixed(target, train, copies=np.arange(8) % 4)
    with pytest.raises(InputError, match="one group"):
        make_split(target, keys=np.arange(8), sources=np.zeros(8, int))


def test_rows_that_only_train_are_never_tested_nor_are_their_groups():
    split = make_split(target_of(ROWS % 2), keys=ROWS, sources=ROWS // 4, train_only=ROWS < 10)
    assert split.test.tolist() == list(range(12, 120))
    assert all(set(range(12)) <= set(fold.train) for fold in split.folds)


def test_the_loop_puts_each_answer_in_its_place_and_a_repeated_row_is_one_unit():
    target = target_of(ROWS % 3)
    split, rows = make_split(target, keys=ROWS, repeats=2), np.array([7, 3, 7, 90, 41])

    def predict(fold, at):
        assert set(rows[at]) <= set(fold.test)
        return Answers.from_classes(rows[at] % 3 if fold.repeat else 0 * at)

    outputs = out_of_sample(split, target, predict, rows)
    assert outputs.correct.tolist() == [0.5, 1, 0.5, 1, 0.5]
    assert outputs.design.groups.tolist() == [0, 1, 0, 2, 3]


def test_top1_predicts_as_the_plain_probe_does():
    y, train = ROWS % 3, ROWS < 80
    x, target = blobs(y), target_of(y)
    outputs = evaluate(LINEAR, x, target, fixed(target, train), TOP1)
    assert outputs.predicted.tolist() == LinearProbe().fit(x[train], y[train]).predict(x[~train]).tolist()


def test_balanced_accuracy_gets_a_weighted_probe_with_honest_probabilities():
    y = (np.arange(3000) % 10 == 0).astype(int)
    x, target, train = blobs(y, 1), target_of(y), np.arange(3000) < 1000
    outputs = evaluate(ProbeSpec.parse("linear", {"C": [0.1]}), x, target, fixed(target, train), choose_metric(target))
    z = StandardScaler().fit(x[train]).transform(x)
    expected = LogisticRegression(C=0.1, class_weight="balanced").fit(z[train], y[train]).predict(z[~train])
    assert np.mean(outputs.predicted == expected) > 0.995
    assert outputs.probabilities[:, 1].mean() == pytest.approx(0.1, abs=0.015)


@pytest.mark.parametrize("rare", ["a", "z"])
def test_thresholds_are_tuned_for_f1_whichever_class_is_positive(rare):
    y = (np.arange(3000) % 10 == 0).astype(int)
    x, target, train = blobs(y, 1), target_of(np.where(y, rare, "m")), np.arange(3000) < 1000
    outputs = evaluate(LINEAR, x, target, fixed(target, train), get_metric("f1"))
    best = max(
        f1_score(y[~train], outputs.probabilities[:, target.positive] > cut) for cut in np.arange(0.1, 0.6, 0.05)
    )
    assert get_metric("f1").score(outputs).value > best - 0.03


CASES = [
    *((ROWS % 3, metric) for metric in ("top1", "balanced", "auroc", "f1", "log_loss", "kappa")),
    (np.c_[ROWS % 3 == 0, ROWS % 3 > 0], "f1"),
    (ROWS % 3 + 0.5, "mae"),
]


@pytest.mark.parametrize(("y", "metric"), CASES)
def test_test_labels_choose_nothing_and_the_head_survives_a_file(y, metric, tmp_path):
    x, train, metric = blobs(ROWS % 3), ROWS < 80, get_metric(metric)
    shuffled = np.concatenate([y[train], np.random.default_rng(0).permutation(y[~train])])
    a, b = (evaluate(LINEAR, x, target, fixed(target, train), metric) for target in map(target_of, (y, shuffled)))
    assert (a.chosen, a.predicted.tolist()) == (b.chosen, b.predicted.tolist())
    np.savez(tmp_path / "head.npz", **fit_probe(LINEAR, x[train], target_of(y), ROWS[train], None, metric).state())
    with np.load(tmp_path / "head.npz", allow_pickle=False) as file:
        assert Fitted.from_state(dict(file)).answer(x[~train]).predicted == pytest.approx(a.predicted)


@pytest.mark.parametrize("probe", ["linear", "knn", "kmeans"])
@pytest.mark.parametrize("y", [[0] * 5 + [1] + [2] * 5, [0] * 9 + [1]])
def test_a_class_with_one_image_runs_and_is_never_right(probe, y):
    target = target_of(y)
    split = make_split(target, keys=np.arange(len(y)), repeats=1)
    outputs = evaluate(ProbeSpec.parse(probe), blobs(y, 8), target, split, TOP1)
    assert outputs.correct.tolist() == [each != 1 for each in y]


def test_outputs_and_fits_are_cached_by_what_they_depend_on(monkeypatch, tmp_path):
    monkeypatch.setenv("REPLENS_CACHE", str(tmp_path))
    x, target = blobs(ROWS % 3), target_of(ROWS % 3)
    split = make_split(target, keys=ROWS, repeats=2)
    assert not is_evaluated(LINEAR, target, split, TOP1, key="x")
    first = evaluate(LINEAR, x, target, split, TOP1, key="x")
    assert is_evaluated(LINEAR, target, split, TOP1, key="x")
    assert not is_evaluated(LINEAR, target, split, get_metric("auroc"), key="x")
    assert not is_evaluated(LINEAR, target_of(ROWS % 2), split, TOP1, key="x")
    monkeypatch.delattr(LinearProbe, "fit")
    assert evaluate(LINEAR, 0 * x, target, split, TOP1, key="x").correct.tolist() == first.correct.tolist()
    altered = evaluate(LINEAR, 0 * x, target, split.first(), TOP1, key="x", tested=x[5:9], rows=ROWS[5:9])
    assert altered.predicted.tolist() == first.predicted[5:9].tolist()


def test_a_users_classifier_without_probabilities_still_has_an_auroc():
    x, target, train = blobs(ROWS % 2), target_of(ROWS % 2), ROWS < 80
    registry.probes.register("mine")(RidgeClassifier)
    try:
        outputs = evaluate(ProbeSpec.parse("mine"), x, target, fixed(target, train), get_metric("auroc"))
    finally:
        registry.probes.unregister("mine")
    assert outputs.predicted.tolist() == RidgeClassifier().fit(x[train], ROWS[train] % 2).predict(x[~train]).tolist()
    assert get_metric("auroc").score(outputs).value > 0.85


@pytest.mark.parametrize("protocol", ["gallery", "new classes", "unsplit"])
def test_retrieval_matches_the_literal_ranking_and_its_baseline_matches_shuffling(protocol):
    y, groups = ROWS // 12, ROWS // 2
    train = {"gallery": ROWS % 12 < 6, "new classes": y < 5, "unsplit": None}[protocol]
    x, target = blobs(y), target_of(y, "retrieve")
    split = make_split(target, keys=ROWS, sources=groups) if train is None else fixed(target, train, sources=groups)
    gallery = ROWS[train] if protocol == "gallery" else split.test
    outputs, cosines = evaluate(RETRIEVAL, x, target, split, get_metric("map")), cosine_similarity(x)
    allowed = [gallery[groups[gallery] != groups[query]] for query in split.test]
    pairs = list(zip(split.test, allowed, strict=True))
    expected = np.mean([average_precision_score(y[rows] == y[query], cosines[query, rows]) for query, rows in pairs])
    assert get_metric("map").score(outputs).value == pytest.approx(expected)
    assert outputs.neighbors[:, 0].tolist() == [rows[cosines[query, rows].argmax()] for query, rows in pairs]
    blind = [evaluate(RETRIEVAL, blobs(y, 0, seed), target, split, get_metric("map")) for seed in range(20)]
    for metric in target.task.shown(target):
        shuffled = np.mean([metric.score(each).value for each in blind])
        assert baseline(target, split, metric).value == pytest.approx(shuffled, rel=0.2)


def test_a_query_with_nothing_to_find_sits_out():
    y = [0, 0, 1, 1, 2, 3, 3]
    target = target_of(y, "retrieve")
    split = make_split(target, keys=np.array([0, 1, 2, 3, 4, 5, 5]))
    outputs = evaluate(RETRIEVAL, blobs(y), target, split, get_metric("map"))
    assert outputs.rows.tolist() == [0, 1, 2, 3]
    assert "3 queries sit out" in outputs.notes[0]


def test_a_shortcut_through_the_site_fails_on_an_unseen_site():
    sites = ROWS % 2
    y = np.where(ROWS < 100, sites, 1 - sites)
    target = target_of(y)
    split = make_split(target, keys=ROWS, sources=np.where(ROWS < 4, 0, -1), repeats=1)
    unseen = site_split(target, split, sites)
    assert all(not set(split.groups[fold.train]) & set(split.groups[fold.test]) for fold in unseen.folds)
    assert unseen.fold.tolist() == sites.tolist()
    shortcut, honest = blobs(sites, 5), blobs(y, 5)
    scores = [
        TOP1.score(evaluate(LINEAR, x, target, each, TOP1)).value
        for x in (shortcut, honest)
        for each in (split, unseen)
    ]
    assert scores[1] < 0.4 < 0.75 < scores[0] < 0.9 < min(scores[2:])


def test_site_robustness_is_the_literal_count():
    y, sites, groups = ROWS % 3, ROWS // 60, ROWS // 2
    x = blobs(y) + blobs(sites + 5, seed=1)
    neighbors = np.argsort(np.where(groups[:, None] == groups, 9, -cosine_similarity(x)))[:, :12]
    same_class, same_site = y[neighbors] == y[:, None], sites[neighbors] == sites[:, None]
    by_class, by_site = np.sum(same_class & ~same_site), np.sum(~same_class & same_site)
    estimate = site_robustness(x, target_of(y), sites, groups)
    assert estimate.low < estimate.value == pytest.approx(by_class / (by_class + by_site))
    with pytest.raises(InputError, match="cannot be told apart"):
        site_robustness(x, target_of(y), y, groups)
