"""Every task through a whole study, against scikit-learn, and the reference values on real data."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import replens
from tests import tiny

RNG = np.random.default_rng(0)
COUNT = 120
SIGNAL = RNG.random((COUNT, 3))
PIXELS = (SIGNAL[:, None, None] * 200 + RNG.integers(0, 55, (COUNT, 24, 24, 3))).astype(np.uint8)
COLUMNS = {
    "red": (SIGNAL[:, 0] > 0.8).astype(int),
    "green": (SIGNAL[:, 1] > 0.5).astype(int),
    "level": SIGNAL[:, 2] * 10,
    "colour": SIGNAL.argmax(1),
    "ward": np.arange(COUNT) % 3,
}
TASKS = {
    "classify": ({"label": "red", "metric": "auroc"}, "linear_auroc"),
    "multilabel": ({"label": ["red", "green"]}, "linear_ap"),
    "regress": ({"label": "level", "metric": "mae"}, "linear_mae"),
    "retrieve": ({"label": "colour", "task": "retrieve"}, "retrieval_map"),
}
ANALYSES = {
    "all": {},
    "corruption": {"corruptions": ["contrast", "shot_noise"]},
    "invariance": {"views": ["grayscale"]},
    "few_shot": {"shots": [2], "draws": 2, "optional": True},
}


@pytest.fixture(scope="module", params=TASKS)
def case(request):
    options, row = TASKS[request.param]
    data = replens.load_dataset((PIXELS, COLUMNS), name="data")
    models = [tiny.model(name, seed) for seed, name in enumerate("abc")]
    settings = {"analyses": ANALYSES, "image_size": 32, "site": "ward", "slices": "ward", "repeats": 1}
    return request.param, row, replens.compare(data, models, **options, **settings)


def test_every_analysis_that_has_a_meaning_runs(case):
    task, row, results = case
    metric = row.partition("_")[2]
    assert not results.failures and not results.table.duplicated(replens.core.results.KEY).any()
    assert results.verdict["data"]["metric"] == row and results.verdict["data"]["beats_baseline"]
    wanted = {
        row,
        f"unseen_site_{metric}",
        f"corruption_{metric}",
        f"{metric}_loss",
        f"pair_{metric}",
        f"slice_{metric}",
    }
    wanted |= set() if task == "retrieve" else {f"few_shot_{metric}"}
    assert wanted <= set(results.table.dropna(subset="value")["metric"])
    assert tiny.rows(results, row, analysis="layers")["value"].count() > 3
    assert "Nothing could be computed." not in [section.sentence for section in results.sections]


def test_the_score_is_scikit_learns_on_the_stored_predictions(case):
    task, row, results = case
    for view, name in (("", row), ("unseen site", f"unseen_site_{row.partition('_')[2]}")):
        own = results.predictions.query("model == 'a' and view == @view and layer == ''")
        own = own[own["probe"] == row.partition("_")[0]]
        assert len(own) == COUNT
        if task == "classify":
            expected = metrics.roc_auc_score(own["label"] == "1", np.stack(own["probabilities"])[:, 1])
        elif task == "multilabel":
            truth = [[name in json.loads(cell) for name in ("red", "green")] for cell in own["label"]]
            expected = metrics.average_precision_score(truth, np.stack(own["probabilities"]))
        elif task == "regress":
            expected = metrics.mean_absolute_error(own["label_value"], own["prediction_value"])
        else:
            expected = own["average_precision"].mean()
        analysis = "site" if view else "transfer"
        assert tiny.value(results, name, model="a", analysis=analysis, slice="") == pytest.approx(expected, abs=1e-6)


def test_mistakes_are_pictured_for_every_model(case):
    results = case[2]
    pictures = tiny.section(results, "mistakes").figures[0]
    assert pictures.choose == ["model", "mistake"] and {each["model"] for each in pictures.records} == set("abc")
    assert all(each["image"] in results.images for each in pictures.records)


def test_the_verdict_says_when_another_model_wins_at_an_unseen_site():
    site = np.arange(600) % 3
    labels = (np.random.default_rng(0).random(600) < np.array([0.05, 0.5, 0.95])[site]).astype(int)
    data = tiny.labelled(labels, hospital=site)
    shortcut = np.hstack([tiny.clouds(site, 12), tiny.clouds(labels, 0, 1)])
    models = {"shortcut": tiny.stored(data, shortcut), "sound": tiny.stored(data, tiny.clouds(labels, 0.75, 2))}
    results = replens.compare(data, models, site="hospital", analyses=["transfer"])
    verdict = results.verdict["data"]
    assert verdict["best"] == "shortcut" and verdict["sentence"].endswith("at an unseen site: sound is.")
    assert tiny.value(results, "site_robustness", model="shortcut") < 0.1


def test_noise_does_not_beat_the_baseline_on_a_rare_label():
    labels = np.arange(400) % 20 == 0
    data = tiny.labelled(labels)
    verdict = replens.compare(data, {"noise": tiny.stored(data, tiny.clouds(labels, 0))}).verdict["data"]
    assert (verdict["metric"], verdict["beats_baseline"]) == ("linear_balanced", False)
    assert verdict["baseline"] == pytest.approx(0.5)


def test_names_and_order_change_no_score():
    order = np.random.default_rng(1).permutation(COUNT)
    scores = []
    for rows in (np.arange(COUNT), order):
        results = replens.compare((PIXELS[rows], COLUMNS["colour"][rows]), tiny.model(), analyses=["transfer"])
        scores.append([tiny.value(results, name) for name in ("linear_top1", "knn_top1")])
    assert scores[0] == pytest.approx(scores[1], abs=0.002)


def real(data, **options):
    results = replens.compare(data, ["resnet18.tv_in1k"], image_size=128, analyses=["transfer"], **options)
    (verdict,) = results.verdict.values()
    assert verdict["sentence"]
    return results


def test_xrays_are_grouped_by_patient_and_judged_by_auroc(shared):
    results = real(shared / "xrays/data.csv", label="sex", metric="auroc")
    assert 0.66 < tiny.value(results, "linear_auroc") < 0.78  # 0.725 by patient, and 0.852 by image
    patients = pd.read_csv(shared / "xrays/data.csv", dtype=str)["patient_id"]
    assert set(results.predictions["group"]) <= set(patients)


def test_grocery_retrieval(shared):
    results = real(shared / "grocery", task="retrieve")
    assert tiny.value(results, "retrieval_map") == pytest.approx(0.3231, abs=0.002)
    assert tiny.value(results, "retrieval_recall1") == pytest.approx(0.4321, abs=0.003)


@pytest.mark.slow
def test_coffee_diseases_severity_and_lesion_share(shared):
    table = shared / "coffee/labels.csv"
    diseases = [name for name, column in pd.read_csv(table).items() if set(column) == {0, 1}]
    assert tiny.value(real(table, label=diseases), "linear_ap") == pytest.approx(0.797, abs=0.02)
    assert tiny.value(real(table, label="lesion_percent"), "linear_r2") == pytest.approx(0.63, abs=0.04)
    assert tiny.value(real(table, label="lesion_percent", framing="crop"), "linear_r2") == pytest.approx(0.49, abs=0.04)
    assert real(table, label="severity", metric="kappa").verdict["labels"]["beats_baseline"]
