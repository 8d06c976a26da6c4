import html
import re
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from replens.core.section import Figure
from replens.report import write_report
from replens.report.formats import MISSING, show
from tests.report.samples import HOSTILE, results_of


def table(suffix, records, **formats):
    with tempfile.TemporaryDirectory() as folder:
        write_report(results_of(Figure("table", "Title", records, formats=formats)), folder)
        return Path(folder, "tables", f"title.{suffix}").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("value", "style", "text"),
    [
        (0.5, "percent", "50.0%"),
        (0.05, "points", "+5.0"),
        (-0.05, "points", "-5.0"),
        (-1e-9, "percent", "0.0%"),
        (np.float32(-1.0229), None, "-1.023"),
        (0.0001, "number", "0.0001"),
        (np.int64(7), None, "7"),
        (23508032.0, "integer", "23,508,032"),
        (2024, "text", "2024"),
        ("007", "integer", "007"),
        (True, None, "yes"),
        (None, "percent", MISSING),
        (float("nan"), None, MISSING),
    ],
)
def test_formats(value, style, text):
    assert show(value, style) == text


def test_intervals_join_their_column_and_uneven_records_are_filled():
    records = [{"model": "a", "top": 0.5, "top_low": 0.4, "top_high": 0.6}, {"model": "b", "tide_low": 3}]
    assert table("md", records, top="percent").splitlines() == [
        r"| model | top | tide\_low |",
        "| :--- | ---: | ---: |",
        rf"| a | 50.0% \[40.0%, 60.0%\] | {MISSING} |",
        f"| b | {MISSING} | 3 |",
    ]


@settings(max_examples=20, deadline=None)
@given(st.text(r"ab1 \|`*_[]()<>&#;$~!-" + "\n", min_size=1) | st.sampled_from(HOSTILE))
def test_a_markdown_parser_gives_back_the_text(text):
    rendered = MarkdownIt().enable(["table", "strikethrough"]).render(table("md", [{"name": text, "n": 1}]))
    cells = re.findall("<td.*?>(.*?)</td>", rendered)
    assert "<" not in cells[0]
    assert [html.unescape(cell) for cell in cells] == [" ".join(text.split()), "1"]


def test_latex_escapes_every_special_character():
    lines = table("tex", [{"a_b": r"[x] \y{$1} & #2 ~^<|>", "top": 0.5}], top="percent").splitlines()
    assert lines[1:4] == [r"\begin{tabular}{lr}", r"\toprule", r"a\_b & top \\"]
    assert lines[5] == (
        r"{[}x{]} \textbackslash{}y\{\$1\} \& \#2 "
        r"\textasciitilde{}\textasciicircum{}\textless{}\textbar{}\textgreater{} & 50.0\% \\"
    )


def test_the_csv_keeps_every_digit_and_runs_no_formula():
    text = table("csv", [{"=name": "=1+1", "gap": -0.123456, "n": 3}, {"=name": "é", "gap": None, "n": None}])
    assert text.splitlines() == ["\ufeff'=name,gap,n", "'=1+1,-0.123456,3", "é,,"]
