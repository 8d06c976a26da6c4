"""Which layout a path is in, by asking each registered dataset's `recognise`."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

from replens.core import registry
from replens.core.registry import Entry
from replens.datasets.tree import sole_subfolder, subfolders

_MOST_WRAPPERS = 4


def layout_of(path: Path) -> tuple[Entry, Path] | None:
    """The layout that claims `path`, and the folder that it reads. Benchmarks come before the general formats."""
    entries = registry.datasets.entries()
    for folder in _unwrapping(path):
        for entry in entries:
            if not entry.properties.get("general") and _claims(entry, folder):
                return entry, folder
    return next(((entry, path) for entry in entries if entry.properties.get("general") and _claims(entry, path)), None)


def locate(entry: Entry, root: Path) -> Path | None:
    """The nearest folder in this layout at `root` or up to two levels under it, not counting wrappers."""
    level = [root]
    for depth in range(3):
        if depth:
            level = [below for folder in level for below in subfolders(folder)]
        for folder in chain.from_iterable(map(_unwrapping, level)):
            if _claims(entry, folder):
                return folder
    return None


def find_benchmark(layout: str, root: Path) -> str | None:
    """The DATA text for a benchmark that lies at `root` or a level or two under it; None if it does not."""
    found = locate(registry.datasets.entry(layout), Path(root).expanduser().absolute())
    return f"{layout}:{found}" if found else None


def _claims(entry: Entry, path: Path) -> bool:
    with suppress(PermissionError):
        return "recognise" in entry.properties and entry.properties["recognise"](path)
    return False


def _unwrapping(path: Path) -> Iterator[Path]:
    """`path`, then each folder that is the only one in the last, as archives and torchvision nest them."""
    for _ in range(_MOST_WRAPPERS):
        yield path
        if (below := sole_subfolder(path)) is None:
            return
        path = below
