import shutil
from pathlib import Path

import pytest

import replens
from replens import store
from replens.core import hashing
from replens.store import kinds

PACKAGE = Path(replens.__file__).parent


def forget():
    hashing.code_fingerprint.cache_clear()
    kinds.version_of.cache_clear()


def entries():
    forget()
    return {kind: store.path(kind, "key") for kind in kinds.KINDS}


@pytest.fixture(autouse=True)
def _versions_are_read_again():
    yield
    forget()


@pytest.mark.parametrize(
    ("edited", "discarded"),
    [
        ("report/__init__.py", set()),
        ("cli/__init__.py", set()),
        ("analyses/__init__.py", {"results"}),
        ("probes/sgd.py", {"results", "heads"}),
        ("datasets/decode.py", {"features", "heads", "files", "pixels"}),
        ("models/pooling.py", {"features", "heads", "models"}),
        ("extraction/framing.py", {"features", "heads"}),
    ],
)
def test_an_edit_discards_what_that_code_made_and_nothing_else(tmp_path, monkeypatch, edited, discarded):
    shutil.copytree(PACKAGE, tmp_path / "replens", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(hashing, "__file__", str(tmp_path / "replens/core/hashing.py"))
    before = entries()
    with (tmp_path / "replens" / edited).open("a") as file:
        file.write("changed = True\n")
    assert {kind for kind, path in entries().items() if path != before[kind]} == discarded


@pytest.mark.parametrize(
    ("library", "discarded"),
    [("pillow", {"features", "heads", "pixels", "models"}), ("scipy", {"results"}), ("transformers", {"models"})],
)
def test_an_upgrade_discards_what_that_library_made(monkeypatch, library, discarded):
    before, installed = entries(), kinds._installed
    monkeypatch.setattr(kinds, "_installed", lambda name: "999" if name == library else installed(name))
    assert {kind for kind, path in entries().items() if path != before[kind]} == discarded


def test_all_the_listed_code_exists():
    assert [part for kind in kinds.KINDS.values() for part in kind.code if not (PACKAGE / part).exists()] == []


def test_a_damaged_entry_is_computed_again():
    assert store.remembered("results", "key", lambda: {"x": [1, 2]})["x"].tolist() == [1, 2]
    assert store.remembered("results", "key", lambda: {"x": [3]})["x"].tolist() == [1, 2]
    store.path("results", "key", ".npz").write_bytes(b"PK\x03\x04")
    assert store.remembered("results", "key", lambda: {"x": [3]})["x"].tolist() == [3]
