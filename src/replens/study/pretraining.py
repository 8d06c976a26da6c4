"""The models that a study pretrains for itself."""

import inspect
from dataclasses import replace
from pathlib import Path

from replens.core.errors import InputError, check_names, within
from replens.datasets import load_dataset
from replens.models import Model, load_models
from replens.study.spec import ModelSpec, Pretraining, Study
from replens.training import folder_for, is_finished, pretrain


def settle(study: Study, base: Path, out: Path | None) -> Study:
    """The study with its pretraining checked, and the places of its data and its runs made absolute."""
    if study.pretraining is None or not pretrained_models(study):
        return study
    valid = set(inspect.signature(pretrain).parameters) - {"objective", "out", "seed", "device"}
    with within("[pretraining]"):
        check_names("key", study.pretraining.model_extra or {}, [*valid, "seeds", "folder"])
    if study.pretraining.folder:
        folder = base / study.pretraining.folder.expanduser()
    elif out:
        folder = out / "runs"
    else:
        raise InputError("A study that pretrains needs a place for its runs. Give out=, or folder in [pretraining].")
    data = load_dataset(study.pretraining.data, base=base).source
    settled = study.pretraining.model_copy(update={"folder": folder.absolute(), "data": data})
    return study.model_copy(update={"pretraining": settled})


def pretrained_models(study: Study) -> list[ModelSpec]:
    return [spec for spec in study.models if spec.objective and not spec.skip]


def train(study: Study) -> None:
    """Finish every run. One that is already finished is only checked against the settings and the data."""
    for spec in pretrained_models(study):
        settings = _settings(study).model_dump(exclude={"seeds", "folder"})
        for seed, folder in _folders(study, spec).items():
            pretrain(str(spec.objective), out=folder, seed=seed, device=study.device, **settings)


def checkpoints(study: Study, spec: ModelSpec, image_size: int | None) -> list[Model]:
    """The model's snapshots. Until they exist the untrained architecture stands in, so the study can be checked."""
    settings, folders = _settings(study), _folders(study, spec)
    if _unfinished(study, spec):
        untrained = load_models(f"random:{settings.arch}", name=spec.known_as, image_size=image_size)[0]
        return [replace(untrained, epoch=settings.epochs)]
    snapshots = []
    for seed, folder in folders.items():
        for model in load_models(folder, name=spec.known_as, image_size=image_size):
            if (model.epoch or 0) <= settings.epochs:
                snapshots.append(replace(model, replicate=seed if len(folders) > 1 else None))
    return snapshots


def remaining_images(study: Study, spec: ModelSpec) -> int:
    """About how many training images the model's unfinished runs have in all."""
    dataset = load_dataset(_settings(study).data)
    images = dataset.table["split"].isin(dataset.sides()[0]).sum() or len(dataset)
    return int(images) * _settings(study).epochs * len(_unfinished(study, spec))


def _unfinished(study: Study, spec: ModelSpec) -> list[Path]:
    return [folder for folder in _folders(study, spec).values() if not is_finished(folder, _settings(study).epochs)]


def _folders(study: Study, spec: ModelSpec) -> dict[int, Path]:
    """Each seed's run folder. When the data changes, the old run stays and a new one starts beside it."""
    settings = _settings(study)
    data, label = load_dataset(settings.data), (settings.model_extra or {}).get("label")
    usual = {seed: Path(settings.folder or "", str(spec.objective), f"seed-{seed}") for seed in settings.seeds}
    return {seed: folder_for(folder, data, label) for seed, folder in usual.items()}


def _settings(study: Study) -> Pretraining:
    assert study.pretraining is not None  # a study whose model has an objective is not valid without it
    return study.pretraining
