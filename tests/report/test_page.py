"""What `write_report` writes."""

import base64
import gzip
import html
import io
import re
import subprocess
import sys
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from PIL import Image

from replens.core.results import Results, results_table
from replens.core.section import Figure, Section
from replens.report import write_report
from replens.report.privacy import without_paths
from replens.report.slugs import Slugs
from tests.report.samples import HOSTILE, estimate, model_names, results_of, sample

BOARD = Figure("intervals", "Board", [estimate(0.5, model="a")])


def written(results, folder):
    write_report(results, folder)
    return (folder / "report.html").read_text(encoding="utf-8")


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.*")}


@pytest.mark.filterwarnings("error::UserWarning")
def test_every_figure_and_table_gets_its_files(tmp_path):
    results = sample(HOSTILE[2:], datasets=["../фото"])
    text = written(results, tmp_path)
    kinds = [figure.kind for section in results.sections for figure in section.figures]
    files = contents(tmp_path)
    suffixes = [path.suffix for path in files]
    assert suffixes.count(".md") == suffixes.count(".tex") == kinds.count("table")
    assert sum(data.startswith(b"%PDF") for data in files.values()) == len(kinds) - kinds.count("table")
    assert suffixes.count(".svg") == len(kinds) - kinds.count("table") - kinds.count("images")
    assert not any(b"/Type3" in data for data in files.values())
    assert all(re.fullmatch("[a-z0-9-]+", path.stem) for path in files)
    assert "This could not be" not in text
    assert text.count(base64.b64encode(results.images["image0"]).decode()) == 1
    assert len(text) < 2e6


def test_a_saved_folder_gives_the_same_bytes(tmp_path):
    results = sample(model_names(2), everything=False)
    results.folder = tmp_path / "saved"
    (tmp_path / "saved").mkdir()
    results.write(tmp_path / "saved")
    for name, source in {"first": results, "second": Results.load(tmp_path / "saved")}.items():
        (tmp_path / name).mkdir()
        write_report(source, tmp_path / name)
    assert contents(tmp_path / "first") == contents(tmp_path / "second")


def test_the_page_reads_in_order(tmp_path):
    places = [("", "Ranks"), ("cats", "First"), ("cats", "Second"), ("dogs", "Third"), ("", "Costs")]
    results = results_of(
        sections=[Section(title, f"{title} finding", dataset=dataset) for dataset, title in places],
        verdict={
            "cats": {"winner": None, "contenders": ["a", "b"], "best": "a", "sentence": "Too close to call."},
            "dogs": {"winner": None, "sentence": "There are no labels."},
        },
        failures=[{"what": "c", "why": "It ran out of memory."}],
        study="seed = 7",
    )
    text = written(results, tmp_path)
    parts = ["<nav", "out of memory", "Contenders", "no labels", "Ranks finding", '"dataset">cats']
    parts += ["First finding", "Second finding", '"dataset">dogs', "Third finding", "Costs finding", "seed = 7"]
    assert re.findall("|".join(parts), text) == parts
    assert re.findall('<a href="#(.*?)"', text) == re.findall('<(?:header|section) id="(.*?)"', text)


def test_a_broken_figure_costs_only_itself(tmp_path, caplog):
    broken = [Figure("lines", "No x", [{"model": "a"}]), Figure("pie", "Unknown", [{}]), Figure("bars", "Empty", [])]
    text = written(results_of(*broken, BOARD), tmp_path)
    assert text.count("This could not be drawn") == 2
    assert text.count("no values to show") == 1
    assert "No x" in caplog.text
    assert {path.name for path in (tmp_path / "figures").iterdir()} == {"board.pdf", "board.svg"}


def test_missing_and_damaged_thumbnails_leave_the_page(tmp_path):
    records = [{"row": "a", "image": key, "caption": f"the {key} one"} for key in ("absent", "damaged")]
    text = written(results_of(Figure("images", "Photos", records), images={"damaged": b"not a JPEG"}), tmp_path)
    assert "the absent one" in text
    assert "This could not be saved" in text
    assert list((tmp_path / "figures").iterdir()) == []


def test_a_file_that_cannot_be_written_is_an_error(tmp_path):
    (tmp_path / "figures" / "board.pdf").mkdir(parents=True)
    with pytest.raises(OSError, match="board"):
        write_report(results_of(BOARD), tmp_path)


def test_a_name_that_is_not_valid_text_is_drawn(tmp_path):
    name = "caf\udce9\x00"
    text = written(results_of(Figure("intervals", name, [estimate(0.5, model=name)]), models=[name]), tmp_path)
    assert "caf?" in text
    assert "This could not be" not in text


def test_matplotlibs_settings_are_untouched_and_do_not_restyle_figures(tmp_path):
    write_report(results_of(BOARD), tmp_path)
    plain = contents(tmp_path)
    settings = {"text.usetex": True, "font.family": "serif", "savefig.bbox": "tight", "figure.autolayout": True}
    with matplotlib.rc_context(settings | {"figure.dpi": 300, "figure.facecolor": "black"}):
        before = matplotlib.rcParams.copy()
        write_report(results_of(BOARD), tmp_path)
        assert dict.items(matplotlib.rcParams) == dict.items(before)
    assert contents(tmp_path) == plain


def test_imports_are_light():
    script = """
import sys, replens.report
print(sorted({"matplotlib", "pandas", "jinja2"} & set(sys.modules)))
import replens.report.page
print(sorted({"matplotlib.pyplot", "torch"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["[]", "[]"]


def test_slugs_are_safe_and_unique():
    slugs = Slugs()
    titles = ["Café / k-NN", "cafe k nn", "cafe-k-nn--2", "模型", "..", "NUL", "x" * 999]
    expected = ["cafe-k-nn", "cafe-k-nn--2", "cafe-k-nn-2", "untitled", "untitled--2", "nul--2", "x" * 60]
    assert [slugs.new(title) for title in titles] == expected


def first_screen(results, folder):
    header = re.search("<header.*</header>", written(results, folder), re.DOTALL)[0]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", header.replace("<wbr>", ""))).split())


def test_the_first_screen_gives_the_whole_answer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    verdict = {"best": "a", "winner": None, "contenders": ["a", "b"], "sentence": "Use a.", "metric": "linear_auroc"}
    verdict |= {"metric_title": "AUROC", "format": "number", "baseline": 0.5, "beats_baseline": True}
    verdict |= {"regret": 0.012, "expected": estimate(0.8), "cheapest": "b"}
    cost = Figure("scatter", "Score against cost", [{"model": "a", "x": 1, "y": 1}], headline=True)
    sections = [Section("Scores", "", [cost], dataset="x", problems=["3 images are copies."])]
    results = results_of(sections=sections, verdict={"x": verdict}, folder=tmp_path / "runs" / "my results")
    row = {"analysis": "transfer", "metric": "linear_auroc", "dataset": "x"}
    results.table = results_table([row | {"model": "a", "value": 0.81}, row | {"model": "b", "value": 0.79}])
    text = first_screen(results, tmp_path)
    for part in [
        "3 images are copies.",
        "Too close to call a ",
        "Use a.",
        "Expected AUROC 0.800 95% interval 0.780 to 0.820",
        "Baseline 0.500",
        "0.012 at most behind",
        "b is the contender with the fewest operations, and scores 0.790 against the pick's 0.810",
        "replens export 'runs/my results' --out model",
        "Score against cost",
        "AUROC The chance that",
    ]:
        assert part in text
    results.verdict["y; z"] = verdict
    assert "'--dataset=y; z' --out model" in first_screen(results, tmp_path)
    verdict |= {"exportable": False, "beats_baseline": False}
    text = first_screen(results, tmp_path)
    assert "replens export" not in text
    assert "Not above the baseline" in text


def test_a_term_is_defined_once_where_it_is_first_seen(tmp_path):
    hidden = Figure("table", "Details", [{"mCE": 1}], folded=True)
    sections = [Section("One", "CKA is high.", [hidden]), Section("Two", "CKA and mCE."), Section("Three", "mCE")]
    parts = written(results_of(sections=sections), tmp_path).split("<section")[1:]
    assert [re.findall("<dt>(.*?)</dt>", part) for part in parts] == [["CKA", "mCE"], ["mCE"], []]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("Cannot read /home/jane/cats/1.jpg: it is empty", "Cannot read …/1.jpg: it is empty"),
        ("/Users/jane doe/My Photos/a.jpg and /mnt/x/b.jpg", "…/a.jpg and …/b.jpg"),
        ("'/home/jane' is no dataset", "'~' is no dataset"),
        (r'source = "C:\\Users\\jane\\photos"', 'source = "…/photos"'),
        (r"\\server\jane\photos, D:/jane/w.pth", "…/photos, …/w.pth"),
        ("local-dir:/srv/jane/model, file:///srv/jane/w.pth, ~jane/w.pth", "local-dir:…/model, …/w.pth, …/w.pth"),
        *[(text, text) for text in ["hf:facebook/dinov2", "https://a.org/b/c", "/m/01g317", "cat / dog", "a/b/c.jpg"]],
    ],
)
def test_paths_are_cut_to_their_last_name(text, shown):
    assert without_paths(text) == shown


def test_a_shared_page_names_no_path_and_the_results_keep_theirs(tmp_path):
    path = "/home/jane/photos"
    table = Figure("table", path, [{"file": path}], path)
    results = results_of(
        sections=[Section(path, path, [table], [path], problems=[path])],
        verdict={"photos": {"best": "a", "sentence": path}},
        failures=[{"what": path, "why": path}],
        title=path,
        study=f'source = "{path}"',
        folder=Path(path, "out"),
    )
    text = written(results, tmp_path)
    payload = gzip.decompress(base64.b64decode(re.search('PAYLOAD = "(.*)"', text)[1])).decode()
    assert "jane" not in text + payload + results._repr_html_()
    assert "replens export out " in text
    assert table.records == [{"file": path}]


def test_many_thumbnails_are_shrunk(tmp_path):
    noise = np.random.default_rng(0).integers(0, 255, (96, 96, 3), dtype=np.uint8)
    Image.fromarray(noise).save(file := io.BytesIO(), "JPEG", quality=90)
    results = results_of(images=dict.fromkeys(map(str, range(600)), file.getvalue()))
    assert len(written(results, tmp_path)) < 2e6 < sum(map(len, results.images.values()))


@pytest.mark.slow
def test_fifty_models_make_a_small_page(tmp_path):
    assert len(written(sample(model_names(50), classes=1000), tmp_path).encode()) < 5e6
