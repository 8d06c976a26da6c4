"""Marks stand where their values say, and labels say what they should."""

import re
from xml.etree import ElementTree

import matplotlib.style
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.colors import to_hex

from replens.core.section import Figure
from replens.report import write_report
from replens.report.kinds import KINDS
from replens.report.lettering import shorten, text_width
from replens.report.palette import styles
from replens.report.sheet import Sheet
from tests.report.samples import HOSTILE, PERCENT, estimate, model_names, results_of

A, B = styles(["a", "b"], []).values()


def draw(kind, records, **options):
    with matplotlib.style.context({"figure.dpi": 72}):
        sheet = Sheet(Figure(kind, "Title", records, **options), results_of())
        KINDS[kind](sheet)
    return sheet


def points(axes, style):
    [line] = [line for line in axes.lines if (line.get_color(), line.get_marker()) == style]
    return line.get_xydata().tolist()


def texts(axes):
    return [text.get_text() for text in axes.texts if text.get_text()]


def test_intervals():
    records = [estimate(0.8, 0.05, model="b", mark=True), estimate(0.6, model="a")]
    [axes] = draw("intervals", records, formats=PERCENT, levels={"baseline": 0.5}).canvas.axes
    assert texts(axes) == ["baseline 50.0%", "b", "80.0%", "a", "60.0%"]
    assert [points(axes, style)[0][0] for style in (B, A)] == [0.8, 0.6]
    assert [list(line.get_xdata()) for line in axes.lines[:2]] == [[0.5, 0.5], pytest.approx([0.75, 0.85])]
    assert [label.get_text() for label in axes.get_xticklabels()] == [f"{tick:.0%}" for tick in axes.get_xticks()]
    assert len(axes.patches) == 1


def test_bars_start_at_zero():
    records = [{"category": "blur", "model": model, "value": value} for model, value in [("a", 0.8), ("b", -0.3)]]
    [axes] = draw("bars", records).canvas.axes
    bars = [(to_hex(bar.get_facecolor()), bar.get_x(), bar.get_width()) for bar in axes.patches]
    assert bars == [(A.colour, 0, 0.8), (B.colour, 0, -0.3)]


def test_lines_run_in_order_of_x_and_curves_in_the_order_given():
    records = [{"model": "a", "x": x, "value": y, "y": y} for x, y in [(10, 0.9), (0, 0.2), (1, 0.4), (5, None)]]
    sheet = draw("lines", records, levels={"b": 2.0})
    np.testing.assert_equal(points(sheet.canvas.axes[0], A), [[0, 0.2], [1, 0.4], [5, np.nan], [10, 0.9]])
    assert sheet.legend == {"a": A, "b": B}
    assert sheet.canvas.axes[0].get_ylim()[1] > 2
    [axes] = draw("curves", records, diagonal=True).canvas.axes
    assert list(axes.lines[-1].get_xdata()) == [10, 0, 1, 5]
    assert axes.get_xlim() == axes.get_ylim()


def test_scatter_names_every_point_beside_it_or_in_a_legend():
    sheet = draw("scatter", [{"model": "a", "x": 1, "y": 0.2}, {"model": "b", "x": 2, "y": 0.7}])
    assert points(sheet.canvas.axes[0], B) == [[2, 0.7]]
    assert (texts(sheet.canvas.axes[0]), sheet.legend) == (["a", "b"], {})
    piled = draw("scatter", [{"model": name, "x": 1, "y": 1} for name in model_names(9)])
    assert list(piled.legend) == model_names(9)


def test_heat_maps_keep_order_and_share_one_scale():
    cells = [("p", "z", 0.1), ("p", "y", 0.5), ("p", "x", None), ("q", "z", 0.5), ("q", "y", 0.9)]
    first, second = draw(
        "heatmap", [{"panel": p, "row": r, "column": "c", "value": v} for p, r, v in cells]
    ).canvas.axes
    assert [label.get_text() for label in first.get_yticklabels()] == ["z", "y", "x"]
    assert first.images[0].get_array().tolist() == [[0.1], [0.5], [None]]
    assert first.images[0].to_rgba(0.5) == second.images[0].to_rgba(0.5)
    assert texts(first) == ["p", "0.100", "0.500"]


def test_maps_keep_proportions_and_each_labels_colour():
    spots = [("p", 0, 0, "10"), ("p", 4, 0, "2"), ("p", 0, 1, "10"), ("q", 5, 5, "2")]
    sheet = draw("map", [{"panel": p, "x": x, "y": y, "label": label} for p, x, y, label in spots])
    assert list(sheet.legend) == ["2", "10"]
    origin, right, above = sheet.tips[sheet.canvas.axes[0]]
    assert right[0] - origin[0] == pytest.approx(4 * (origin[1] - above[1]), abs=4)
    for axes, place in zip(sheet.canvas.axes, [[4, 0], [5, 5]], strict=True):
        assert to_hex(axes.patches[0].get_edgecolor()) == sheet.legend["2"].colour
        assert axes.patches[0].get_path().vertices[::2].tolist() == [place]


def test_images_show_right_and_wrong_by_sign():
    records = [{"row": "a", "image": "i", "caption": "cat", "mark": mark} for mark in (None, True, False)]
    assert texts(draw("images", records).canvas.axes[0]) == ["a", "cat", "✓ cat", "✗ cat"]


def test_each_model_has_its_own_style_and_other_names_take_none_of_them():
    assert len(set(styles(model_names(60), ["a + b", "a - b"]).values())) == 62
    assert styles(["a", "b"], ["chance", "b"])["chance"].colour not in (A.colour, B.colour)


def test_a_logarithmic_axis_spaces_ratios_evenly_and_shows_zero():
    [axes] = draw("lines", [{"model": "a", "x": x, "value": 1} for x in (0, 1, 1000)], log_x=True).canvas.axes
    assert [label.get_text() for label in axes.get_xticklabels()] == ["0", "1", "10", "100", "1,000"]
    gaps = np.diff(axes.transData.transform([(x, 1) for x in axes.get_xticks()])[:, 0])
    assert gaps[0] > 0
    assert gaps[1:] == pytest.approx([gaps[1]] * 3)


def test_a_saved_legend_gives_names_as_typed(tmp_path):
    names = ["_hidden", "$x^2$", "a<b"]
    write_report(results_of(Figure("lines", "L", [{"model": name, "x": 1, "value": 1} for name in names])), tmp_path)
    svg = ElementTree.parse(tmp_path / "figures" / "l.svg").getroot()
    legend, panel = (svg.findall(f".//{{*}}g[@class='{name}']//{{*}}text") for name in ("legend", "panel"))
    assert [text.text for text in legend] == names
    lowest, height = max(float(text.get("y", 0)) for text in panel), float(svg.get("viewBox").split()[-1])
    assert all(lowest < float(text.get("y")) < height for text in legend)


def test_a_saved_cloud_keeps_every_dot(tmp_path):
    records = [{"x": x, "y": y} for x, y in np.random.default_rng(0).normal(size=(500, 2)).tolist()]
    write_report(results_of(Figure("points", "P", records)), tmp_path)
    paths = ElementTree.parse(tmp_path / "figures" / "p.svg").findall(".//{*}path")
    assert max(path.get("d").count("L") for path in paths) == 500


@given(st.text(), st.integers(20, 300))
def test_shortened_text_fits(text, room):
    short = shorten(text, room)
    assert text_width(short) <= room
    assert short == text or text_width(text) > room or not text.isprintable()


NUMBERS = st.sampled_from([None, float("nan"), 0, 1, 0.5]) | st.floats(-1e9, 1e9).map(lambda value: round(value, 9))
NAMES = st.sampled_from(["a", "b", "", *HOSTILE[:2]])
RECORDS = st.fixed_dictionaries(
    dict.fromkeys(["model", "category", "row", "column", "label", "caption", "image"], NAMES)
    | dict.fromkeys(["x", "y", "value"], NUMBERS),
    optional={"low": NUMBERS, "high": NUMBERS, "panel": st.just("p"), "mark": st.booleans()},
)


@pytest.mark.parametrize("kind", sorted(set(KINDS) - {"images"}))
@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.lists(RECORDS, min_size=1, max_size=5), st.booleans(), st.sampled_from([None, 0, 0.5]))
def test_any_records_are_drawn_inside_labelled_axes(kind, records, log_x, reference):
    sheet = draw(kind, records, log_x=log_x, reference=reference)
    width, height = sheet.canvas.bbox.size
    for axes, tips in sheet.tips.items():
        assert all(0 <= x <= width and 0 <= y <= height for x, y, *_ in tips)
        assert axes.get_xlabel()
        assert axes.get_ylabel() or kind in ("intervals", "bars")  # Their rows carry their own names.
    assert not re.search(rb"\bnan\b", sheet.save(["svg"])["svg"])


def test_a_logarithmic_axis_has_no_ticks_crowded_between_zero_and_the_least_value():
    records = [{"model": "a", "x": x, "value": 1} for x in (0, 0.006, 0.05, 0.1)]
    [axes] = draw("lines", records, log_x=True).canvas.axes
    assert axes.get_xticks().tolist() == pytest.approx([0, 0.005, 0.01, 0.02, 0.05, 0.1])
