"""An export answers as the refitted head does, says truly how well, and harms no file."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import replens
from replens import InputError
from replens.evaluation import ProbeSpec, choose_metric, fit_probe, read_target
from tests import tiny
from tests.serving.conftest import study

TASKS = {
    "classify": {"label": "kind"},
    "thresholds": {"label": "odd", "metric": "f1"},
    "multilabel": {"label": ["red", "odd"]},
    "regress": {"label": "size", "framing": "tiles"},
    "retrieve": {"label": "kind", "task": "retrieve"},
}


def described(folder):
    return json.loads((folder / "replens-model.json").read_text())


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("task", ["classify", "thresholds", "multilabel"])
def test_answers_are_those_of_the_head_refitted_on_extracted_features(task, photos, tmp_path):
    table, settings = photos.parent / "labels.csv", TASKS[task]
    results = study(table, [{"source": tiny.SMALL, "layer": "stage4"}], **settings)
    found = replens.load_exported(results.export(tmp_path / "model")).predict(table)

    features = replens.extract(tiny.SMALL, table, layer="stage4", image_size=32)
    frame = pd.read_csv(table, dtype=str)
    target = read_target(frame[np.atleast_1d(settings["label"])])
    metric, groups = choose_metric(target, settings.get("metric")), pd.factorize(frame["patient_id"])[0]
    expected = fit_probe(ProbeSpec.parse("linear"), features, target, np.arange(36), groups, metric).answer(features)
    assert list(found.columns[:3]) == ["id", "prediction", "confidence"] and list(found["id"]) == list(features.ids)
    np.testing.assert_allclose(found[[f"probability_{n}" for n in target.names]], expected.probabilities, atol=1e-3)
    names = np.array(target.names)
    if task == "multilabel":
        assert list(found["prediction"].map(json.loads)) == [list(names[row == 1]) for row in expected.predicted]
    else:
        assert list(found["prediction"]) == list(names[expected.predicted])
    text = (tmp_path / "model" / "README.md").read_text() + json.dumps(described(tmp_path / "model"))
    assert "secret" not in text and str(photos.parent) not in text


def test_a_number_is_that_of_ridge_with_the_studys_options(photos, tmp_path):
    table = photos.parent / "labels.csv"
    results = study(table, label="size", probes={"linear": {"alpha": 30.0}})
    found = replens.load_exported(results.export(tmp_path / "model")).predict(table)
    features, truth = np.asarray(replens.extract(tiny.SMALL, table, image_size=32)), pd.read_csv(table)["size"]
    expected = make_pipeline(StandardScaler(), Ridge(30)).fit(features, truth).predict(features)
    np.testing.assert_allclose(found["prediction"], expected, atol=1e-2)
    errors = (results.predictions["prediction_value"] - results.predictions["label_value"]).abs()
    assert 0.9 <= (errors <= (found["high"] - found["prediction"])[0] + 1e-9).mean() < 1


def test_retrieval_gives_the_nearest_gallery_images_without_this_machines_folders(photos, tmp_path):
    paths = sorted(photos.glob("*/*.png"))
    gallery, queries = paths[::2], paths[1::2]
    results = study((gallery, [path.parent.name for path in gallery]), task="retrieve")
    found = replens.load_exported(results.export(tmp_path / "model")).predict(queries)
    embedder = replens.Embedder(tiny.SMALL, 32).fit(gallery)
    cosines = cosine_similarity(embedder.transform(queries), embedder.transform(gallery))
    np.testing.assert_allclose(found.filter(like="similarity_"), -np.sort(-cosines)[:, :5], atol=1e-5)
    assert [photos / name for name in found["neighbor_1"]] == [gallery[row] for row in cosines.argmax(1)]
    assert list(found["prediction"]) == [name.split("/")[0] for name in found["neighbor_1"]]
    assert found["confidence"].between(0, 1, "neither").all()
    assert str(photos) not in json.dumps(described(tmp_path / "model"))


def test_the_pick_has_the_verdicts_score_and_another_model_its_own(results, exported, tmp_path):
    verdict = results.verdict["photos"]
    assert described(exported)["backbone"]["name"] == verdict["best"]
    assert verdict["expected"].items() <= described(exported)["expected"].items()
    other = next(name for name in results.models if name != verdict["best"])
    folder = replens.Results.load(results.folder).export(tmp_path / "other", other)  # with an empty cache
    expected, row = described(folder)["expected"], results.leaderboard().loc["photos", other]
    assert [expected[key] for key in ("value", "low", "high")] == list(row[["linear", "linear_low", "linear_high"]])
    assert "another model" in expected["basis"] and expected["text"] in (folder / "README.md").read_text()
    with pytest.raises(InputError, match="Did you mean"):
        results.export(tmp_path / "none", "random:test_resnat")
    with pytest.raises(InputError, match="Unknown dataset"):
        results.export(tmp_path / "none", dataset="x")


def test_a_score_is_measured_again_once_the_data_or_the_weights_have_changed(photos, tmp_path, cache):
    data, weights = shutil.copytree(photos, tmp_path / "photos"), tmp_path / "weights.pth"
    torch.save(timm.create_model("test_resnet").state_dict(), weights)
    study(data, [f"{weights}@test_resnet"], out=tmp_path / "out")
    results = replens.Results.load(tmp_path / "out")
    assert "picked" in described(results.export(tmp_path / "model"))["expected"]["basis"]

    torch.save(timm.create_model("test_resnet").state_dict(), weights)
    assert "weights" in described(results.export(tmp_path / "model"))["expected"]["basis"]

    for number in range(0, 12, 2):
        (data / "a" / f"{number}.png").rename(data / "007" / f"moved-{number}.png")
    (data / "a" / "empty.png").touch()
    description = described(results.export(tmp_path / "model"))
    assert "labels have changed" in description["expected"]["basis"] and description["images"] == 36
    assert description["expected"]["value"] < results.verdict["photos"]["expected"]["value"]
    assert str(tmp_path) not in json.dumps(description)

    before = replens.load_exported(tmp_path / "model").predict(photos)
    for folder in (data, cache):
        shutil.rmtree(folder)
    weights.unlink()
    moved = (tmp_path / "model").rename(tmp_path / "moved")
    pd.testing.assert_frame_equal(replens.load_exported(moved).predict(photos), before)
    assert not cache.exists()
    with pytest.raises(InputError, match="needs the study's images and weights"):
        results.export(tmp_path / "model")


def test_results_of_the_first_release_are_exported(results, tmp_path):
    old = replens.Results.load(results.folder)
    old.verdict = {"photos": {key: old.verdict["photos"][key] for key in ("winner", "best", "metric", "sentence")}}
    expected = described(old.export(tmp_path / "model"))["expected"]
    assert expected["value"] == pytest.approx(results.leaderboard()["linear"].max())
    assert "at export" in expected["basis"]


def test_a_series_exports_its_last_checkpoint_on_the_named_dataset(photos, tmp_path):
    (tmp_path / "run").mkdir()
    for epoch in (9, 10):
        weights = timm.create_model("test_resnet").state_dict()
        torch.save(weights, tmp_path / "run" / f"epoch_{epoch}.pth")
    data = [{"source": photos}, {"source": photos.parent / "labels.csv", "label": "odd"}]
    analyses = {"transfer": {"probes": ["knn"]}}
    study(data, [f"{tmp_path / 'run'}@test_resnet"], analyses=analyses, precision="bfloat16", out=tmp_path / "out")
    results = replens.Results.load(tmp_path / "out")
    with pytest.raises(InputError, match="--dataset"):
        results.export(tmp_path / "model")
    description = described(results.export(tmp_path / "model", dataset="labels"))
    assert (description["classes"], description["precision"]) == (["0", "1"], "bfloat16")
    assert "another probe" in description["expected"]["basis"]
    assert load_file(tmp_path / "model" / "backbone.safetensors")["conv1.0.weight"].equal(weights["conv1.0.weight"])


def test_deep_images_keep_the_scale_and_the_tiles_of_training(tmp_path):
    random = np.random.default_rng(0)
    labels = np.arange(24) % 2
    images = [random.integers(0, 4000 if label else 240, (16, 48), np.uint16) for label in labels]
    model = replens.load_exported(study((images, labels)).export(tmp_path / "model"))
    assert model.description["decoding"] == {"intensity": [0, 4095]} and model.prepare(images[0]).shape[0] == 3
    Image.fromarray(images[0]).save(tmp_path / "dark.png")
    alone, together = model.predict(tmp_path / "dark.png"), model.predict(images)
    assert list(together["prediction"]) == list(map(str, labels))
    assert alone["probability_1"][0] == pytest.approx(together["probability_1"][0], abs=1e-4)


def test_what_cannot_be_rebuilt_is_refused_with_a_way_forward(photos, tmp_path):
    features = replens.extract(tiny.SMALL, photos, image_size=32)
    arrays = replens.compare_features({"a": np.asarray(features)}, features.labels)
    own = study(photos, [tiny.model()], out=tmp_path / "out")
    for results, advice in [
        (study(photos, [features]), "the model that made them"),
        (arrays, "replens.compare on the images"),
        (own, "Embedder"),
        (replens.Results.load(tmp_path / "out"), "object in Python"),
    ]:
        with pytest.raises(InputError, match=advice):
            results.export(tmp_path / "model")
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


@pytest.mark.parametrize("name", ["README.md", "replens-model.json", "head.safetensors"])
def test_a_file_that_the_user_edited_is_never_replaced(name, results, exported, tmp_path):
    folder = shutil.copytree(exported, tmp_path / "model")
    (folder / name).write_bytes((folder / name).read_bytes().replace(b"photos", b"mine").replace(b"coef", b"mine"))
    before = contents(folder)
    with pytest.raises(InputError, match=name):
        results.export(folder)
    assert contents(folder) == before


def test_an_export_replaces_an_earlier_one_whole_or_not_at_all(results, exported, tmp_path, monkeypatch):
    folder = shutil.copytree(exported, tmp_path / "model")
    (folder / "notes.txt").write_text("mine")
    results.export(folder, results.models[1])
    before = contents(folder)
    assert before["notes.txt"] == b"mine" and described(folder)["backbone"]["name"] == results.models[1]
    monkeypatch.setattr("replens.serving.exported.write_description", lambda *_: 1 / 0)
    for place in (folder, tmp_path / "new"):
        with pytest.raises(ZeroDivisionError):
            results.export(place, results.models[0])
    assert contents(folder) == before and list(tmp_path.iterdir()) == [folder]


def test_a_newer_or_damaged_folder_is_refused(results, exported, tmp_path):
    with pytest.raises(InputError, match="replens export"):
        replens.load_exported(results.folder)
    folder = shutil.copytree(exported, tmp_path / "model")
    for name in ("backbone.safetensors", "head.safetensors", "replens-model.json"):
        (folder / name).write_bytes((folder / name).read_bytes()[:-9])
        with pytest.raises(InputError, match=name):
            replens.load_exported(folder)
    (folder / "replens-model.json").write_text('{"format": 2}')
    with pytest.raises(InputError, match="newer replens"):
        replens.load_exported(folder)


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
def test_the_graph_answers_as_predict_does(task, photos, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    onnxruntime.disable_telemetry_events()
    results = study(photos.parent / "labels.csv", **TASKS[task])
    model, paths = replens.load_exported(results.export(tmp_path, onnx=True)), sorted(photos.glob("*/*.png"))
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    prediction, *others = session.run(None, {"images": np.stack([model.prepare(path) for path in paths])})
    expected, names = model.predict(paths), np.array(model.description["classes"])
    if task == "regress":
        np.testing.assert_allclose(prediction, expected["prediction"], atol=1e-3)
    elif task == "multilabel":
        assert [list(names[row == 1]) for row in prediction] == list(expected["prediction"].map(json.loads))
    else:
        assert list(names[prediction]) == list(expected["prediction"])
    if task != "regress":
        np.testing.assert_allclose(others[-2], expected.filter(regex="probability_|similarity_"), atol=1e-3)
    assert b"site-packages" not in (tmp_path / "model.onnx").read_bytes()
    assert "model.onnx" not in contents(results.export(tmp_path))  # it would be another model's
