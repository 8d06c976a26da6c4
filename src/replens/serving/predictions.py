"""Predictions streamed to a CSV file, without harm to a file of the user's."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from replens import store
from replens.core.errors import InputError
from replens.core.files import atomic, check_can_create
from replens.core.folder import set_aside
from replens.core.progress import say
from replens.core.results import write_csv
from replens.serving.folder import content_key

_START = b"\xef\xbb\xbfid,prediction,confidence,"


@dataclass
class Counts:
    predicted: int = 0
    unfamiliar: int = 0
    unreadable: int = 0


def check_csv(path: Path) -> None:
    """Refuse a place that cannot be written, or that holds anything but earlier predictions."""
    if path.suffix.lower() != ".csv" or path.is_dir():
        raise InputError(f"--out must be a file that ends in .csv, not {path}.")
    check_can_create(path.parent)
    if path.exists():
        with path.open("rb") as file:
            start = file.read(len(_START))
        if start not in (_START, b""):
            raise InputError(f"{path} is your own file, and the predictions would replace it. Choose another --out.")


def write_predictions(tables: Iterable[pd.DataFrame], path: Path) -> Counts:
    """The file appears whole or not at all. Earlier predictions are kept unless they are known to be unedited."""
    counts = Counts()
    with atomic(path) as scratch:
        for number, table in enumerate(tables):
            write_csv(table, scratch, append=number > 0)
            counts.predicted += int(table["error"].isna().sum())
            counts.unreadable += int(table["error"].notna().sum())
            counts.unfamiliar += int(table["unfamiliar"].sum())
        check_csv(path)
        receipt = content_key(scratch)
        if path.exists() and path.stat().st_size:
            earlier = content_key(path)
            if earlier != receipt and not store.has("receipts", earlier):
                say(f"{path} may have been edited, so it is kept as {set_aside(path).name}.")
    with suppress(OSError):  # predicting needs no cache
        store.keep("receipts", receipt, {})
    return counts
