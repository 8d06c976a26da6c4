"""The manual's examples run, its links lead somewhere, and its commands and options exist."""

import re
import tomllib

import pytest
import typer

from replens.cli import app
from replens.study.spec import Study
from tests import tiny
from tests.docs.manual import GUIDES, README, REFERENCE, ROOT, TOPICS, blocks, commands

PAGES = [README, ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *TOPICS, *GUIDES, *REFERENCE]


def pages_with(*languages, among=PAGES):
    return pytest.mark.parametrize(
        "page", [page for page in among if blocks(page, *languages)], ids=lambda page: page.name
    )


@pages_with("python", among=[README, *TOPICS])
def test_python_examples_run(page, tmp_path, monkeypatch):
    tiny.photos(tmp_path / "photos", per_class=6)
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for block in blocks(page, "python"):
        exec(compile(block, page.name, "exec"), names)
    assert len(names) > 2


@pages_with("sh", "bash")
def test_commands_parse(page):
    lines = commands("".join(blocks(page, "sh", "bash")))
    assert lines
    for words in lines:
        starts = [at for at, word in enumerate(words) if word.endswith("bin/replens") or word == "replens"]
        if starts and words[0] not in ("cd", "git"):
            command, arguments = typer.main.get_command(app), words[starts[0] + 1 :]
            while hasattr(command, "commands"):
                command, arguments = command.commands[arguments[0]], arguments[1:]
            command.make_context("replens", arguments)


@pages_with("toml")
def test_study_examples_are_valid(page):
    tables = [tomllib.loads(block) for block in blocks(page, "toml")]
    studies = [Study.parse(table, page.name) for table in tables if {"models", "datasets"} <= table.keys()]
    assert tables and all(study.models for study in studies)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_page_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)(?:#([^)]+))?\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w\- ]", "", each).lower().replace(" ", "-") for each in headings], anchor


def test_the_readme_links_to_every_page():
    text = README.read_text(encoding="utf-8")
    assert [page.name for page in (*TOPICS, *GUIDES, *REFERENCE) if page.relative_to(ROOT).as_posix() not in text] == []
