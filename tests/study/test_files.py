import json
import shutil
import subprocess
import sys
import tomllib

import numpy as np
import pandas as pd
import pytest
import torch

import replens
from replens.models import Model
from replens.probes.linear import LinearProbe
from replens.study.api import PartialResultsWarning
from replens.study.execution import pending_work
from replens.study.files import read_study
from replens.study.opening import open_study
from tests import tiny

STUDY = f"""
image_size = 32
seeds = [3]
models = ["cnn={tiny.SMALL}", {{ name = "vit", source = "{tiny.OTHER}" }}]
datasets = [{{ source = "photos", repeats = 1 }}]

[analyses.transfer]
probes = ["linear", "knn"]

[analyses.plain]
kind = "similarity"
debiased = false
"""


@pytest.fixture
def study(tmp_path):
    tiny.photos(tmp_path / "project/photos")
    (tmp_path / "project/study.toml").write_text(STUDY)
    return tmp_path / "project/study.toml"


def test_a_results_folder_repeats_its_run_and_opens_alone(study, tmp_path, cache):
    results = replens.run(study, out=tmp_path / "out")
    assert tiny.rows(results, "cka", analysis="plain")["protocol"].item() == "biased"
    written = tomllib.loads((tmp_path / "out/study.toml").read_text())
    assert written["format"] == 1 and written["provenance"]["versions"]["torch"] == torch.__version__.partition("+")[0]
    assert written["provenance"]["models"]["cnn"]["preprocessing"]["size"] == 32
    shutil.rmtree(cache)
    tiny.assert_same_numbers(replens.run(tmp_path / "out/study.toml").table, results.table)
    shutil.rmtree(cache)
    shutil.rmtree(study.parent)
    opened = replens.Results.load(tmp_path / "out")
    pd.testing.assert_frame_equal(opened.table, results.table)
    assert opened.verdict == json.loads((tmp_path / "out/verdict.json").read_text()) == results.verdict
    assert "<table" in opened._repr_html_() and opened.leaderboard().shape[0] == 2


def test_a_study_saved_on_windows_reads_the_same(study):
    clean = read_study(study)
    study.write_bytes(b"\xef\xbb\xbf" + STUDY.replace("\n", "\r\n").encode())
    assert read_study(study) == clean


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("image_size", "imagesize", "Did you mean 'image_size'"),
        ("= 32", "= 'big'", "image_size.*'big'"),
        ("[3]", "[3, 3]", "seed may appear once"),
        ("debiased", "debiassed", "Did you mean 'debiased'"),
        ("debiased = false", "k = 0", "greater than 0, but it is 0"),
        ("debiased = false", "models = ['cnn', 'vitt']", "Did you mean 'vit'"),
        ("debiased = false", "datasets = ['fotos']", "Did you mean 'photos'"),
        ("debiased = false", "layer = 'layer9'", "layer9"),
        ("debiased = false", "[analyses.corruption]\ncorruptions = ['fogg']", "Did you mean 'fog'"),
        ("debiased = false", "[analyses.invariance]\nviews = ['blurr']", "Did you mean 'blur'"),
        ("debiased = false", "[probes.knn]\nK = 5", "Unknown key 'K'"),
        ("debiased = false", "[probes.knn]\nk = -5", "-5"),
        ("debiased = false", "[probes.knn]\nk = '20'", "'20'"),
        ("debiased = false", "[probes.linear]\nC = '1'", "'1'"),
        ('"similarity"', '"similar"', "Did you mean 'similarity'"),
        ('"knn"', '"kn"', "Did you mean 'knn'"),
        ("source =", "sorce =", r"models\[2\].*Did you mean 'source'"),
        ("test_resnet", "test_resnt", "test_resnet"),
        ('"photos"', '"C:\\Users\\photos"', "backslashes"),
        ("image_size = 32", "published = 'representative'", "Did you mean 'representative-benchmarking'"),
        ("debiased = false", "[analyses.default]\nmodels = ['cnn']", "takes no options"),
        ("image_size = 32", "format = 99", "newer replens"),
        ("image_size = 32", "device = 'tpu'", "tpu"),
    ],
)
def test_a_mistake_is_named_before_any_work(study, cache, old, new, message):
    study.write_text(STUDY.replace(old, new))
    with pytest.raises(replens.InputError, match=message):
        replens.run(study)
    assert not list(cache.glob("features/*/*/*"))


def test_a_new_model_costs_only_what_involves_it(study, monkeypatch):
    def pending():
        return {each.model: (each.passes, each.fits) for each in pending_work(open_study(*read_study(study)))}

    assert pending() == {"cnn": (30, 10), "vit": (30, 10)}
    before = replens.run(study)
    assert pending() == {}
    study.write_text(STUDY.replace("models = [", 'models = ["new=random:test_convnext", '))
    assert pending() == {"new": (30, 10)}
    opened, fitted, open_, fit = [], [], Model.open, LinearProbe.fit
    monkeypatch.setattr(Model, "open", lambda self, *a, **k: opened.append(self.name) or open_(self, *a, **k))
    monkeypatch.setattr(LinearProbe, "fit", lambda *a, **k: fitted.append(1) or fit(*a, **k))
    after = replens.run(study)
    assert (opened, len(fitted)) == (["new"], 5)
    assert tiny.value(after, "cka", model="cnn") == tiny.value(before, "cka")


def test_an_unchanged_run_imports_no_torch_and_a_changed_one_is_redone(study, tmp_path):
    replens.run(study, out=tmp_path / "out")
    code = "import sys, replens; replens.run(sys.argv[1], out=sys.argv[2]); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code, study, tmp_path / "out"], text=True) == "False\n"
    (study.parent / "photos/a/0.png").rename(study.parent / "photos/b/moved.png")
    assert "b/moved.png" in set(replens.run(study, out=tmp_path / "out").predictions["id"])


def test_python_objects_are_marked_as_needed_again(study, tmp_path):
    model = tiny.model("mine")
    results = replens.compare(study.parent / "photos", [model], out=tmp_path / "out")
    with pytest.raises(replens.InputError, match="mine was an object in Python"):
        replens.run(tmp_path / "out")
    tiny.assert_same_numbers(replens.run(tmp_path / "out", models=[model]).table, results.table)


def test_results_inside_the_dataset_are_no_class(study):
    folder = study.parent / "photos"
    first, second = (replens.compare(folder, [tiny.model("a"), tiny.model("b", 1)], out=folder / "out") for _ in "12")
    tiny.assert_same_numbers(first.table, second.table)


def test_names_stay_text_in_a_spreadsheet(tmp_path):
    folder = tiny.photos(tmp_path / "+data", ("=1+1", "<script>", "é"))
    models = {"=cmd|calc": tiny.model(), "-b": tiny.model(seed=1), "@c": tiny.model(seed=2)}
    results = replens.compare(folder, models, out=tmp_path / "out")
    exported = pd.read_csv(tmp_path / "out/results.csv", keep_default_na=False, dtype=str)
    texts = exported.drop(columns=["value", "low", "high"]).to_numpy().ravel()
    assert not any(text.startswith(tuple("=+-@")) for text in texts)
    assert set(results.table["model"]) == {"", *models}
    assert exported["value"].str.startswith("-").any()


def test_equal_names_are_told_apart(study):
    results = replens.compare(study.parent / "photos", [tiny.SMALL, tiny.SMALL], image_size=32)
    assert results.models == [tiny.SMALL, f"{tiny.SMALL} (2)"] and results.verdict["photos"]["winner"] is None


PLUGIN = """
import numpy as np
from sklearn.neighbors import NearestCentroid

import replens
from replens import registry
from replens.analyses import Analysis, Findings

registry.probes.register("centroid")(NearestCentroid)
registry.measures.register("width", kind="single")(lambda x: x.shape[1])
registry.measures.register("ratio", kind="pair")(lambda x, y: x.shape[1] / y.shape[1])
registry.views.register("darker")(lambda pixels, rng: pixels // 2)
registry.datasets.register("few-digits")(lambda: replens.load_dataset("digits", images=60))


@registry.analyses.register("size")
class Size(Analysis):
    def run(self, trial):
        found = Findings("Size", "It has rows.")
        found.add("rows", len(trial.dataset))
        return found
"""


def test_a_users_own_parts_reach_the_report(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN)
    text = (
        f'plugins = ["mine.py"]\nimage_size = 32\nmodels = ["{tiny.SMALL}", "{tiny.OTHER}"]\ndatasets = ["few-digits"]'
    )
    (tmp_path / "s.toml").write_text(text + '\nanalyses = ["default", "invariance"]')
    results = replens.run(tmp_path / "s.toml", out=tmp_path / "out")
    widths = tiny.rows(results, "width")["value"].tolist()
    assert widths == [replens.load_model(name).card.width for name in (tiny.SMALL, tiny.OTHER)]
    assert tiny.value(results, "ratio") == widths[0] / widths[1] and tiny.value(results, "rows") == 60
    assert len(tiny.rows(results, "centroid_top1")) == len(tiny.rows(results, "cosine", view="darker")) == 2
    page = (tmp_path / "out/report.html").read_text()
    assert all(word in page for word in ("centroid", "width", "ratio", "darker", "few-digits", "It has rows."))
    with pytest.raises(replens.InputError, match="built-in"):
        replens.registry.measures.register("cka", kind="pair")(np.dot)


class Breaks(torch.nn.Module):
    armed = False

    def forward(self, x):
        if Breaks.armed:
            raise RuntimeError("out of memory")
        return x.mean((2, 3))


def test_what_fails_is_reported_and_the_rest_is_kept(study, tmp_path, monkeypatch):
    @replens.registry.analyses.register("broken")
    class Broken(replens.analyses.Analysis):
        def run(self, trial):
            return 1 / 0

    bad = tiny.model("bad", module=Breaks())
    assert bad.card.width == 3
    monkeypatch.setattr(Breaks, "armed", True)
    with pytest.warns(PartialResultsWarning):
        results = replens.compare(study.parent / "photos", [bad, tiny.model("good")], out=tmp_path / "out")
    assert [each["what"] for each in results.failures] == ["bad on photos", "The analysis 'broken' on photos"]
    assert tiny.rows(results, "linear_top1")["model"].tolist() == ["good"]
    page = (tmp_path / "out/report.html").read_text()
    assert "out of memory" in page and "ZeroDivisionError" in page


class NaNOnBlack(torch.nn.Module):
    def forward(self, x):
        return torch.where(x.amax((1, 2, 3))[:, None] < -1.7, torch.nan, x.mean((2, 3)))


def test_a_dataset_on_which_every_model_fails_spares_the_others(study):
    pixels = np.random.default_rng(0).integers(0, 256, (10, 8, 8, 3), dtype=np.uint8)
    pixels[3] = 0
    dark, models = replens.load_dataset((pixels, [0, 1] * 5), name="dark"), [tiny.model(module=NaNOnBlack())]
    with pytest.warns(PartialResultsWarning, match="tiny on dark failed.*NaN"):
        results = replens.compare([dark, study.parent / "photos"], models)
    assert tiny.rows(results, "linear_top1")["dataset"].tolist() == ["photos"]
    with pytest.raises(replens.ReplensError, match=r"(?s)Every model failed.*NaN or infinity for"):
        replens.compare(dark, models)
