"""A study's models and datasets, opened. With a warm cache this imports no torch and loads no weights."""

import runpy
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path

import pandas as pd

from replens.core.dataset import Dataset
from replens.core.errors import InputError, ReplensError, describe
from replens.core.hashing import fingerprint
from replens.core.progress import progress, say
from replens.datasets import load_dataset
from replens.models import Card, DownloadError, Model, is_downloaded, load_models, pool
from replens.study import pretraining
from replens.study.spec import DatasetSpec, ModelSpec, SourceSpec, Study


@dataclass
class OpenStudy:
    """A study with what its entries name. Those that are not skipped have their final names and absolute paths."""

    study: Study
    base: Path
    """The folder that the study's paths are relative to."""
    models: list[tuple[ModelSpec, list[Model]]]
    """Each with its checkpoints: one, unless it is a series."""
    datasets: list[tuple[DatasetSpec, Dataset]]
    left_out: dict[str, str] = field(default_factory=dict)
    """Why each candidate of a search that could not be loaded was not."""
    started: float = field(default_factory=time.monotonic)
    """When the work began, as if downloads had taken no time."""

    def key(self) -> str:
        """A key for the contents of the models and datasets."""
        parts: list[object] = []
        for spec, series in self.models:
            for model in series:
                place = [model.epoch, model.unit, model.replicate, model.flops]
                parts.append([spec.name, model.source, place, model.card.fingerprint])
        for _, dataset in self.datasets:
            about = [getattr(dataset, each.name) for each in fields(dataset) if each.name not in ("table", "images")]
            parts.append([dataset_key(dataset), about])
        return fingerprint(parts)


def dataset_key(dataset: Dataset) -> str:
    """A key for the images, their table, and how they are grouped and framed."""
    cells = pd.util.hash_pandas_object(dataset.table).to_numpy()
    return fingerprint(dataset.digests, list(dataset.table), cells, dataset.group, dataset.framing)


def open_study(study: Study, base: Path) -> OpenStudy:
    opened = OpenStudy(study, base, [], [])
    for data in study.datasets:
        if not data.skip:
            opened.datasets.append(_open_dataset(data, base, [spec.name for spec, _ in opened.datasets]))
    for model in study.models:
        if not model.skip:
            opened.models.append(_open_model(study, model, base, [spec.name for spec, _ in opened.models]))
    return opened


def fetch_candidates(opened: OpenStudy) -> None:
    """Download and check every model of a search. Those that cannot be are named and left out."""
    sizes = {entry.source: entry.megabytes for entry in pool("large")}
    new = [spec.source for spec, _ in opened.models if isinstance(spec.source, str) and not is_downloaded(spec.source)]
    if new:
        known = sum(sizes.get(source, 0) for source in new)
        size = f", {known:,} MB or more" if known else ""
        say(f"Not yet downloaded: {len(new)} of {len(opened.models)} models{size}:")
        for source in new:
            say(f"  {source}" + (f", {sizes[source]:,} MB" if source in sizes else ""))
    with progress("Loading the models", len(opened.models), least=2) as advance:
        for spec, series in opened.models:
            began = time.monotonic()
            try:
                _ = series[-1].card
            except (DownloadError, InputError) as error:
                if not (spec.optional or isinstance(error, DownloadError)):
                    raise
                opened.left_out[str(spec.name)] = describe(error)
                say(f"{spec.name} is left out. {describe(error)}")
            if spec.source in new:
                opened.started += time.monotonic() - began
            advance(1)
    opened.models = [(spec, series) for spec, series in opened.models if spec.name not in opened.left_out]
    if not opened.models:
        raise ReplensError("None of the models could be loaded. Check the connection, or give checkpoints with -m.")


def load_plugins(study: Study, base: Path) -> Study:
    """Run the study's Python files, so that what they register can be named. Returns it with absolute paths."""
    paths = [(base / path.expanduser()).absolute() for path in study.plugins]
    for path in paths:
        try:
            runpy.run_path(str(path))
        except Exception as error:
            raise InputError(f"The plugin {path} could not be run. {describe(error)}") from error
    return study.model_copy(update={"plugins": paths})


def say_how_loaded(name: str, card: Card) -> None:
    """Say which weights of a checkpoint were used, and whether the preprocessing is only a guess."""
    if card.mapping:
        say(f"{name}: {card.mapping}")
    if "a guess" in card.preprocessing_source:
        say(f"{name}: the preprocessing is {card.preprocessing_source}.")


def final_names(specs: Sequence[SourceSpec]) -> dict[str, str]:
    """Each opened spec's name, by that name and by what it was known as before. A name outranks another's alias."""
    aliases = {spec.alias: str(spec.name) for spec in reversed(specs) if spec.alias}
    return aliases | {str(spec.name): str(spec.name) for spec in specs}


def _open_dataset(spec: DatasetSpec, base: Path, taken: list[str | None]) -> tuple[DatasetSpec, Dataset]:
    base = Path.cwd() if spec.outside else base
    _refuse_lost_object(spec)
    spec = spec.anchored(base)
    dataset = load_dataset(spec.source, name=spec.name, base=base, **spec.loader_options)
    name = _unique(dataset.name, dataset.source, taken)
    dataset = dataset.afresh(name)
    if spec.slices is not None:
        dataset.slices = tuple(spec.slices)
    if spec.factors is not None:
        dataset.factors = tuple(spec.factors)
    return spec.model_copy(update=_settled(spec, name, dataset.source)), dataset


def _open_model(study: Study, spec: ModelSpec, base: Path, taken: list[str | None]) -> tuple[ModelSpec, list[Model]]:
    _refuse_lost_object(spec)
    size = spec.image_size or study.image_size
    if spec.objective:
        series = pretraining.checkpoints(study, spec, size)
    else:
        base = Path.cwd() if spec.outside else base
        seed = study.seeds[0]
        series = load_models(spec.source, name=spec.name, image_size=size, weights=spec.weights, seed=seed, base=base)
    name = _unique(series[0].name, series[0].source, taken)
    series = [model if model.name == name else replace(model, name=name) for model in series]
    update = {"name": name} if spec.objective else _settled(spec, name, series[0].source)
    size = series[0].request.image_size
    return spec.model_copy(update={**update, "image_size": None if size == study.image_size else size}), series


def _refuse_lost_object(spec: SourceSpec) -> None:
    if spec.needed_again:
        raise InputError(
            f"{spec.name} was an object in Python, which a study file cannot hold. Pass it again, as in "
            f"replens.run(study, models=[{{'name': {spec.name!r}, 'source': model}}, ...]), or datasets=[...] likewise."
        )


def _settled(spec: SourceSpec, name: str, source: str | None) -> dict[str, object]:
    return {"name": name, "alias": spec.known_as, "source": source, "needed_again": source is None}


def _unique(name: str, source: str | None, taken: list[str | None]) -> str:
    """Files of one name are told apart by their folders, and anything else by a number."""
    candidates = [name]
    if source and Path(source).parent.name:
        candidates.append(f"{Path(source).parent.name}/{name}")
    candidates += [f"{name} ({number})" for number in range(2, len(taken) + 2)]
    return next(candidate for candidate in candidates if candidate not in taken)
