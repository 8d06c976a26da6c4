"""What release 0.1.0 stored still opens whole. `write_fixtures.py` wrote the files with that release's code."""

import json
import shutil
import subprocess
import sys
import tomllib
from html import escape
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file
from sklearn.linear_model import LogisticRegression

import replens
from replens.core.results import Results
from replens.core.runs import Run
from replens.measures.copies import SIGNATURE_SIZE
from replens.models import load_models
from replens.training import is_finished, seen_images
from tests.formats.write_fixtures import PRETRAINING

MODELS = {"run", "random:test_resnet", "stored"}


@pytest.fixture
def root(tmp_path):
    root = Path(shutil.copytree(Path(__file__).parent / "v0.1.0", tmp_path / "released"))
    study = root / "results" / "study.toml"
    study.write_text(study.read_text(encoding="utf-8").replace("/ROOT", root.as_posix()), encoding="utf-8")
    return root


def stored_report(root):
    return json.loads((root / "results" / "artifacts" / "report.json").read_bytes())


def test_a_results_folder_loads_whole(root):
    results, stored = Results.load(root / "results"), stored_report(root)
    for name, table in (("results", results.table), ("predictions", results.predictions)):
        expected = pd.read_parquet(root / "results" / f"{name}.parquet")
        pd.testing.assert_frame_equal(table[expected.columns], expected)
    assert json.loads((root / "results" / "verdict.json").read_bytes())["images"].items() <= (
        results.verdict["images"].items()
    )
    assert [len(section.figures) for section in results.sections] == [len(s["figures"]) for s in stored["sections"]]
    assert set(results.images) == set(pd.read_parquet(root / "results" / "artifacts" / "thumbnails.parquet")["key"])
    assert set(results.models) == MODELS
    assert all(name in results.leaderboard().to_string() for name in MODELS)


def test_its_report_is_drawn_again(root):
    subprocess.run([sys.executable, "-m", "replens", "report", root / "results"], check=True)
    page = (root / "results" / "report.html").read_text(encoding="utf-8")
    for section in stored_report(root)["sections"]:
        assert all(escape(figure["title"], quote=False).split("'")[0] in page for figure in section["figures"])


@pytest.mark.parametrize("study", ["study.toml", pytest.param("results/study.toml", marks=pytest.mark.slow)])
def test_a_study_file_runs_again(root, study):
    before = pd.read_parquet(root / "results" / "results.parquet")
    results = replens.run(root / study, out=root / "again")
    assert results.title == tomllib.loads((root / study).read_text(encoding="utf-8"))["title"]
    assert not results.failures
    assert set(results.table["analysis"]) >= set(before["analysis"])
    ranks = [t[(t["metric"] == "rankme") & (t["analysis"] == "geometry")] for t in (before, results.table)]
    old, new = (table.groupby("model")["value"].max().to_dict() for table in ranks)
    assert set(old) == MODELS
    assert new == pytest.approx(old, rel=1e-3)


def test_stored_features_are_a_model(root):
    with np.load(root / "features.npz") as file:
        x, labels, train = file["features"], file["labels"], file["split"] == "train"
    data = replens.load_dataset(root / "images.csv", label="stripes")
    results = replens.compare(data, [root / "features.npz"])
    standard = (x - x[train].mean(0)) / np.maximum(x[train].std(0), 1e-12)
    expected = LogisticRegression().fit(standard[train], labels[train]).score(standard[~train], labels[~train])
    assert results.table.query("metric == 'linear_top1'")["value"].iloc[0] == pytest.approx(expected, abs=0.2)
    again = replens.extract(root / "run" / "snapshots" / "epoch-0002.safetensors", data, image_size=32)
    np.testing.assert_allclose(np.asarray(again), x, atol=1e-4)


def test_a_run_is_a_series_and_knows_its_labelled_images(root):
    assert [model.epoch for model in load_models(root / "run")] == [0, 2]
    assert is_finished(root / "run", 2, root / "images.csv", "stripes")
    data = replens.load_dataset(root / "images.csv", label="stripes")
    seen = seen_images(Run.read(root / "run").snapshots[2], data.digests, np.zeros((40, SIGNATURE_SIZE), np.uint8))
    assert seen.tolist() == (data.table["split"] == "train").tolist()


def test_a_run_resumes(root):
    before = Run.read(root / "run")
    kept = {epoch: path.read_bytes() for epoch, path in before.snapshots.items()}
    after = Run.read(replens.pretrain("supervised", root / "images.csv", root / "run", epochs=3, **PRETRAINING))
    assert [after.log[epoch] for epoch in (1, 2)] == [before.log[epoch] for epoch in (1, 2)]
    assert {epoch: after.snapshots[epoch].read_bytes() for epoch in kept} == kept
    assert load_file(after.snapshots[3])["bn1.num_batches_tracked"] == 9
