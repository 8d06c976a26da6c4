import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import replens
from replens import store
from replens.cli import main
from tests import tiny

MODELS = ("-m", f"cnn={tiny.SMALL}", "-m", f"[b]vit={tiny.OTHER}", "--image-size", 32)


@pytest.fixture
def call(monkeypatch, capsys, tmp_path):
    """Run the command in a folder that holds `photos`. Gives its status, output and errors."""
    tiny.photos(tmp_path / "photos")
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["replens", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


def test_compare_prints_the_answer_and_report_redraws_it_alone(call, tmp_path, cache):
    status, printed, _ = call("compare", "photos", *MODELS, "--out", "out")
    verdict = json.loads((tmp_path / "out/verdict.json").read_text())["photos"]
    assert status == 0 and verdict["sentence"] in printed and "[b]vit " in printed
    page = (tmp_path / "out/report.html").read_text()
    files = sorted((tmp_path / "out").rglob("*"))
    assert {".pdf", ".md", ".tex"} <= {path.suffix for path in files}
    for path in ("photos", cache):
        shutil.rmtree(path)
    (tmp_path / "out/report.html").unlink()
    assert call("report", "out")[0] == 0
    assert (tmp_path / "out/report.html").read_text() == page and sorted((tmp_path / "out").rglob("*")) == files


def test_extracted_features_score_as_their_model_does(call, tmp_path):
    assert call("extract", "photos", "-m", tiny.SMALL, "--image-size", 32, "--out", "f.npz")[0] == 0
    with np.load("f.npz") as file:
        assert file["ids"][0] == "a/0.png" and file["labels"][0] == "a" and file["features"].dtype == np.float32
    assert call("compare", "photos", "-m", "f.npz", "-m", tiny.SMALL, "--image-size", 32, "--all")[0] == 0
    assert tiny.value(replens.Results.load("replens-results"), "prediction_overlap") == 1
    np.savez("mine.npz", precious=1)
    assert call("extract", "photos", "-m", tiny.SMALL, "--out", "mine.npz")[0] == 2
    assert list(np.load("mine.npz")) == ["precious"]


def test_columns_of_a_manifest_drive_the_comparison(call, tmp_path):
    files = sorted(path.relative_to(tmp_path) for path in tmp_path.glob("photos/*/*"))
    table = {"path": [*files, "photos/gone.png"], "kind": [path.parent.name for path in files] + ["a"]}
    pd.DataFrame(table | {"patient": np.arange(31) // 2, "site": np.arange(31) % 2}).to_csv("m.csv", index=False)
    (tmp_path / "photos/a/0.png").write_bytes(b"broken")
    options = ("--label", "kind", "--group", "patient", "--slice", "site", "--factor", "site")
    status, _, errors = call("compare", "m.csv", *MODELS, *options)
    assert status == 2 and "a/0.png" in errors
    status, printed, _ = call("compare", "m.csv", *MODELS, *options, "--skip-unreadable")
    assert status == 0 and "photos/gone.png" in printed and "photos/a/0.png" in printed
    results = replens.Results.load("replens-results")
    assert len(tiny.rows(results, "worst_slice_top1")) == len(tiny.rows(results, "linear_top1", target="site")) == 2
    assert results.predictions["id"].nunique() == 29


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("compare", "fotos", "-m", tiny.SMALL), "fotos"),
        (("compare", "photos", "-m", "resnet18.tv_in1"), "resnet18.tv_in1k"),
        (("compare", "photos", *MODELS, "--analyses", "transfr"), "Did you mean 'transfer'"),
        (("compare", "photos", *MODELS, "--all", "--analyses", "transfer"), "not both"),
        (("compare", "photos", *MODELS, "--group", "patient"), "patient"),
        (("compare", "photos", *MODELS, "--reference", "cn"), "Did you mean 'cnn'"),
        (("compare", "photos", *MODELS, "--seed", "-1"), "-1"),
        (("compare", "photos", *MODELS, "--precision", "half"), "float16"),
        (("compare", "photos", *MODELS, "--out", "photos/a/0.png"), "is a file"),
        (("compare", "photos"), "--model"),
        (("extract", "photos", "-m", tiny.SMALL, "--out", "f.csv"), ".npz"),
        (("run", "representative-benchmark"), "Did you mean 'representative-benchmarking'"),
        (("run", "demo", "--set", "seeds"), "must look like"),
        (("report", "photos"), "results folder"),
        (("list", "model"), "Did you mean 'models'"),
        (("list", "layers"), "Name a model"),
        (("pretrain", "simclear", "photos", "--out", "run"), "simclr"),
    ],
)
def test_a_mistake_is_one_message_and_status_2(call, arguments, message):
    status, _, errors = call(*arguments)
    assert status == 2 and message in errors and "Traceback" not in errors


def test_a_failure_gives_status_1_and_a_report(call, tmp_path):
    (tmp_path / "p.py").write_text(
        "import replens\nreplens.registry.measures.register('bad', kind='single')(lambda x: 1 / 0)"
    )
    status, printed, errors = call("compare", "photos", *MODELS, "--plugin", "p.py")
    assert status == 1 and "ZeroDivisionError" in errors and "Report:" in printed


def test_a_dry_run_lists_the_work_and_does_none(call, tmp_path, cache):
    (tmp_path / "s.toml").write_text(f'models = ["{tiny.SMALL}"]\ndatasets = ["photos"]\nimage_size = 32')
    status, printed, _ = call("run", "s.toml", "--dry-run")
    assert status == 0 and printed.splitlines()[1].split()[:3] == ["photos", tiny.SMALL, "30"]
    assert not list(cache.glob("features/*/*/*")) and not (tmp_path / "replens-results").exists()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (("models",), "moco-v2-800"),
        (("models", "resnet18"), "resnet18.tv_in1k"),
        (("datasets",), "flowers102"),
        (("layers", tiny.SMALL), "stage5"),
        (("analyses",), "corruption"),
        (("studies",), "contrastive-vs-supervised"),
    ],
)
def test_list(call, arguments, expected):
    status, printed, _ = call("list", *arguments)
    assert status == 0 and expected in printed


def test_prune_frees_the_cache_and_spares_what_is_not_its_own(call, cache):
    call("compare", "photos", *MODELS)
    (cache / "results/mine.txt").write_text("mine")
    assert "features" in call("cache", "info")[1]
    call("cache", "prune")
    assert list(cache.rglob("*.shard"))
    assert "Freed" in call("cache", "prune", "--all")[1]
    assert [path.name for path in cache.rglob("*") if path.is_file()] == ["mine.txt"]


def test_prune_keeps_a_dataset_that_was_fetched_by_hand(call, cache):
    (cache / "datasets/imagenet").mkdir(parents=True)
    store.downloaded("datasets", "flowers102", tiny.photos)
    call("cache", "prune", "--all", "--downloads")
    assert [path.name for path in (cache / "datasets").iterdir() if path.is_dir()] == ["imagenet"]


def test_the_demo_is_not_shadowed_by_a_folder_of_its_name(call, monkeypatch):
    Path("demo").mkdir()
    Path("demo/study.toml").write_text("title = 'mine'\nmodels = ['a']\ndatasets = ['b']")

    def name_the_study(study, base, out):
        raise replens.InputError(study.title)

    monkeypatch.setattr("replens.study.run.run_study", name_the_study)
    assert "Demo: " in str(call("demo"))


def test_help_listing_and_parsing_import_no_torch():
    code = """
import sys
from replens import cli, registry
assert "numpy" not in sys.modules
from replens.study.files import bundled_studies, read_study
assert all(getattr(registry, kind).names() for kind in ("analyses", "measures", "probes", "views", "datasets"))
assert all(read_study(study) for study in bundled_studies())
print({"torch", "timm", "sklearn", "matplotlib"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_score_with_no_interval_is_printed(call):
    paths = [f"{number}.png" for number in range(30)]
    for path, pixels in zip(paths, np.random.default_rng(0).integers(0, 256, (30, 8, 8, 3), np.uint8), strict=True):
        Image.fromarray(pixels).save(path)
    sides = ["train"] * 26 + ["test"] * 4
    table = {"path": paths, "size": np.arange(30) / 7, "split": sides, "patient_id": [*range(26), 99, 99, 99, 99]}
    pd.DataFrame(table).to_csv("sizes.csv", index=False)
    options = ("--label", "size", "--group", "patient_id", "--analyses", "transfer")
    status, printed, _ = call("compare", "sizes.csv", *MODELS, *options)
    assert status == 0 and "(- to -)" in printed
