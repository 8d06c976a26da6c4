import json

import pytest

from replens import InputError
from replens.core.folder import check_writable, publishing, stamp_of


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
