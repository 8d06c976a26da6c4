"""The leaderboard, the notebook's view and the files of a results folder."""

import pandas as pd
import pytest

from replens.core.results import Results, results_table, write_csv
from replens.core.section import Figure
from tests.report.samples import estimate, results_of


def scored(verdict, **metrics):
    """Results in which models a and b have these values, among rows that are no part of a leaderboard."""
    rows = []
    for metric, values in metrics.items():
        for model, value in zip("ab", values, strict=True):
            row = estimate(value, analysis="transfer", metric=metric, dataset="x", model=model)
            rows += [row | {"value": 9, **other} for other in ({"seed": 1}, {"analysis": "layers"}, {"slice": "old"})]
            rows.append(row)
    results = results_of(Figure("intervals", "Board", [estimate(0.5, model="a")]))
    results.table, results.verdict = results_table(rows), {"x": {"sentence": "Use <b>.", "best": "b"} | verdict}
    return results


def test_the_leaderboard_has_each_probes_score_with_the_pick_first():
    metrics = {"linear_top1": (0.8, 0.8), "linear_top5": (1, 1), "knn_top1": (0.7, 0.6), "kmeans_accuracy": (0.5, 0.4)}
    board = scored({"metric": "linear_top1"}, **metrics).leaderboard()
    assert (board.index.names, list(board.index)) == (["dataset", "model"], [("x", "b"), ("x", "a")])
    assert list(board)[:4] == ["linear", "linear_low", "linear_high", "k-NN"]
    assert board.loc[("x", "b"), ["linear", "k-NN", "k-means", "k-means_low"]].tolist() == pytest.approx(
        [0.8, 0.6, 0.4, 0.38]
    )


def test_the_leaderboard_follows_the_metrics_direction():
    verdict = {"metric": "my_probe_log_loss", "higher_is_better": False}
    board = scored(verdict, my_probe_log_loss=(0.9, 0.2), my_probe_top1=(0.5, 0.6)).leaderboard()
    assert list(board) == ["my_probe", "my_probe_low", "my_probe_high"]
    assert board["my_probe"].tolist() == [0.2, 0.9]


def test_a_notebook_shows_the_verdict_the_leaderboard_and_the_figures():
    shown = scored({"metric": "linear_r2", "format": "number"}, linear_r2=(0.5, 0.625))._repr_html_()
    assert "Use &lt;b&gt;." in shown
    assert "0.625" in shown
    assert shown.count("<svg") == 1
    assert "<script" not in shown


def test_findings_and_the_log_are_saved_and_open_models_are_not(tmp_path):
    findings = pd.DataFrame([{"dataset": "x", "id": "=a.jpg", "finding": "copy", "other": "b.jpg", "score": -0.5}])
    results_of(findings=findings, log="Traceback", live=object()).write(tmp_path)
    lines = (tmp_path / "findings.csv").read_text(encoding="utf-8-sig").splitlines()
    assert lines == ["id,finding,other,score,dataset", "'=a.jpg,copy,b.jpg,-0.5,x"]
    opened = Results.load(tmp_path)
    assert (opened.findings["id"].tolist(), opened.log, opened.live) == (["=a.jpg"], "Traceback", None)


def test_appended_rows_continue_the_file(tmp_path):
    for index, name in enumerate(["é", "@b"]):
        write_csv(pd.DataFrame({"id": [name]}), tmp_path / "a.csv", append=index > 0)
    assert (tmp_path / "a.csv").read_text(encoding="utf-8").splitlines() == ["\ufeffid", "é", "'@b"]


def test_the_predictions_can_be_left_unread(tmp_path):
    results = results_of()
    results.predictions = pd.DataFrame({"id": ["a"]})
    results.write(tmp_path)
    assert [len(Results.load(tmp_path, predictions=wanted).predictions) for wanted in (True, False)] == [1, 0]
