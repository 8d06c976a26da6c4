"""The pretraining run folder, which `training` writes and `models` reads.

run.json                            format version and settings
log.csv                             one row for each finished epoch, from epoch 0
labelled.npy                        the content keys of the images whose labels were trained on, if any were
labelled-signatures.npy             those images' signatures, by which near-copies of them are known
labelled-classes.npy                and their class numbers
snapshots/epoch-0005.safetensors    the backbone, under timm's tensor names
"""

import csv
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from replens.core.errors import InputError

RUN_FORMAT_VERSION = 1
SETTINGS_FILE = "run.json"
LABELLED_FILE = "labelled.npy"
SIGNATURES_FILE = "labelled-signatures.npy"
CLASSES_FILE = "labelled-classes.npy"
LOG_FILE = "log.csv"
LOG_COLUMNS = ("epoch", "loss", "images", "flops", "seconds")
"""`images`, `flops` and `seconds` are totals since the start of the run."""


def snapshot_path(folder: Path, epoch: int) -> Path:
    return folder / "snapshots" / f"epoch-{epoch:04d}.safetensors"


@dataclass(frozen=True)
class Run:
    """What a run folder holds so far."""

    settings: dict[str, Any]
    """Includes `objective`, `arch`, `arch_options` (keywords for timm), `image_size`, `mean`, `std` and `seed`."""
    log: dict[int, dict[str, float]]
    snapshots: dict[int, Path]

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            stored = json.loads((folder / SETTINGS_FILE).read_bytes())
            if stored["format"] > RUN_FORMAT_VERSION:
                raise ValueError(f"its format is version {stored['format']}, which needs a newer replens")
            log = {}
            if (folder / LOG_FILE).exists():
                for row in csv.DictReader((folder / LOG_FILE).read_text(encoding="utf-8").splitlines()):
                    log[int(row["epoch"])] = {name: float(text or "nan") for name, text in row.items()}
            snapshots = {epoch: snapshot_path(folder, epoch) for epoch in log if snapshot_path(folder, epoch).exists()}
            return cls(stored["settings"], log, snapshots)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"Cannot open {folder} as a pretraining run: {error}") from error
