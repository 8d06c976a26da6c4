from dataclasses import replace

import numpy as np
import pytest
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import replens
from tests import tiny

LABELS = np.random.default_rng(0).choice(8, 600, p=np.arange(1, 9) / 36)
TEST = np.arange(600) >= 300


def compare(features, labels=LABELS, test=TEST, **options):
    data = tiny.labelled(labels, test=test)
    return replens.compare(data, {name: tiny.stored(data, x) for name, x in features.items()}, metric="top1", **options)


def test_the_published_flowers_values_come_out_of_a_study(flowers):
    x, y = (np.concatenate([flowers[f"train_{part}"], flowers[f"test_{part}"]]) for part in ("features", "labels"))
    results = compare(
        {"resnet50": x},
        y,
        np.arange(len(y)) >= 2040,
        analyses={"transfer": {}, "geometry": {"divisor": "squared"}},
        probes={"knn": {"k": [5, 10, 20], "tune_on_test": True}, "kmeans": {"tune_on_test": True, "repeats": 1}},
    )
    assert tiny.value(results, "uniformity") == pytest.approx(-1.0229, abs=1e-4)
    assert tiny.value(results, "tolerance") == pytest.approx(0.8205, abs=1e-4)
    assert tiny.value(results, "knn_top1") == pytest.approx(0.7809, abs=5e-4)
    assert 0.51 < tiny.value(results, "kmeans_accuracy") < 0.575
    assert 0.893 <= tiny.value(results, "linear_top1") < 0.906
    assert any("tuned on the test labels" in note for note in tiny.section(results, "transfer").notes)


def test_scores_equal_scikit_learns():
    x = tiny.clouds(LABELS, 2)
    results = compare({"m": x}, probes={"linear": {"C": 0.1}})
    reference = make_pipeline(StandardScaler(), LogisticRegression(C=0.1, tol=1e-8)).fit(x[~TEST], LABELS[~TEST])
    truth, guess = LABELS[TEST], reference.predict(x[TEST])
    expected = {
        "linear_top1": metrics.accuracy_score(truth, guess),
        "linear_balanced": metrics.balanced_accuracy_score(truth, guess),
        "linear_top5": metrics.top_k_accuracy_score(truth, reference.predict_proba(x[TEST]), k=5),
    }
    assert {name: tiny.value(results, name) for name in expected} == pytest.approx(expected, abs=0.012)
    data = replace(tiny.labelled(LABELS, test=TEST), official=True)  # whose training rows keep their order
    results = replens.compare(data, tiny.stored(data, x))
    clusters = [
        replens.KMeansProbe(random_state=seed).fit(x[~TEST], LABELS[~TEST]).assign(x[TEST]) for seed in range(3)
    ]
    for name, score in (("nmi", metrics.normalized_mutual_info_score), ("ari", metrics.adjusted_rand_score)):
        assert tiny.value(results, f"kmeans_{name}") == pytest.approx(np.mean([score(truth, c) for c in clusters]))


@pytest.mark.parametrize("test", [TEST, None])
def test_the_predictions_give_the_table(test):
    results = compare({"a": tiny.clouds(LABELS, 2), "b": tiny.clouds(LABELS, 3, 1)}, test=test)
    table = results.predictions.assign(right=lambda each: each["label"] == each["prediction"])
    for (model, probe), right in table.groupby(["model", "probe"])["right"].mean().items():
        metric = "kmeans_accuracy" if probe == "kmeans" else f"{probe}_top1"
        assert tiny.value(results, metric, model=model) == pytest.approx(right)
    linear = table.query("probe == 'linear' and repeat == 0").pivot(index="id", columns="model", values="prediction")
    assert len(linear) == (600 if test is None else 300)
    assert tiny.value(results, "prediction_overlap") == pytest.approx((linear["a"] == linear["b"]).mean())
    assert not results.table.duplicated(replens.core.results.KEY).any()


def test_test_labels_choose_nothing():
    x, shuffled = tiny.clouds(LABELS, 2), np.r_[LABELS[~TEST], np.random.default_rng(1).permutation(LABELS[TEST])]
    first, second = (compare({"m": x}, labels) for labels in (LABELS, shuffled))
    assert first.predictions["prediction"].equals(second.predictions["prediction"])
    for metric in ("linear_top1", "knn_top1"):
        assert tiny.rows(first, metric)["note"].item() == tiny.rows(second, metric)["note"].item() != ""


def test_a_real_lead_wins_and_the_same_model_twice_does_not():
    weak, strong = tiny.clouds(LABELS, 1.5), tiny.clouds(LABELS, 4, 1)
    verdict = compare({"weak": weak, "strong": strong}).verdict["data"]
    assert (verdict["winner"], verdict["contenders"]) == ("strong", ["strong"])
    verdict = compare({"weak": weak, "strong": strong, "twin": strong}).verdict["data"]
    assert (verdict["winner"], verdict["contenders"]) == (None, ["strong", "twin"])
    assert verdict["sentence"].startswith("Use strong") and "twin may be as good" in verdict["sentence"]


def test_the_verdict_says_when_another_probe_disagrees():
    rng = np.random.default_rng(0)
    drowned = np.hstack([tiny.clouds(LABELS, 8), 100 * rng.normal(size=(600, 4))])
    verdict = compare({"drowned": drowned, "clean": tiny.clouds(LABELS, 3.5, 1)}).verdict["data"]
    assert verdict["winner"] == "drowned"
    assert "k-NN favours clean" in verdict["sentence"]


def test_collapsed_features_spoil_only_their_own_cells():
    features = {"flat": np.ones((600, 5)), "a": tiny.clouds(LABELS, 2), "b": tiny.clouds(LABELS, 2, 1)}
    results = compare(features, analyses="all")
    assert not results.failures
    for metric in ("linear_top1", "cka"):
        table = tiny.rows(results, metric)
        assert (table["value"].isna() == (table["model"] == "flat")).all()
        assert all("flat" in note for note in table["note"][table["model"] == "flat"])


def test_stored_features_meet_by_id():
    data, x = tiny.labelled(LABELS), tiny.clouds(LABELS, 3)
    order = np.random.default_rng(0).permutation(600)
    results = replens.compare(data, {"a": tiny.stored(data, x), "b": tiny.stored(data, x).take(order)})
    assert tiny.value(results, "prediction_overlap") == tiny.value(results, "neighbor_overlap") == 1
    with pytest.raises(replens.InputError, match="other does not match the dataset"):
        replens.compare(data, {"other": replens.Features.from_array(x, [f"x{i}" for i in range(600)])})


def test_repeated_images_do_not_inflate_cka():
    rng = np.random.default_rng(0)
    rows = np.r_[np.arange(100), np.repeat(np.arange(5), 3)]
    data = replens.load_dataset((rng.integers(0, 256, (100, 8, 8, 3), dtype=np.uint8)[rows], rows % 2))
    models = {name: tiny.stored(data, rng.normal(size=(100, 2048))[rows]) for name in "ab"}
    results = replens.compare(data, models, analyses=["similarity"])
    assert abs(tiny.value(results, "cka")) < 0.05
    assert tiny.rows(results, "cka")["n"].item() == 100


def test_several_datasets_get_ranks():
    first, second = tiny.labelled(LABELS, "first"), tiny.labelled(LABELS, "second", TEST)
    models = {"weak": tiny.stored(first, tiny.clouds(LABELS, 1)), "strong": tiny.stored(first, tiny.clouds(LABELS, 4))}
    results = replens.compare([first, second], models, analyses=["transfer"])
    assert dict(tiny.rows(results, "mean_rank")[["model", "value"]].to_numpy()) == {"strong": 1, "weak": 2}
