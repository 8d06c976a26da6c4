"""Starting a run, and what can be asked about one. Torch is imported only when there is work to do."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from replens.core.errors import ReplensError
from replens.core.features import Rows
from replens.core.hashing import fingerprint
from replens.core.runs import CLASSES_FILE, LABELLED_FILE, SIGNATURES_FILE
from replens.training import folder
from replens.training.corpus import STANDARD_SIZE, Corpus
from replens.training.settings import Settings

if TYPE_CHECKING:
    import torch


def pretrain(
    objective: str,
    data: object,
    out: str | os.PathLike[str],
    *,
    arch: str = "resnet18",
    epochs: int = 200,
    image_size: int | None = None,
    seed: int = 0,
    batch_size: int = 128,
    lr: float = 0.03,
    momentum: float = 0.9,
    weight_decay: float = 1e-4,
    snapshots: Sequence[int] | None = None,
    label: str | None = None,
    device: "str | torch.device | None" = None,
    schedule: str = "constant",
    min_crop: float = 0.08,
    jitter: float = 1.0,
    arch_options: Mapping[str, object] | None = None,
    objective_options: Mapping[str, object] | None = None,
) -> Path:
    """Train the timm architecture `arch` from scratch on the training images of `data`.

    The defaults are those of Karthik et al. One seed gives every objective the same initial backbone, order and
    augmentations. Calling again continues an interrupted run, extends a finished one to more `epochs`, or returns at
    once; any other change is refused.

    Args:
        objective: `supervised`, `instance-discrimination`, `simclr` or a registered one.
        data: Anything that `load_dataset` reads.
        out: The run folder.
        arch: Any timm architecture.
        epochs: Passes over the training images.
        seed: Decides the initial weights, the order and the augmentations.
        lr, momentum, weight_decay: Of plain SGD.
        schedule: The learning rate's course, `constant` or `cosine`.
        label: The column that holds the labels.
        device: By default a GPU where there is one.
        image_size: By default the images' own if they are all one square under 224 px, and otherwise 224.
        batch_size: The total over the ranks, under `torchrun`.
        snapshots: The epochs to keep besides the first and last; log-spaced by default.
        min_crop: The least share of an image's area that a crop covers.
        jitter: Scales SimCLR's colour distortion.
        arch_options, objective_options: Keywords for timm, and for the objective.

    Returns:
        The run folder, `out`.

    Example:
        >>> run = replens.pretrain("simclr", "photos/", "runs/simclr", epochs=50)
    """
    out = Path(out).expanduser()
    given = {
        "objective": objective,
        "arch": arch,
        "epochs": epochs,
        "image_size": STANDARD_SIZE if image_size is None else image_size,
        "seed": seed,
        "batch_size": batch_size,
        "lr": lr,
        "momentum": momentum,
        "weight_decay": weight_decay,
        "schedule": schedule,
        "min_crop": min_crop,
        "jitter": jitter,
        "arch_options": dict(arch_options or {}),
        "objective_options": dict(objective_options or {}),
        "snapshots": snapshots,
    }
    settings = Settings.parse(given, "the pretraining settings")
    corpus = Corpus.load(data, label)
    try:
        if image_size is None:
            run = folder.existing_run(out)
            known = run.settings["image_size"] if run and run.settings.get("image_size_from_data") else None
            settings = settings.model_copy(update={"image_size": known or corpus.natural_size()})
        if not folder.holds(out, settings, corpus):
            from replens.training.loop import train

            train(settings, corpus, out, device, image_size_from_data=image_size is None)
    except OSError as error:
        raise ReplensError(
            f"Pretraining in {out} stopped: {error}. Finished epochs are kept: mend the cause, then repeat the command."
        ) from error
    return out


def is_finished(out: str | os.PathLike[str], epochs: int, data: object = None, label: str | None = None) -> bool:
    """Whether `out` holds a run that has kept its snapshot of epoch `epochs`, trained on `data` if that is given."""
    run = folder.existing_run(Path(out).expanduser())
    if run is None or epochs not in run.snapshots:
        return False
    return data is None or not folder.data_differences(run, Corpus.load(data, label))


def folder_for(out: Path, data: object, label: str | None = None) -> Path:
    """Where a run on `data` belongs: `out`, or a folder beside it if `out` holds a run on other images or labels."""
    run, corpus = folder.existing_run(out), Corpus.load(data, label)
    if run is None or not folder.data_differences(run, corpus):
        return out
    keys = corpus.keys(with_labels=run.settings.get("labels_key") is not None)
    return out.with_name(f"{out.name}-{fingerprint(keys)[:8]}")


def seen_images(snapshot: Path, digests: np.ndarray, signatures: Rows | None = None) -> np.ndarray:
    """Which of some images a snapshot's run trained on with their labels, as the same file or as a near-copy.

    `digests` and `signatures` are the images' content keys and their `measures.copies.signature`.
    """
    run = snapshot.parents[1]
    seen = np.zeros(len(digests), bool)
    if (run / LABELLED_FILE).exists():
        seen |= np.isin(digests, np.load(run / LABELLED_FILE))
    if signatures is not None and (run / SIGNATURES_FILE).exists() and (run / CLASSES_FILE).exists():
        from replens.measures.copies import find_copies

        trained = np.load(run / SIGNATURES_FILE, mmap_mode="r")
        both = np.concatenate([trained, signatures[np.arange(len(digests))]])
        classes = np.pad(np.load(run / CLASSES_FILE), (0, len(digests)), constant_values=-1)
        groups = find_copies(both, np.arange(1, len(both) + 1), classes).groups(len(both))
        seen |= np.isin(groups[len(trained) :], groups[: len(trained)])
    return seen
