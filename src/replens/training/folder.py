"""Who may write a run folder, and its settings and log. Nothing here needs torch."""

import csv
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from replens.core.errors import InputError, listing
from replens.core.files import PARTIAL, atomic
from replens.core.progress import say
from replens.core.runs import LOG_COLUMNS, LOG_FILE, RUN_FORMAT_VERSION, SETTINGS_FILE, Run, snapshot_path
from replens.training.corpus import Corpus
from replens.training.settings import Settings

STATE_FILE = "state.safetensors"
_LOCK_FILE = ".replens-pretrain.lock"
_CONTENT = {"images_key": "the training images differ", "labels_key": "the labels differ"}


def existing_run(out: Path) -> Run | None:
    return Run.read(out) if (out / SETTINGS_FILE).exists() else None


def holds(out: Path, settings: Settings, corpus: Corpus) -> bool:
    """Whether `out` has the snapshots that `settings` asks for. Raises unless training there could supply them."""
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file, but a run needs a folder. Choose another --out.")
    # Listed before the run is read, since a run that starts meanwhile writes its settings first.
    ours = (out / LOG_FILE, out / STATE_FILE, *out.glob("labelled*.npy"), snapshot_path(out, 0).parent)
    names = [path.name for path in ours if path.exists()]
    run = existing_run(out)
    if run is None:
        if names:
            raise InputError(
                f"{out} is not a run, and a run would overwrite its {listing(names)}. Choose another --out."
            )
        return False
    if changes := _settings_differences(run, settings) + data_differences(run, corpus):
        raise InputError(
            f"{out} holds another run: {'; '.join(changes)}. Repeat its settings to continue, or use another --out."
        )
    required = {settings.epochs} if settings.snapshots is None else settings.kept_epochs()
    missing, reached = required - set(run.snapshots), max(run.log, default=-1)
    if passed := sorted(epoch for epoch in missing if epoch <= reached):
        raise InputError(
            f"{out} has reached epoch {reached} and has no snapshot of epoch {listing(passed)}. "
            f"It has {listing(run.snapshots, 20)}. Ask for those or later ones, or choose another --out."
        )
    if missing and run.log and not (out / STATE_FILE).exists():
        raise InputError(f"{out} cannot be continued, because its {STATE_FILE} is gone. Choose another --out.")
    return not missing


def data_differences(run: Run, corpus: Corpus) -> list[str]:
    """How `corpus` differs from what the run trained on. Labels count only if the run used them."""
    keys = corpus.keys(with_labels=run.settings.get("labels_key") is not None)
    return [_CONTENT[name] for name, key in keys.items() if run.settings.get(name) != key]


def _settings_differences(run: Run, settings: Settings) -> list[str]:
    record = settings.record()
    if settings.schedule == "constant":
        del record["epochs"]
    stored = run.settings
    changed = [name for name in record if stored.get(name) != record[name]]
    return [f"{name} is {stored.get(name)!r} there and {record[name]!r} here" for name in changed]


@contextmanager
def locked(out: Path) -> Iterator[None]:
    """Be the folder's only writer. The system frees the lock of a process that is killed."""
    out.mkdir(parents=True, exist_ok=True)
    lock = FileLock(out / _LOCK_FILE)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        say(f"Waiting for another process that is training in {out}")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def begin(out: Path, record: dict[str, object], arrays: dict[str, np.ndarray]) -> None:
    """Write the settings and `arrays`, by file name, and clear the half-written files of a killed run."""
    for folder in (out, snapshot_path(out, 0).parent):
        for path in folder.glob(f".{'[0-9a-f]' * 32}{PARTIAL}"):
            path.unlink()
    with atomic(out / SETTINGS_FILE) as scratch:
        scratch.write_text(json.dumps({"format": RUN_FORMAT_VERSION, "settings": record}, indent=2), encoding="utf-8")
    for name, array in arrays.items():
        with atomic(out / name) as scratch, scratch.open("wb") as file:
            np.save(file, array)


def write_log(out: Path, log: list[dict[str, float]]) -> None:
    with atomic(out / LOG_FILE) as scratch, scratch.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, LOG_COLUMNS)
        writer.writeheader()
        writer.writerows(log)
