"""The generated reference is current, and the docstrings that it is made from are complete."""

import inspect
import re
import runpy

import pytest

import replens
from tests.docs.manual import ROOT


def without_arguments_help(text):
    """Older versions of typer lose the help of positional arguments under a newer click."""
    return re.sub(r"^(\| `[A-Z.]+` \|.*?\|).*", r"\1", text, flags=re.M)


def test_the_reference_is_current():
    for file, text in runpy.run_path(str(ROOT / "docs/make_reference.py"))["pages"]().items():
        committed = (ROOT / "docs/reference" / file).read_text(encoding="utf-8")
        assert without_arguments_help(committed) == without_arguments_help(text), "Run `make reference`."


@pytest.mark.parametrize("name", dir(replens))
def test_each_public_name_has_its_parameters_and_an_example(name):
    member = getattr(replens, name)
    text = inspect.getdoc(member)
    assert "\nExample:\n    >>> " in text
    if inspect.isfunction(member) or hasattr(member, "get_params"):
        assert "\nArgs:\n" in text
        described = re.findall(r"\w+", " ".join(re.findall(r"^    ([\w*, ]+):", text, re.M)))
        assert [each for each in inspect.signature(member).parameters if each not in described] == []
    if inspect.isfunction(member):
        assert "\nReturns:\n" in text
