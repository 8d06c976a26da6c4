"""What is in the dataset, and what in it could distort a score."""

from pathlib import Path

import numpy as np
import pandas as pd

from replens.analyses import Analysis, Findings, Trial
from replens.analyses.describe.data_check import describe
from replens.analyses.pictures import add_picture, label_text
from replens.core import registry
from replens.core.errors import listing
from replens.extraction import survey
from replens.models import Model
from replens.training import seen_images

Cases = list[tuple[str, str]]
"""The name of each image or class concerned, and a detail."""

_PICTURED_PAIRS = 12


@registry.analyses.register("data", order=900, default=True)
class DataCheck(Analysis):
    """Class counts, copies, leaks, conflicting labels and missing files. Every run includes it."""

    describe = staticmethod(describe)

    def measure(self, trial: Trial, found: Findings) -> None:
        dataset, split = trial.dataset, trial.split
        counts = _class_counts(trial)
        found.add("images", len(dataset))
        found.add("classes", len(counts))
        if len(split.folds) == 1:
            found.add("train_images", len(split.folds[0].train))
        found.add("test_images", len(split.test))
        found.details["classes"] = [dict(line) for line in counts.reset_index().to_dict("records")]
        found.details["reading"] = [{"what": what, "as read": how} for what, how in reading(trial).items()]
        found.details["dataset"] = [{"name": dataset.name, "official": dataset.official}]
        found.notes += dataset.notes
        cases = _leaks(found, trial) | _copies(found, trial) | _class_cases(trial, counts) | _file_cases(found, trial)
        for metric, listed in cases.items():
            found.add(metric, len(listed))
            for name, detail in listed:
                found.add(f"{metric}_listed", 1, slice=name, other=detail)


def reading(trial: Trial) -> dict[str, str]:
    """How the data was read, which is shown before any work and in the report."""
    dataset, target, split = trial.dataset, trial.target, trial.split
    if not trial.labelled:
        return {"images": f"{len(dataset):,}", "target": "none, so only the measures that need no labels"}
    lines = {"images": f"{len(dataset):,}", "target": dataset.label_source or "the labels given"}
    if not target.known.all():
        lines["images"] += f", of which {target.known.sum():,} have a target"
    lines["task"] = f"{target.task.name}, judged by {trial.metric.title}"
    if target.names:
        kind = "classes" if target.task.has_classes else "labels"
        lines[kind] = f"{len(target.names):,} ({listing(target.names)})"
    else:
        lines["values"] = f"{target.values[target.known].min():g} to {target.values[target.known].max():g}"
    if split.cross_validated:
        times = f", drawn {split.repeats} times" if split.repeats > 1 else ""
        lines["split"] = f"{len(split.first().folds)}-fold cross-validation{times}"
    elif len(split.folds[0].train):
        lines["split"] = f"{len(split.folds[0].train):,} images to train and {len(split.test):,} to test"
    else:
        lines["split"] = "each image is a query among the others"
    if trial.classifies and not split.cross_validated:
        untrained = np.setdiff1d(target.values[split.test], target.values[split.folds[0].train])
        if len(untrained):
            lines["split"] += f"; only the test images have {listing(target.names[code] for code in untrained)}"
    if dataset.group:
        lines["groups"] = f"{dataset.column(dataset.group)[target.known].nunique():,}, by {dataset.group!r}"
    else:
        lines["groups"] = "none; copies stay together"
    return lines


def seen_in_pretraining(trial: Trial) -> dict[Model, np.ndarray]:
    """For each pretraining run, the test rows whose labels it was trained on."""
    test, runs = trial.split.test, [model for model in trial.models if model.request.run]
    if not runs:
        return {}
    surveyed = survey(trial.dataset)
    signatures = surveyed.signatures[test] if surveyed.pixels[test].all() else None
    digests = trial.dataset.digests[test]
    return {model: test[seen_images(Path(model.request.target), digests, signatures)] for model in runs}


def _class_counts(trial: Trial) -> pd.DataFrame:
    target, split = trial.target, trial.split
    sides = {"images": np.flatnonzero(target.known)}
    if len(split.folds) == 1:
        sides |= {"train": split.folds[0].train, "test": split.test}
    counts = pd.DataFrame(index=pd.Index(target.names, name="class"))
    for side, rows in sides.items() if target.names else ():
        values = target.values[rows]
        counts[side] = np.bincount(values, minlength=len(counts)) if values.ndim == 1 else values.sum(0)
    return counts


def _leaks(found: Findings, trial: Trial) -> dict[str, Cases]:
    """Test images that copy a training image, and those that share a group with one or with such a copy."""
    ids, split = trial.dataset.ids, trial.split
    cases: dict[str, Cases] = {"test_copies_of_train": [], "test_groups_in_train": []}
    if not len(split.leaked):
        return cases
    train = split.folds[0].train[::-1]
    copies = trial.copies.groups(len(ids))
    by_copy = dict(zip(copies[train], train, strict=True))
    by_group = dict(zip(split.groups[train], train, strict=True))
    for row in split.leaked:
        if copies[row] in by_copy:
            other = by_copy[copies[row]]
            cases["test_copies_of_train"].append((ids[row], f"copy of {ids[other]}"))
            _add_pair(found, trial, "leaks", other, row)
        else:
            other = by_group.get(split.groups[row], row)
            cases["test_groups_in_train"].append((ids[row], f"grouped with {ids[other]}"))
        found.flag(ids[row], "leak", ids[other])
    return cases


def _copies(found: Findings, trial: Trial) -> dict[str, Cases]:
    ids, copies = trial.dataset.ids, trial.copies
    table = trial.dataset.table[["id", "label"]].assign(copy=copies.groups(len(ids)))
    table = table[table["copy"].duplicated(keep=False)]
    originals = table.index.to_series().groupby(table["copy"]).transform("first")
    likeness = np.zeros(len(ids))
    np.maximum.at(likeness, np.r_[copies.first, copies.second], np.r_[copies.score, copies.score])
    cases: dict[str, Cases] = {"copies": [], "near_copies": []}
    for row, original in originals[originals != originals.index].items():
        exact = trial.pixels[row] == trial.pixels[original]
        cases["copies" if exact else "near_copies"].append((ids[row], f"copy of {ids[original]}"))
        found.flag(ids[row], "copy" if exact else "near_copy", ids[original], likeness[row])
        _add_pair(found, trial, "copies", original, row)
    conflicts = table[table.groupby("copy")["label"].transform("nunique") > 1]
    cases["label_conflicts"] = [(name, f"labelled {label}") for name, label in conflicts[["id", "label"]].to_numpy()]
    return cases


def _add_pair(found: Findings, trial: Trial, name: str, first: int, second: int) -> None:
    number = len(found.details[name]) // 2 + 1
    for row in (first, second) if number <= _PICTURED_PAIRS else ():
        add_picture(found, trial, name, row, f"pair {number}: {label_text(trial, row)}".removesuffix(": "))


def _class_cases(trial: Trial, counts: pd.DataFrame) -> dict[str, Cases]:
    cases: dict[str, Cases] = {"test_only_classes": [], "train_only_classes": [], "single_image_classes": []}
    for name, count in counts.iterrows() if trial.classifies else ():
        if count.get("train") == 0 and count["test"]:
            cases["test_only_classes"].append((str(name), f"{count['test']} test images"))
        if count.get("test") == 0 and count["train"]:
            cases["train_only_classes"].append((str(name), f"{count['train']} training images"))
        if count["images"] == 1:
            cases["single_image_classes"].append((str(name), ""))
    return cases


def _file_cases(found: Findings, trial: Trial) -> dict[str, Cases]:
    dataset = trial.dataset
    unreadable = dataset.ids[trial.pixels == 0]
    for name in (*unreadable, *dataset.unread, *dataset.missing):
        found.flag(name, "unreadable")
    pretrained_on = []
    for model, rows in seen_in_pretraining(trial).items():
        pretrained_on += [(name, model.name) for name in dataset.ids[rows]]
    return {
        "unlabelled": [(name, "") for name in dataset.ids[~trial.target.known]] if trial.labelled else [],
        "pretrained_on": pretrained_on,
        "missing_files": [(name, "") for name in dataset.missing],
        "unread_files": [(name, "") for name in dataset.unread],
        "unreadable": [(name, "") for name in unreadable],
    }
