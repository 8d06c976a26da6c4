"""Each guide's commands and Python run on real data, and find what the guide says that they find."""

from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

import replens
from replens.cli import app
from tests.docs.manual import GUIDES, ROOT, commands, fenced, lay_out


@pytest.fixture
def follow(shared, tmp_path, monkeypatch):
    """Runs a guide, with small images and few photos to save time. Returns what its commands printed."""
    lay_out(shared, tmp_path, per_class=30)
    monkeypatch.chdir(tmp_path)

    def run(guide, image_size=None):
        names, printed = {"__name__": "guide"}, ""
        for language, text in fenced(ROOT / "docs/guides" / f"{guide}.md"):
            if language == "python":
                exec(compile(text, guide, "exec"), names)
            for program, *words in commands(text) if language == "sh" else ():
                assert program == "replens"
                if image_size and words[0] in ("find", "compare", "check"):
                    words += ["--image-size", str(image_size)]
                result = CliRunner().invoke(app, words, catch_exceptions=False)
                assert result.exit_code == 0, result.output
                printed += result.output
        return printed

    return run


def verdict(folder):
    (only,) = replens.Results.load(folder).verdict.values()
    return only


def rows(folder, analysis):
    table = replens.Results.load(folder).table
    return table[table["analysis"] == analysis]


def test_every_guide_has_a_test():
    source = Path(__file__).read_text(encoding="utf-8")
    assert GUIDES and [guide.name for guide in GUIDES if f'follow("{guide.stem}"' not in source] == []


@pytest.mark.slow
def test_choosing_and_shipping_a_classifier(follow):
    printed = follow("classifier", image_size=112)
    assert "Round 1" in printed and verdict("out")["beats_baseline"] and verdict("quick")["beats_baseline"]
    labels = pd.read_csv("labels.csv")
    right = [f"{prediction}.jpg" in name for name, prediction in zip(labels["id"], labels["prediction"], strict=True)]
    assert len(labels) == 6 and sum(right) >= 3


def test_patients_and_sites(follow):
    printed = follow("medical", image_size=64)
    assert "71, by 'patient_id'" in printed and verdict("by-patient")["metric"] == "linear_auroc"
    assert {"unseen_site_auroc", "site_robustness"} <= set(rows("by-patient", "site")["metric"])
    assert verdict("by-image")["expected"]["value"] > verdict("by-patient")["expected"]["value"] + 0.03


@pytest.mark.slow
def test_several_labels_numbers_and_search(follow):
    follow("tasks", image_size=64)
    deciding = {"diseases": "linear_ap", "lesions": "linear_r2", "grades": "linear_kappa", "search": "retrieval_map"}
    for folder, metric in deciding.items():
        assert verdict(folder)["metric"] == metric and verdict(folder)["beats_baseline"]
    assert "label_5" in pd.read_csv("neighbors.csv")


def test_cleaning(follow):
    follow("cleaning", image_size=96)
    findings = replens.Results.load("checked").findings
    planted = {"copy": "again", "near_copy": "mirrored", "suspect_label": "misfiled", "unreadable": "cut"}
    for kind, name in planted.items():
        assert f"{name}.jpg" in findings.loc[findings["finding"] == kind, ["id", "other"]].to_csv()


@pytest.mark.slow
def test_tracking_pretraining(follow):
    follow("tracking")
    for folder, epochs in (("curves", {0, 1, 2, 3}), ("mine", {1, 2, 3})):
        assert set(rows(folder, "budget").query("metric == 'linear_top1'")["epoch"].dropna()) == epochs


@pytest.mark.slow
def test_representative_benchmarking(follow):
    follow("representative-benchmarking")
    metrics = set(replens.Results.load("small").table["metric"])
    assert {"linear_top1", "knn_top1", "kmeans_accuracy", "uniformity", "tolerance", "cka"} <= metrics


@pytest.mark.slow
def test_contrastive_against_supervised(follow):
    follow("contrastive-vs-supervised")
    scores = rows("small", "budget").query("metric == 'linear_top1'")
    assert set(scores["model"]) == {"supervised", "contrastive"} and set(scores["epoch"]) == {0, 1, 2}
