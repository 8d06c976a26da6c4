"""From a dataset's entry in a study to its trial: the target, the metric, the copies and the split."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from replens import store
from replens.analyses import Trial
from replens.core import registry
from replens.core.dataset import Dataset
from replens.core.errors import InputError, check_names, listing, within
from replens.evaluation import ProbeSpec, Split, Target, choose_metric, get_metric, make_split, read_target
from replens.extraction import FeatureCache, survey
from replens.measures.copies import Copies, exact_copies, find_copies
from replens.study.opening import OpenStudy
from replens.study.spec import DatasetSpec


@dataclass(frozen=True)
class Selection:
    """What a search decided."""

    layers: dict[str, str]
    """Each finalist's layer, by its name."""
    chose: np.ndarray
    """A mask of the images that chose them, which must not test them."""
    affordable: np.ndarray | bool = True
    """A mask of the images that there is time for."""


def make_trial(
    opened: OpenStudy, spec: DatasetSpec, dataset: Dataset, decoded: bool = False, selection: Selection | None = None
) -> Trial:
    """The trial of every model on one dataset, or of a search's finalists.

    Until `decoded`, an image that the cache has not seen counts as readable, and as a copy only of equal bytes.
    """
    study = opened.study
    target = _target(spec, dataset)
    metric = choose_metric(target, spec.metric, dataset.official) if target.known.any() else get_metric("top1")
    for column in (*dataset.slices, *dataset.factors, *([spec.site] if spec.site else [])):
        dataset.column(column)

    pixels, copies = _pixels_and_copies(dataset, target, decoded)
    train, test = _sides(spec, dataset)
    if test.any():
        copies = _without_mirror_images(copies, target)
    copy_codes = copies.groups(len(dataset))

    with within(dataset.name):
        split = make_split(
            target if target.known.any() else None,
            keys=pixels,
            copies=copy_codes,
            sources=pd.factorize(dataset.column(dataset.group))[0] if dataset.group else None,
            usable=(pixels != 0) & (selection.affordable if selection else True),
            train_only=selection.chose if selection else None,
            train=train,
            test=test,
            official=dataset.official,
            folds=spec.folds,
            repeats=spec.repeats,
            holdout=spec.holdout,
            seed=study.seeds[0],
        )

    checkpoints = [model for _, series in opened.models for model in series]
    layers = {str(model.name): model.layer for model, _ in opened.models if model.layer}
    if selection:
        checkpoints = [model for model in checkpoints if model.name in selection.layers]
        layers = selection.layers
    names = {*study.probes, *spec.probes}
    return Trial(
        dataset=dataset,
        target=target,
        metric=metric,
        split=split,
        measured=_measured(split, pixels, pixels if dataset.official else copy_codes),
        pixels=pixels,
        copies=copies,
        checkpoints=checkpoints,
        cache=FeatureCache.on(study.device, study.precision),
        probes={name: ProbeSpec.parse(name, study.probes.get(name, {}) | spec.probes.get(name, {})) for name in names},
        seeds=study.seeds,
        image_size=study.image_size or 224,
        layers=layers,
        site=spec.site,
        imagenet_c=spec.imagenet_c,
    )


def _target(spec: DatasetSpec, dataset: Dataset) -> Target:
    """Data with no labels, or only one, has a target that is known for no image."""
    columns = dataset.table[list(dataset.label_columns)]
    if dataset.label_candidates and columns.isna().all(axis=None):
        causes = "".join(f"{note} " for note in dataset.notes)
        raise InputError(
            f"{dataset.name} has no evident label. {causes}It could be {listing(dataset.label_candidates, 12)}. "
            "Name the column with --label (label= in Python), which may be repeated for several 0/1 columns."
        )
    asked = spec.label or spec.task or spec.metric
    if not asked and len(columns.dropna().drop_duplicates()) < 2:
        nothing = np.full(len(dataset), -1)
        return Target(registry.tasks["classify"]("classify"), "label", nothing, nothing >= 0)
    with within(dataset.name):
        target = read_target(columns, spec.task, " and ".join(dataset.label_columns))
    return replace(target, name="label")


def _pixels_and_copies(dataset: Dataset, target: Target, decoded: bool) -> tuple[np.ndarray, Copies]:
    surveyed = survey(dataset)
    pixels = surveyed.pixels
    if not (decoded or pixels.all()):
        return dataset.digests, exact_copies(dataset.digests)
    if not pixels.any():
        raise InputError(f"None of the images in {dataset.name} can be read.")
    classes = target.values if target.task.has_classes and target.known.any() else np.zeros(len(dataset), int)
    key = "copies", pixels, classes, store.version_of("pixels")
    return pixels, Copies(
        **store.remembered("results", key, lambda: vars(find_copies(surveyed.signatures, pixels, classes)))
    )


def _sides(spec: DatasetSpec, dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the images to train and to test on. Splits that the study does not name follow the dataset's own."""
    splits = dataset.table["split"]
    check_names(f"split of {dataset.name}", [*(spec.train or ()), *(spec.test or ())], splits.dropna().unique())
    usual_train, usual_test = dataset.sides()
    test = list(usual_test) if spec.test is None else spec.test
    if spec.holdout:
        test = []
    train = spec.train or [name for name in usual_train if name not in test]
    if both := set(train) & set(test):
        raise InputError(f"{dataset.name} would train and test on {listing(both)}. Name other splits, or a holdout.")
    return splits.isin(train).to_numpy(), splits.isin(test).to_numpy()


def _without_mirror_images(copies: Copies, target: Target) -> Copies:
    """In a split that the user made, a mirrored image with another label is no copy: left and right may be the task."""
    differs = target.values[copies.first] != target.values[copies.second]
    return copies.take(~(copies.mirrored & (differs.any(axis=1) if differs.ndim == 2 else differs)))


def _measured(split: Split, pixels: np.ndarray, copy_codes: np.ndarray) -> np.ndarray:
    rows = split.test if split.folds else np.flatnonzero(pixels)
    return rows[~pd.Index(copy_codes[rows]).duplicated()]
