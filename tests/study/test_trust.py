"""Data as people keep it, through the whole command: no leak, no wrong target, and no lost file."""

import inspect
import io
import json
import shutil
import tomllib

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageOps

import replens
from replens.cli.summary import run_and_show
from replens.probes.linear import LinearProbe
from replens.study.api import comparison
from tests import tiny

LINEAR = {"analyses": {"transfer": {"probes": ["linear"]}}}


def re_encoded(image, quality):
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    return Image.open(file)


@pytest.fixture(scope="module")
def photos(shared):
    data = replens.load_dataset(shared / "photos")
    return [data.images.open(row).resize((96, 96)) for row in range(0, 400, 4)]


def test_copies_under_arbitrary_labels_score_near_chance(photos):
    images = [*photos, *(re_encoded(each, 60) for each in photos), *(each.resize((48, 48)) for each in photos)]
    labels = np.tile(np.random.default_rng(0).integers(0, 2, len(photos)), 3)
    results = replens.compare((images, labels), "resnet18.tv_in1k", image_size=32, repeats=1, **LINEAR)
    assert tiny.value(results, "linear_top1") < 0.65 and tiny.value(results, "near_copies") >= 196


def test_in_a_users_split_a_mirror_image_leaks_only_under_the_same_label(photos):
    train = photos[:40], ["left", "right"] * 20
    test = (
        [ImageOps.mirror(each) for each in photos[:4]] + photos[40:46],
        ["left", "right", "right", "left", *train[1][:6]],
    )
    results = replens.compare({"train": train, "test": test}, tiny.model(), **LINEAR)
    assert results.findings.query("finding == 'leak'")["id"].tolist() == ["test/0", "test/1"]


def test_a_probe_is_scored_on_the_framing_that_it_was_fitted_on():
    analyses = {"transfer": {"probes": ["linear"]}, "corruption": {"corruptions": ["fog"], "per_image": 1}}
    data = replens.load_dataset("digits", images=500)
    results = replens.compare(data, "resnet18.a1_in1k", image_size=64, analyses=analyses, repeats=1)
    assert tiny.value(results, "clean_error") == pytest.approx(1 - tiny.value(results, "linear_top1"), abs=0.04)


def test_several_plausible_labels_are_refused_and_the_reading_is_shown(tmp_path):
    files = sorted(tiny.photos(tmp_path).glob("*/*"))
    table = {"path": files, "x": range(30), "y": np.arange(30) % 2, "species": [path.parent.name for path in files]}
    pd.DataFrame(table | {"patient_id": np.arange(30) // 2}).to_csv(tmp_path / "m.csv", index=False)
    with pytest.raises(replens.InputError, match=r"species.*--label"):
        replens.compare(tmp_path / "m.csv", tiny.model())
    results = replens.compare(tmp_path / "m.csv", tiny.model(), label="species", out=tmp_path / "out", **LINEAR)
    how = {line["what"]: line["as read"] for line in tiny.section(results, "data").figures[0].records}
    assert (how["classes"], how["groups"]) == ("3 (a, b, c)", "15, by 'patient_id'") and "species" in how["target"]
    assert str(tmp_path) not in (tmp_path / "out/report.html").read_text()


def test_runs_without_out_keep_another_datasets_results(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("first", "second", "first"):
        tiny.photos(tmp_path / name)
        run_and_show(comparison(name, tiny.model(), analyses=["geometry"]), tmp_path, None)
    verdicts = {path.parent.name: list(json.loads(path.read_text())) for path in tmp_path.glob("*/verdict.json")}
    assert verdicts == {"replens-results": ["first"], "replens-results-2": ["second"]}


def test_a_model_can_be_added_to_a_saved_study_as_a_table(tmp_path):
    replens.compare(tiny.photos(tmp_path / "photos"), [tiny.SMALL], image_size=32, out=tmp_path / "out", **LINEAR)
    text = (tmp_path / "out/study.toml").read_text() + f'\n[[models]]\nsource = "{tiny.OTHER}"\n'
    (tmp_path / "more.toml").write_text(text)
    assert len(tomllib.loads(text)["models"]) == 2
    assert replens.run(tmp_path / "more.toml").models == [tiny.SMALL, tiny.OTHER]


def test_a_study_pretrains_again_when_its_data_changed(tmp_path):
    for name in ("source", "target"):
        tiny.photos(tmp_path / name, per_class=6)
    (tmp_path / "s.toml").write_text(
        'models = [{ objective = "simclr" }]\ndatasets = ["target"]\nanalyses = ["geometry"]\n'
        '[pretraining]\ndata = "source"\narch = "test_resnet"\nepochs = 1\nbatch_size = 6\n'
    )
    before = tiny.value(replens.run(tmp_path / "s.toml", out=tmp_path / "out"), "uniformity")
    shutil.rmtree(tmp_path / "source/a")
    assert tiny.value(replens.run(tmp_path / "s.toml", out=tmp_path / "out"), "uniformity") != before
    assert len(list(tmp_path.glob("out/runs/simclr/*/run.json"))) == 2


def test_a_failure_leaves_its_traceback_and_the_working_folder_alone(tmp_path, monkeypatch):
    monkeypatch.delattr("os.chdir")
    replens.registry.measures.register("bad", kind="single")(lambda x: 1 / 0)
    with pytest.warns(UserWarning, match="ZeroDivisionError"):
        replens.compare(tiny.photos(tmp_path / "photos"), tiny.model(), analyses=["geometry"], out=tmp_path / "out")
    assert "test_trust.py" in (tmp_path / "out/replens.log").read_text()


def test_a_fit_lies_at_most_twelve_frames_below_compare(monkeypatch):
    depths, fit = [], LinearProbe.fit

    def counted(*arguments, **options):
        depths.append(
            sum(
                "src/replens" in frame.filename or "site-packages/replens" in frame.filename
                for frame in inspect.stack(0)
            )
        )
        return fit(*arguments, **options)

    monkeypatch.setattr(LinearProbe, "fit", counted)
    data = tiny.labelled(np.arange(40) % 2)
    replens.compare(data, tiny.stored(data, tiny.clouds(np.arange(40) % 2, 2)), repeats=1, **LINEAR)
    assert 0 < max(depths) <= 12


def test_check_finds_planted_faults_on_both_sides_of_a_split(tmp_path):
    labels = np.arange(200) % 4
    pixels = np.random.default_rng(0).integers(0, 256, (200, 16, 16, 3), dtype=np.uint8)
    pixels[199] = pixels[3]
    wrong = labels.copy()
    wrong[[10, 50, 170]] = (labels[[10, 50, 170]] + 1) % 4
    data = replens.load_dataset((pixels, wrong))
    data.table["split"] = np.where(np.arange(200) >= 150, "test", "train")
    replens.check(data, tiny.stored(data, tiny.clouds(labels, 8)), out=tmp_path)
    findings = pd.read_csv(tmp_path / "findings.csv", dtype=str)
    assert list(findings)[:4] == ["id", "finding", "other", "score"]
    by_kind = findings.groupby("finding")["id"].agg(set)
    assert by_kind["suspect_label"] == set(data.ids[[10, 50, 170]])
    assert by_kind["leak"] == by_kind["copy"] == {data.ids[199]}


def test_copies_are_searched_for_once(tmp_path, monkeypatch):
    photos = tiny.photos(tmp_path / "photos")
    (photos / "a/copy.png").write_bytes((photos / "a/0.png").read_bytes())
    first = replens.compare(photos, [tiny.model()], analyses=["transfer"])
    monkeypatch.setattr("replens.study.trials.find_copies", None)
    again = replens.compare(photos, [tiny.model()], analyses=["transfer"])
    assert len(first.findings) and again.findings.equals(first.findings)


@pytest.mark.parametrize(("metric", "kept"), [("top1", False), ("log_loss", True)])
def test_a_crowded_table_keeps_probabilities_only_for_a_metric_that_needs_them(metric, kept, monkeypatch):
    labels = np.arange(60) % 3
    data = tiny.labelled(labels)
    models = {"a": tiny.stored(data, tiny.clouds(labels, 2))}
    whole = replens.compare(data, models, analyses="transfer", metric=metric, repeats=1)
    monkeypatch.setattr("replens.study.assembly._MOST_PROBABILITIES", 100)
    crowded = replens.compare(data, models, analyses="transfer", metric=metric, repeats=1)
    assert whole.predictions["probabilities"].notna().any()
    assert crowded.predictions["probabilities"].notna().any() == kept
    assert crowded.predictions["confidence"].equals(whole.predictions["confidence"])
    tiny.assert_same_numbers(crowded.table, whole.table)
