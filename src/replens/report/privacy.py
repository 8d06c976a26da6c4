"""Takes absolute paths, and the user names in them, out of what a report shows."""

import re
from dataclasses import fields, is_dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TypeVar, cast

T = TypeVar("T")

_WORD = r"[^\s\\/\"<>|]"
_FOLDER = rf"{_WORD}+(?:(?<![.,:;]) {_WORD}+){{0,4}}[\\/]+"  # It may hold spaces, but does not span a clause.
# A root, then folders. One letter is no first folder: `/m/01g317` is a class of Open Images.
_START = r"(?<![\w/\\.)\]<…%])(?:file://)?(?:[A-Za-z]:[\\/]+(?=\w)|\\{2,4}(?=[\w.-]+\\+\w)|~[\w.-]*/|/(?=[^\s/]{2,}/))"
_FOLDERS = re.compile(rf"{_START}(?:{_FOLDER})*")
_HOME = re.compile(rf"{_START}(?:home|Users)[\\/]+[\w.@-]+(?![\w.@\\/-])(?! {_WORD}+[\\/])")


def without_paths(value: T) -> T:
    """A copy of text, or of the lists, dicts and dataclasses that hold it, with each path cut to its last name."""
    if isinstance(value, str):
        return cast(T, _cut(value) if "/" in value or "\\" in value else value)
    if isinstance(value, list):
        return cast(T, [without_paths(each) for each in value])
    if isinstance(value, dict):
        return cast(T, {without_paths(key): without_paths(each) for key, each in value.items()})
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **{field.name: without_paths(getattr(value, field.name)) for field in fields(value)})
    return value


def short_name(folder: Path) -> str:
    """The folder as seen from the working folder, or its last name where that would give away a path."""
    folder = folder.resolve()
    inside = folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else Path(folder.name)
    return folder.name if Path.home().name in inside.parts or Path.cwd() == Path(folder.anchor) else inside.as_posix()


@lru_cache(4096)
def _cut(text: str) -> str:
    if Path.home().name:
        text = re.sub(rf"(?<![\w/]){re.escape(str(Path.home()))}(?![\w.-])", "~", text)
    return _FOLDERS.sub("…/", _HOME.sub("~", text))
