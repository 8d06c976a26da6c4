"""Finding a study file, reading it, and changing it as a command line asks."""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from replens.core import registry
from replens.core.errors import InputError, unknown_name
from replens.datasets import find_benchmark
from replens.study.spec import BUNDLED, DatasetSpec, ModelSpec, Study, Table, analysis_tables

S = TypeVar("S", ModelSpec, DatasetSpec)


def bundled_studies() -> dict[str, Path]:
    return {path.stem: path for path in sorted(BUNDLED.glob("*.toml"))}


def read_study(study: str | Path, settings: Sequence[str] = ()) -> tuple[Study, Path]:
    """The study, and the folder that its paths are relative to. Each setting is `dotted.key=value`."""
    path = Path(study).expanduser().absolute()
    if (path / "study.toml").is_file():
        path = path / "study.toml"
    base = path.parent
    if not path.is_file():
        if str(study) not in bundled_studies():
            raise InputError(
                f"There is no study file {study}. {unknown_name('bundled study', str(study), bundled_studies())}"
            )
        path, base = bundled_studies()[str(study)], Path.cwd()
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text ({error}). Save it again as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. "
            "Text goes in straight quotes, and a path with backslashes in single ones."
        ) from None
    for setting in settings:
        _set(table, setting)
    if settings:
        table["changes"] = [*table.get("changes", []), *settings]
    return Study.parse(table, path.name), base


def choose(study: Study, models: Sequence[object], datasets: Sequence[object], data_root: Path | None) -> Study:
    """The study on a subset of its own models and datasets, and on any others that are given."""
    chosen = _chosen(study.datasets, datasets, DatasetSpec)
    added = [spec.known_as for spec in chosen[len(study.datasets) :]]
    update: Table = {"models": _chosen(study.models, models, ModelSpec), "datasets": chosen}
    update["analyses"] = {
        name: spec.model_copy(update={"datasets": spec.datasets and [*spec.datasets, *added]})
        for name, spec in study.analyses.items()
    }
    if data_root is not None:
        if not (data_root := data_root.expanduser().absolute()).is_dir():
            raise InputError(f"The data root {data_root} is not a folder.")
        update["datasets"] = [spec if spec.skip else _located(spec, data_root) for spec in chosen]
        if study.pretraining:
            found = _under(study.pretraining.data, data_root)
            update["pretraining"] = study.pretraining.model_copy(update={"data": found})
    return study.model_copy(update=update)


def _chosen(own: list[S], wanted: Sequence[object], kind: type[S]) -> list[S]:
    """`NAME` keeps one of the study's own, `NAME=SOURCE` also replaces its source, and anything else is added."""
    if not wanted:
        return own
    specs = [spec.model_copy(update={"skip": True}) for spec in own]
    names = [spec.known_as for spec in own]
    for each in wanted:
        given = kind.parse(each if isinstance(each, dict) else {"source": each}, "the choice of models and datasets")
        given = given.model_copy(update={"outside": True})
        if given.known_as not in names:
            specs.append(given)
            continue
        at = names.index(given.known_as)
        update: Table = {"skip": False}
        if not (isinstance(each, str) and each == given.known_as):
            update |= {"source": given.source, "name": given.known_as, "needed_again": False, "outside": True}
            update |= {"objective": None} if kind is ModelSpec else {}
        specs[at] = specs[at].model_copy(update=update)
    return specs


def _located(spec: DatasetSpec, root: Path) -> DatasetSpec:
    if not isinstance(spec.source, str):
        return spec
    update: Table = {}
    if (source := _under(spec.source, root)) != spec.source:
        update = {"source": source, "name": spec.known_as}
    if spec.source == "imagenet" and spec.imagenet_c is None:
        released = (path for path in root.iterdir() if path.name.lower().replace("_", "-") == "imagenet-c")
        update["imagenet_c"] = next(released, None)
    return spec.model_copy(update=update)


def _under(source: str, root: Path) -> str:
    return (find_benchmark(source, root) if source in registry.datasets else None) or source


def _set(table: Table, setting: str) -> None:
    key, equals, text = setting.partition("=")
    if not equals:
        raise InputError(f"The setting {setting!r} must look like probes.linear.epochs=3.")
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:  # a shell strips the quotes from text
        value = text.strip()
    *parents, last = key.strip().split(".")
    if parents[:1] == ["analyses"]:  # one analysis's option must not displace the other analyses
        table["analyses"] = analysis_tables(table.get("analyses", "default"))
    for parent in parents:
        table = table.setdefault(parent, {})
        if not isinstance(table, dict):
            raise InputError(
                f"The setting {setting!r} goes into {parent!r}, which is not a table. Edit the study file."
            )
    table[last] = value
