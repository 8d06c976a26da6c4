"""`find`: the rounds, the finalists, and the images that may test them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.preprocessing import scale

import replens
from replens.core.downloads import DownloadError
from replens.evaluation import get_metric, read_target
from replens.extraction.forward import Forward
from replens.models import Model, pool
from replens.probes.ridge import RidgeProbe
from replens.study import api
from replens.study.halving import beginning, nested_order, quick_score, schedule
from tests import tiny

LABELS = np.arange(1500) % 5
DATA = tiny.labelled(LABELS)
SCORES = {"analyses": {"transfer": {"probes": ["linear"]}}, "repeats": 1}


def target_of(labels):
    return read_target(tiny.labelled(labels).table[["label"]])


def ladder(count, labels=LABELS):
    """Stored features whose classes lie further apart from one model to the next."""
    return {f"m{number}": tiny.stored(DATA, tiny.clouds(labels, 0.5 + number / 4)) for number in range(count)}


def test_the_best_is_found_and_tested_on_images_that_did_not_choose_it(tmp_path):
    results = replens.find(DATA, ladder(14), out=tmp_path, **SCORES)
    assert results.verdict["data"]["best"] == "m13"
    finalists = set(tiny.rows(results, "linear_top1")["model"])
    rounds = tiny.rows(results, "search_top1")
    assert 3 <= len(finalists) <= 5 and set(rounds["model"][rounds["note"] == "dropped"]) == set(ladder(14)) - finalists
    assert rounds.groupby("protocol")["n"].first().tolist() == [250, 450]
    assert results.predictions["id"].nunique() == 1500 - 450
    assert tiny.value(results, "passes") == 14 * 250 + 6 * 200 + len(finalists) * 1050
    assert "dropped in round 1" in (tmp_path / "report.html").read_text()


def test_the_labels_of_the_test_images_choose_no_finalist():
    test = np.arange(1500) >= 1000
    shuffled = np.r_[LABELS[~test], np.random.default_rng(0).permutation(LABELS[test])]
    first, second = (
        replens.find(tiny.labelled(labels, test=test), ladder(9), **SCORES) for labels in (LABELS, shuffled)
    )
    assert tiny.rows(first, "search_top1").equals(
        tiny.rows(second, "search_top1").set_axis(tiny.rows(first, "search_top1").index)
    )
    assert first.predictions["id"].nunique() == 500


def test_with_random_labels_nothing_beats_the_baseline():
    wins = 0
    for seed in range(4):
        noise = {f"m{n}": tiny.stored(DATA, tiny.clouds(LABELS, 0, 100 * seed + n)) for n in range(20)}
        wins += replens.find(DATA, noise, **SCORES).verdict["data"]["beats_baseline"]
    assert wins == 0


@pytest.mark.parametrize(("models", "images", "saving"), [(32, 10_000, 5), (100, 20_000, 12)])
def test_the_schedule_saves_passes_even_with_five_finalists(models, images, saving):
    passes, seen, left = 0, 0, models
    for each in schedule(models, round(0.3 * images)):
        passes, seen, left = passes + left * (each.images - seen), each.images, each.survivors
    assert models * images / (passes + left * (images - seen)) >= saving


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 30)), min_size=20, max_size=80), st.integers(2, 40))
def test_samples_are_nested_and_hold_whole_groups(images, size):
    labels, groups = np.array([(0, 0), (1, 1), *images]).T
    order = nested_order(target_of(labels), groups, np.arange(len(labels)), seed=0)
    small, large = beginning(order, groups, size), beginning(order, groups, 2 * size)
    assert sorted(order) == list(range(len(labels))) and set(small) <= set(large)
    assert np.isin(groups, groups[small]).sum() == len(small)


def test_samples_keep_classes_in_proportion():
    labels = np.repeat([0, 1, 2], [700, 200, 100])
    order = nested_order(target_of(labels), np.arange(1000), np.arange(1000), seed=3)
    assert np.bincount(labels[order[:50]]) == pytest.approx([35, 10, 5], abs=1)


def test_the_quick_score_is_leave_one_out_ridge():
    labels, rows = LABELS[:80], np.arange(80)
    x, one_hot = tiny.clouds(labels, 2).astype(np.float32), np.eye(5)[labels]
    alpha = RidgeProbe().fit(x, one_hot).alpha_
    expected = (cross_val_predict(Ridge(alpha), scale(x), one_hot, cv=LeaveOneOut()).argmax(1) == labels).mean()
    assert quick_score(x, target_of(labels), rows, rows, get_metric("top1"), "cpu").value == pytest.approx(expected)


@pytest.mark.parametrize(
    "options",
    [{"label": ["odd", "high"]}, {"label": "size"}, {"task": "retrieve"}, {"label": "odd", "metric": "auroc"}],
    ids=["multilabel", "regress", "retrieve", "auroc"],
)
def test_every_task_can_be_searched(options):
    data = tiny.labelled(LABELS, odd=LABELS % 2, high=(LABELS > 2) * 1, size=LABELS + 0.5)
    models = ladder(7) | {"strong": tiny.stored(data, tiny.clouds(LABELS, 8))}
    results = replens.find(data, models, analyses=["transfer"], repeats=1, **options)
    assert results.verdict["data"]["winner"] == "strong" and not results.failures


def test_patterns_layers_a_model_that_cannot_be_fetched_and_a_second_run(tmp_path, monkeypatch):
    load, passes, forward = Model._load, [], Forward.__call__

    def refuse_one(self):
        if self.name == "gone":
            raise DownloadError("The server said 403.")
        return load(self)

    monkeypatch.setattr(Model, "_load", refuse_one)
    monkeypatch.setattr(Forward, "__call__", lambda *a, **k: passes.append(len(a[2])) or forward(*a, **k))
    data, models = replens.load_dataset("digits", images=300), [tiny.SMALL, tiny.OTHER, "gone=random:test_convnext"]
    results = replens.find(data, models, image_size=32, **SCORES)
    assert "gone was left out. The server said 403." in tiny.section(results, "search").notes
    assert sum(passes) == 2 * 300 == tiny.value(results, "passes")
    layers = [dict(tiny.rows(results, name)[["model", "layer"]].to_numpy()) for name in ("search_top1", "linear_top1")]
    assert layers[0] == layers[1]
    replens.find(data, models, image_size=32, minutes=5, **SCORES)
    assert sum(passes) == 2 * 300
    study = api.search_study("digits", ["resnet18.*"], None, None)
    assert {"resnet18.tv_in1k", "resnet18.a1_in1k"} <= {model.source for model in study.models}


def test_a_short_time_costs_finalists_and_images_but_still_answers(monkeypatch):
    monkeypatch.setattr("replens.extraction.FeatureCache.speed", lambda self, model: 40.0)
    models = [f"{tiny.SMALL}#{seed}" for seed in range(7)]
    results = replens.find("digits", models, image_size=32, minutes=1, **SCORES)
    assert len(tiny.rows(results, "linear_top1")) == 3 and results.verdict["digits"]["beats_baseline"]
    assert 0.5 * 60 * 40 < tiny.value(results, "passes") < 1.25 * 60 * 40


def test_a_pool_joins_models_that_are_given_by_name():
    study = api.search_study("digits", {"mine": tiny.SMALL}, "small", None)
    assert [model.known_as for model in study.models] == ["mine", *(entry.source for entry in pool("small"))]
