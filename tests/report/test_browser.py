"""The page in a real browser."""

import base64
import io
import shutil
from contextlib import contextmanager
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from replens.core.section import Figure
from replens.report import write_report
from tests.report.samples import HOSTILE, model_names, results_of, sample, thumbnails

QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
QUIET += ["--disable-component-update", "--disable-sync"]
STUDIES = {"three": model_names(3), "many": HOSTILE + model_names(13)}
CLIPPED_TEXT = """() => [...document.querySelectorAll(".chart .panel text")].filter((text) => {
  const inner = text.getBoundingClientRect(), outer = text.ownerSVGElement.getBoundingClientRect();
  const beyond = [outer.left - inner.left, inner.right - outer.right, inner.bottom - outer.bottom];
  return inner.width && Math.max(...beyond) > 5;
}).map((text) => text.textContent)"""
CLIPPED_CELLS = """() => [...document.querySelectorAll("td")].filter((cell) => {
  const beyond = cell.getBoundingClientRect().right - cell.closest(".view").getBoundingClientRect().right;
  return beyond > 1 || cell.scrollWidth > cell.clientWidth + 1;
}).map((cell) => cell.textContent)"""


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    folders = {name: tmp_path_factory.mktemp(name) for name in STUDIES}
    for name, models in STUDIES.items():
        write_report(sample(models), folders[name])
    return folders


@contextmanager
def opened(browser, folder, width=1400):
    """The page, which must load nothing else and print nothing."""
    address, requests, messages = (folder / "report.html").as_uri(), [], []
    with browser.new_page(viewport={"width": width, "height": 900}) as page:
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: messages.append(message.text))
        page.on("pageerror", messages.append)
        page.goto(address)
        page.wait_for_selector("body[data-ready]")
        yield page
    assert [url for url in requests if not url.startswith(("data:", "blob:"))] == [address]
    assert messages == []


@pytest.mark.parametrize("width", [400, 1280])
@pytest.mark.parametrize("study", STUDIES)
def test_everything_is_shown_and_fits_the_screen(browser, folders, study, width):
    with opened(browser, folders[study], width) as page:
        assert page.locator("details[open]").count() == 0
        page.evaluate("document.querySelectorAll('details').forEach((details) => { details.open = true; })")
        page.evaluate("dispatchEvent(new Event('resize'))")
        assert page.evaluate("document.documentElement.scrollWidth") == width
        assert page.locator(".problem").count() == 0
        assert page.evaluate("[...document.querySelectorAll('.chart')].every((chart) => chart.offsetHeight > 50)")
        assert page.evaluate(CLIPPED_TEXT) == page.evaluate(CLIPPED_CELLS) == []


@pytest.mark.slow
def test_hostile_text_stays_text_everywhere(browser, tmp_path):
    text = " ".join(HOSTILE)
    results = sample(HOSTILE, datasets=HOSTILE[1:2], classes=2)
    results.title, results.study, results.failures = f"</title>{text}", f"</pre>{text}", [{"what": text, "why": text}]
    for section in results.sections:
        section.title, section.notes, section.problems = text, [text], [text]
        for figure in section.figures:
            figure.title = figure.caption = figure.x_label = figure.y_label = text
    results.sections[0].figures.append(Figure("table", "Cells", [{text: text}]))
    write_report(results, tmp_path)
    with opened(browser, tmp_path, 400) as page:
        assert page.evaluate("window.hacked") is None
        assert (page.locator("script").count(), page.locator("img:not([data-picture])").count()) == (1, 0)
        assert page.title() == results.title
        assert page.locator("pre").text_content() == results.study
        assert page.locator("table").first.locator("td:first-child").all_text_contents() == HOSTILE
        assert page.evaluate("document.documentElement.scrollWidth") == 400


def test_tables_sort_by_value_with_missing_values_last(browser, tmp_path):
    scores = {"m10": 0.09, "m2": None, "m1": 0.8, "m3": -0.1}
    records = [{"model": model, "score": score} for model, score in scores.items()]
    write_report(results_of(Figure("table", "Scores", records, formats={"score": "percent"})), tmp_path)
    with opened(browser, tmp_path) as page:

        def after_clicking(name):
            page.get_by_role("button", name=name, exact=True).click()
            return page.locator("td:first-child").all_text_contents()

        assert after_clicking("score") == ["m1", "m10", "m3", "m2"]
        assert after_clicking("score") == ["m3", "m10", "m1", "m2"]
        assert after_clicking("model") == ["m1", "m2", "m3", "m10"]


def test_pointing_shows_the_value_and_picks_out_a_curve(browser, tmp_path):
    cells = [{"row": row, "column": column, "value": i} for i, (row, column) in enumerate(["ax", "ay", "bx", "by"])]
    cells = [cell | {"panel": panel, "value": cell["value"] + 10 * panel} for panel in range(3) for cell in cells]
    curves = [{"model": model, "x": x, "value": x + i} for i, model in enumerate("ab") for x in (1, 2)]
    lines = Figure("lines", "Curves", curves, x_label="epoch", y_label="score")
    write_report(results_of(Figure("heatmap", "Grid", cells), lines), tmp_path)
    with opened(browser, tmp_path, 400) as page:
        page.locator(".heatmap text").get_by_text("22.00", exact=True).hover()
        assert page.get_by_role("tooltip").text_content() == "b\nx\n22"
        page.locator(".lines .series1 use").last.hover(force=True)
        assert page.get_by_role("tooltip").text_content() == "b\nepoch: 2\nscore: 3"
        assert page.locator(".faded").evaluate_all("marks => marks.map((mark) => mark.classList[0])") == ["series0"]


def test_each_menu_narrows_the_next(browser, tmp_path):
    pairs = [("a", "cat as dog"), ("b", "dog as cat"), ("b", "fox as dog")]
    records = [
        {"model": m, "pair": pair, "image": f"image{i}", "caption": f"{i}.jpg"} for i, (m, pair) in enumerate(pairs)
    ]
    cloud = [{"model": model, "x": 1, "y": 2} for model in "ab"]
    figures = [
        Figure("images", "Mistakes", records, choose=["model", "pair"]),
        Figure("points", "Fit", cloud, choose=["model"]),
    ]
    write_report(results_of(*figures, images=thumbnails(3)), tmp_path)
    with opened(browser, tmp_path) as page:
        model, pair, chart = page.locator("select").all()
        model.select_option("b")
        assert pair.locator("option").all_text_contents() == ["dog as cat", "fox as dog"]
        pair.select_option("fox as dog")
        assert page.locator(".picture").all_inner_texts() == ["2.jpg"]
        assert page.locator("img").get_attribute("src").endswith(base64.b64encode(thumbnails(3)["image2"]).decode())
        chart.select_option("b")
        assert page.locator(".panel:visible .title").all_text_contents() == ["b"]


def test_a_page_sent_alone_gives_every_download(browser, folders, tmp_path):
    shutil.copy(folders["three"] / "report.html", tmp_path)
    with opened(browser, tmp_path) as page:
        assert page.locator("a[download]").count() == 3 * page.locator("figure").count()
        for kind, folder in [("lines", "figures"), ("images", None), ("table", "tables")]:
            for link in page.locator(f"figure.{kind}").first.locator("a[download]").all():
                with page.expect_download() as waiting:
                    link.click()
                name, contents = waiting.value.suggested_filename, waiting.value.path().read_bytes()
                if name.endswith(".png"):
                    assert np.asarray(Image.open(io.BytesIO(contents)).convert("L")).std() > 5
                elif name.endswith(".svg"):
                    assert ElementTree.fromstring(contents).findall(".//{*}text")
                elif folder:
                    assert contents == (folders["three"] / folder / name).read_bytes()
                else:
                    assert contents.startswith(b"%PDF")
                    assert contents[int(contents.split()[-2]) :].startswith(b"xref")


def test_the_answer_and_the_contents_are_in_view_in_either_theme(browser, folders):
    with opened(browser, folders["many"], 1280) as page:
        assert page.evaluate("document.querySelector('.answer').getBoundingClientRect().bottom") < 800
        page.locator("footer").scroll_into_view_if_needed()
        assert page.locator("nav").bounding_box()["y"] == 0
        ink = "getComputedStyle(document.querySelector('.title text')).fill"
        light = page.evaluate(ink)
        page.emulate_media(color_scheme="dark")
        assert page.evaluate(ink) != light
        page.get_by_role("button", name="Switch theme").click()
        assert page.evaluate(ink) == light


def test_printing_keeps_folded_parts_and_every_row_and_column(browser, tmp_path):
    records = [{f"column {i}": row + i / 7 for i in range(20)} for row in range(30)]
    write_report(results_of(Figure("table", "Wide", records, folded=True)), tmp_path)
    with opened(browser, tmp_path) as page:
        page.evaluate("dispatchEvent(new Event('beforeprint'))")
        page.emulate_media(media="print")
        assert page.locator("td:visible").count() == 600
        assert page.evaluate(CLIPPED_CELLS) == []
        assert page.locator("table").bounding_box()["width"] <= 700
