import json
import os
import shutil
from unittest.mock import Mock

import pytest

from replens import InputError
from replens.core.folder import check_writable, free_folder, publishing, stamp_of


def write(folder, files, stamp=None):
    with publishing(folder, stamp or {}) as scratch:
        for name, text in files.items():
            (scratch / name).parent.mkdir(exist_ok=True)
            (scratch / name).write_text(text)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != "files.json")
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


def test_a_new_run_replaces_its_own_files_and_no_others(tmp_path):
    write(tmp_path, {"report.html": "1", "figures/old.pdf": "1"})
    (tmp_path / "figures/mine.pdf").write_text("mine")
    write(tmp_path, {"report.html": "2", "figures/new.pdf": "2"})
    assert contents(tmp_path) == {"report.html": "2", "figures/new.pdf": "2", "figures/mine.pdf": "mine"}
    write(tmp_path, {"report.html": "3", "figures/mine.pdf": "3"})
    assert contents(tmp_path) == {"report.html": "3", "figures/mine.pdf": "3", "figures/mine.edited.pdf": "mine"}


def test_a_users_file_is_refused_before_any_work(tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(InputError, match=r"results\.csv"):
        check_writable(tmp_path)
    with pytest.raises(InputError, match="is a file"):
        check_writable(tmp_path / "results.csv" / "below")


def test_a_failed_run_leaves_earlier_results_whole(tmp_path):
    write(tmp_path, {"report.html": "1"}, {"run": "1"})
    with pytest.raises(RuntimeError), publishing(tmp_path, {"run": "2"}) as scratch:
        (scratch / "report.html").write_text("2")
        raise RuntimeError
    assert (contents(tmp_path), stamp_of(tmp_path)) == ({"report.html": "1"}, {"run": "1"})
    (tmp_path / "report.html").write_text("edited")
    assert stamp_of(tmp_path) == {}


def test_a_ledger_cannot_name_files_outside_its_folder(tmp_path):
    (tmp_path / "precious").write_text("mine")
    (tmp_path / "out/artifacts").mkdir(parents=True)
    ledger = {"files": {"../precious": None, str(tmp_path / "precious"): None}, "stamp": {}}
    (tmp_path / "out/artifacts/files.json").write_text(json.dumps(ledger))
    write(tmp_path / "out", {"report.html": "1"})
    assert (tmp_path / "precious").read_text() == "mine"


def test_edits_outlive_later_runs_and_reports(tmp_path, capsys):
    write(tmp_path, {"results.csv": "1", "tables/a.tex": "1", "tables/gone.tex": "1"}, {"data": "x", "run": "1"})
    for name in ("results.csv", "tables/a.tex", "tables/gone.tex"):
        before = (tmp_path / name).stat()
        (tmp_path / name).write_text("E")
        os.utime(tmp_path / name, ns=(before.st_atime_ns, before.st_mtime_ns))
    with publishing(tmp_path, stamp_of(tmp_path), keep=["results."]) as scratch:
        (scratch / "report.html").write_text("2")
    assert "a.edited.tex" in capsys.readouterr().err
    assert (stamp_of(tmp_path), free_folder(tmp_path, "x")) == ({}, tmp_path)
    write(tmp_path, {"results.csv": "3"})
    (tmp_path / "results.csv").write_text("F")
    write(tmp_path, {"results.csv": "4"})
    kept = dict.fromkeys(["results.edited.csv", "tables/a.edited.tex", "tables/gone.edited.tex"], "E")
    assert contents(tmp_path) == kept | {"results.edited-2.csv": "F", "results.csv": "4"}


def test_a_copied_folder_is_still_ours(tmp_path):
    write(tmp_path / "a", {"report.html": "1"}, {"run": "1"})
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    os.utime(tmp_path / "b/report.html", (1, 1))
    assert stamp_of(tmp_path / "b") == {"run": "1"}
    write(tmp_path / "b", {"report.html": "2"})
    assert contents(tmp_path / "b") == {"report.html": "2"}


def test_a_ledger_of_sizes_and_times_still_tells_edits(tmp_path):
    (tmp_path / "artifacts").mkdir()
    for name in ("report.html", "results.csv"):
        (tmp_path / name).write_text("1")
        os.utime(tmp_path / name, ns=(0, 10**9))
    ledger = {"files": {"report.html": [1, 10**9], "results.csv": [1, 10**9]}, "stamp": {"inputs": "1"}}
    (tmp_path / "artifacts/files.json").write_text(json.dumps(ledger))
    check_writable(tmp_path)
    assert stamp_of(tmp_path) == {"inputs": "1"} and free_folder(tmp_path, "x") != tmp_path
    (tmp_path / "results.csv").write_text("E")
    write(tmp_path, {"report.html": "2", "results.csv": "2"})
    assert contents(tmp_path) == {"report.html": "2", "results.csv": "2", "results.edited.csv": "E"}


def test_other_data_gets_another_folder(tmp_path):
    chosen = []
    for data in "xyxzy":
        chosen.append(free_folder(tmp_path / "out", data))
        write(chosen[-1], {"report.html": data}, {"data": data})
    assert [folder.name for folder in chosen] == ["out", "out-2", "out", "out-3", "out-2"]


def test_an_unwritable_folder_is_refused_before_any_work(tmp_path, monkeypatch):
    (tmp_path / "link").symlink_to(tmp_path / "unplugged disk")
    with pytest.raises(InputError, match="Nothing can be written"):
        check_writable(tmp_path / "link/out")
    # Permissions do not bind the superuser, who often runs the tests.
    monkeypatch.setattr("pathlib.Path.touch", Mock(side_effect=PermissionError(13, "Permission denied")))
    with pytest.raises(InputError, match="Permission denied"):
        check_writable(tmp_path / "new/out")
    assert not (tmp_path / "new").exists()
