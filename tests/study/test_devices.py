"""Whole commands on a GPU, or on its stand-in, against the CPU."""

import tomllib

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import replens
from replens.core.runs import Run
from tests import tiny
from tests.analyses.test_tasks import ANALYSES, COLUMNS, PIXELS, TASKS
from tests.training.tiny import OBJECTIVES, run


def on_both(device, work):
    return work(device), work("cpu")


@pytest.mark.parametrize("task", TASKS)
def test_every_analysis_gives_the_cpus_numbers(task, accelerator):
    data = replens.load_dataset((PIXELS, COLUMNS), name="data")
    models = [tiny.model(name, seed) for seed, name in enumerate("ab")]
    settings = {"analyses": ANALYSES, "image_size": 32, "site": "ward", "repeats": 1, "precision": "float32"}
    ours, expected = on_both(
        accelerator, lambda on: replens.compare(data, models, device=on, **TASKS[task][0], **settings)
    )
    assert not ours.failures
    both = ours.table.merge(expected.table, on=replens.core.results.KEY).query("metric != 'images_per_second'")
    # An image that lies on a boundary may change sides, which moves a few scores by a whole image.
    assert len(both) > 0.9 * len(expected.table)
    assert np.isclose(both["value_x"], both["value_y"], atol=0.02, rtol=0.02, equal_nan=True).mean() > 0.95


@pytest.mark.parametrize(("on_gpu", "expected"), [(True, "tf32"), (False, "float32")])
def test_the_default_precision_follows_the_device_and_is_recorded(on_gpu, expected, cuda, tmp_path):
    photos, device = tiny.photos(tmp_path), cuda if on_gpu else "cpu"
    results = replens.compare(photos, [tiny.model()], analyses="transfer", repeats=1, device=device)
    provenance = tomllib.loads(results.study)["provenance"]
    assert (provenance["device"], provenance["precision"]) == (device, expected)
    default, named = (
        replens.extract(tiny.model(), photos, device=device, precision=each) for each in ("auto", expected)
    )
    assert np.array_equal(default, named)


def test_a_search_and_its_exported_model_answer_as_on_the_cpu(accelerator, tmp_path):
    photos = tiny.photos(tmp_path / "photos", per_class=20)
    models = [tiny.SMALL, f"{tiny.SMALL}#1", tiny.OTHER]
    results = replens.find(photos, models, out=tmp_path / "out", image_size=32, device=accelerator)
    assert not results.failures
    results.export(tmp_path / "model")
    ours, expected = on_both(
        accelerator, lambda on: replens.load_exported(tmp_path / "model", device=on).predict(photos)
    )
    assert ours["prediction"].equals(expected["prediction"])
    np.testing.assert_allclose(ours["confidence"], expected["confidence"], atol=0.05)


def test_the_sgd_probe_trains_on_the_device(accelerator):
    data = replens.load_dataset((PIXELS, COLUMNS), label="colour")
    data.table["split"] = np.where(np.arange(len(data)) % 3, "train", "test")
    settings = {"analyses": {"transfer": {"probes": ["sgd"]}}, "probes": {"sgd": {"epochs": 2}}, "precision": "float32"}
    ours, expected = on_both(accelerator, lambda on: replens.compare(data, [tiny.model()], device=on, **settings))
    assert tiny.value(ours, "sgd_top1") == pytest.approx(tiny.value(expected, "sgd_top1"), abs=0.051)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_pretraining_starts_from_the_cpus_weights_and_resumes(objective, cuda, tmp_path):
    run(objective, tmp_path / "gpu", epochs=1, image_size=32, device=cuda)
    ours = Run.read(run(objective, tmp_path / "gpu", epochs=2, image_size=32, device=cuda))
    expected = Run.read(run(objective, tmp_path / "cpu", epochs=2, image_size=32, device="cpu"))
    torch.testing.assert_close(load_file(ours.snapshots[0]), load_file(expected.snapshots[0]))
    assert ours.log[2]["loss"] == pytest.approx(expected.log[2]["loss"], rel=0.3)
