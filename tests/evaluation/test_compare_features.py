import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

from replens import InputError
from replens.core.features import Features
from replens.core.results import Results
from replens.evaluation import compare_features, decide, get_metric
from replens.stats import Design, Score

RNG = np.random.default_rng(0)
Z = RNG.normal(size=(120, 6))
FEATURES = {"poor": Z + 3 * RNG.normal(size=Z.shape), "good": Z + 0.2 * RNG.normal(size=Z.shape)}
CLASSES = Z[:, :3].argmax(1)


def compare(features, y, **options):
    return compare_features(features, y, **{"repeats": 1} | options)


def verdict(features, y, **options):
    return compare(features, y, **options).verdict["features"]


@pytest.mark.parametrize(
    ("y", "options", "row", "guess"),
    [
        (CLASSES, {}, "linear_top1", np.bincount(CLASSES).max() / 120),
        (Z[:, 0] > 0.6, {}, "linear_balanced", 0.5),
        (Z[:, 0] > 0.6, {"metric": "auroc"}, "linear_auroc", 0.5),
        (CLASSES, {"metric": "f1"}, "linear_f1", 1 / 3),
        (CLASSES, {"metric": "kappa"}, "linear_kappa", 0),
        (Z[:, :3] > 0, {}, "linear_ap", np.mean(Z[:, :3] > 0)),
        (Z[:, 0], {}, "linear_r2", 0),
        (Z[:, 0], {"metric": "mae"}, "linear_mae", np.abs(Z[:, 0] - np.median(Z[:, 0])).mean()),
        (Z.argmax(1), {"task": "retrieve"}, "retrieval_map", None),
    ],
)
def test_every_task_gets_a_verdict_that_can_be_saved(y, options, row, guess, tmp_path):
    results = compare(FEATURES, y, **options)
    found = results.verdict["features"]
    assert (found["winner"], found["metric"], found["beats_baseline"], found["regret"]) == ("good", row, True, 0)
    assert guess is None or found["baseline"] == pytest.approx(guess, abs=1e-6)
    assert found["sentence"].startswith("Use good: ")
    assert results.leaderboard().index[0] == ("features", "good")
    json.dumps(found, allow_nan=False)
    results.write(tmp_path)
    assert Results.load(tmp_path).verdict == results.verdict


def test_the_table_can_be_recomputed_from_the_predictions():
    results = compare(FEATURES, np.where(Z[:, 0] > 0.6, "ill", "well"), metric="auroc", repeats=3)
    rows = results.predictions.query("model == 'poor' and probe == 'linear'")
    column = json.loads(rows["classes"].iloc[0]).index("ill")
    areas = [
        roc_auc_score(each.label == "ill", np.stack(each.probabilities)[:, column])
        for _, each in rows.groupby("repeat")
    ]
    table = results.table.query("model == 'poor'").set_index("metric").value
    assert table["linear_auroc"] == pytest.approx(np.mean(areas))
    assert table["linear_top1"] == pytest.approx((rows.label == rows.prediction).mean())


def test_order_names_and_containers_change_nothing():
    order, ids = RNG.permutation(120), np.array([f"image {i}" for i in range(120)])
    plain = verdict(FEATURES, CLASSES)
    shuffled = {name: torch.tensor(FEATURES[name][order], requires_grad=True) for name in reversed(FEATURES)}
    by_id = {
        "poor": Features.from_array(FEATURES["poor"][order], ids[order]),
        "good": pd.DataFrame(FEATURES["good"], ids),
    }
    assert verdict(shuffled, np.array(list("zyx"))[CLASSES[order]].tolist())["sentence"] == plain["sentence"]
    assert verdict(by_id, pd.Series(CLASSES, ids))["sentence"] == plain["sentence"]
    with pytest.raises(InputError, match="different orders"):
        compare(by_id, CLASSES)


def test_copies_and_groups_do_not_leak():
    rng = np.random.default_rng(1)
    x, y = rng.normal(size=(40, 60)).repeat(4, 0), (np.arange(40) % 2).repeat(4)
    near = x + 0.01 * rng.normal(size=x.shape)
    assert verdict({"leaky": near}, y)["beats_baseline"]
    assert not verdict({"copies": x}, y)["beats_baseline"]
    assert not verdict({"grouped": near}, y, groups=np.arange(160) // 4)["beats_baseline"]


def test_noise_on_a_rare_label_beats_nothing():
    found = verdict(FEATURES, np.arange(120) % 20 == 0)
    assert not found["beats_baseline"]
    assert "beats guessing, which gives 50.0%" in found["sentence"]


@pytest.mark.parametrize("missing", [None, np.nan, -1])
def test_missing_targets_sit_out(missing):
    y = [missing] * 20 + Z[20:, :4].argmax(1).tolist()
    assert compare(FEATURES, y).predictions["id"].nunique() == 100


def test_collapsed_features_are_left_out_and_named():
    results = compare(FEATURES | {"flat": np.ones((120, 3))}, CLASSES)
    assert "constant" in results.failures[0]["why"]
    assert results.verdict["features"]["sentence"].endswith("This leaves out flat, which could not be scored.")


@pytest.mark.parametrize(
    ("features", "options", "message"),
    [
        (Z, {}, "dictionary"),
        ({"a": Z[:5]}, {}, "120 rows"),
        ({"a": np.where(Z > 2, np.nan, Z)}, {}, "NaN"),
        ({"a": Z}, {"groups": [1, 2]}, "each of 120"),
        ({"a": Z}, {"groups": [None, *range(119)]}, "no group"),
        ({"a": Z}, {"folds": 1}, "folds"),
    ],
)
def test_bad_arguments(features, options, message):
    with pytest.raises(InputError, match=message):
        compare(features, CLASSES, **options)


def test_a_close_contest_still_answers():
    rows = np.arange(1000)
    right = {"A": rows < 912, "B": (rows >= 40) & (rows < 942), "C": (rows >= 30) & (rows < 935), "D": rows < 500}
    scores = {name: Score.of_mean(hits, Design()) for name, hits in right.items()}
    costs = {"A": 4e9, "B": 8e9, "C": 1e9, "D": 1e6}
    found = decide(
        scores, Score.of_mean(rows < 200, Design()), "linear_top1", costs, metric=get_metric("top1"), task="classify"
    )
    assert (found["cheapest"], found["winner"], found["images_needed"]) == ("C", None, 8800)
    assert found["sentence"] == (
        f"Use A: 91.2% accuracy (guessing gives 20.0%). C and B may be as good; A is at most "
        f"{100 * found['regret']:.1f} points behind the best. C needs 25% of the operations. "
        "About 7,800 more labelled test images would settle it."
    )


@pytest.mark.slow
def test_it_imports_neither_timm_nor_the_pipeline():
    code = "import sys; from replens.evaluation import compare_features; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"timm", "replens.models", "replens.datasets", "replens.extraction", "replens.study"} & set(loaded)


def test_lists_of_tensors_read_as_their_values():
    groups = np.arange(120) // 4
    rows, y, sources = (list(torch.tensor(each)) for each in (Z, CLASSES, groups))
    assert verdict({"a": rows}, y, groups=sources) == verdict({"a": Z}, CLASSES, groups=groups)


def test_a_number_and_its_text_are_one_class_and_one_group():
    groups = np.arange(120) // 4
    y, sources = ([str(value) if row % 2 else value for row, value in enumerate(each)] for each in (CLASSES, groups))
    assert verdict(FEATURES, y, groups=sources) == verdict(FEATURES, CLASSES, groups=groups)


def test_minus_one_among_measurements_is_a_measurement():
    assert compare(FEATURES, np.arange(120) - 1).predictions["id"].nunique() == 120


def test_rows_meet_by_an_index_of_several_levels():
    index = pd.MultiIndex.from_product([range(40), list("abc")])
    results = compare({"a": pd.DataFrame(Z, index)}, pd.Series(CLASSES, index)[::-1])
    assert results.verdict["features"] == verdict({"a": Z}, CLASSES)
    assert results.predictions["id"][0] == "(0, 'a')"
