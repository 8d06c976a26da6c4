"""Progress on standard error: a bar in a terminal or notebook, a line now and then in a log."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn
from rich.text import Text

from replens.core.ranks import launch

_SECONDS_BETWEEN_LINES = 20
_BAR_WIDTH = 10
_announced: list[str] = []
"""The last task that a log was told of. Many short ones in a row get one line."""
_showing: list[Progress] = []
_console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)


def say(message: str) -> None:
    """Tell the user one thing. `REPLENS_QUIET=1` silences it, as does being a rank other than the first."""
    if not _quiet():
        _console.print(_printable(message))


@contextmanager
def progress(description: str, total: int, least: int = 1) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances a task. A task of fewer than `least` steps shows nothing."""
    if total < least or _quiet():
        yield lambda steps: None
    elif _console.is_terminal or _console.is_jupyter:
        with _bar() as bar:
            task = bar.add_task(_shortened(description), total=total)
            try:
                yield lambda steps: bar.advance(task, steps)
            finally:
                bar.refresh()
                bar.remove_task(task)
    else:
        yield _log(description, total)


@contextmanager
def _bar() -> Iterator[Progress]:
    """A console has one live display, so a task within another gets a line of the same one."""
    if _showing:
        yield _showing[0]
        return
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(_BAR_WIDTH),
        TextColumn("{task.completed:,}/{task.total:,}"),
        TimeRemainingColumn(),
        TextColumn("left"),
        console=_console,
        transient=True,
        refresh_per_second=2,
    )
    _showing.append(bar)
    try:
        with bar:
            yield bar
    finally:
        _showing.clear()


def _shortened(description: str) -> str:
    """The description gives way, so that the count and the time left always fit on the line."""
    room = max(4, _console.width - _BAR_WIDTH - len("  99,999,999/99,999,999 00:00:00 left"))
    text = Text(_printable(description))
    if text.cell_len > room:
        text.truncate(room - 3, overflow="crop")
        text.append("...")
    return text.plain


def _log(description: str, total: int) -> Callable[[int], None]:
    done = 0
    started = shown = time.monotonic()

    def advance(steps: int) -> None:
        nonlocal done, shown
        done += steps
        if done and time.monotonic() - shown > _SECONDS_BETWEEN_LINES:
            shown = time.monotonic()
            left = timedelta(seconds=round((shown - started) * max(0, total - done) / done))
            say(f"{description}: {done:,}/{total:,}, {left} left")

    if description not in _announced:
        _announced[:] = [description]
        say(f"{description}: 0/{total:,}")
    return advance


def _printable(text: str) -> str:
    return text.encode(_console.encoding, "replace").decode(_console.encoding)


def _quiet() -> bool:
    return os.environ.get("REPLENS_QUIET", "0") != "0" or launch().rank != 0
