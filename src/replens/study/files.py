"""Study files: reading one, changing it as a command line asks, and writing the one that repeats a run."""

import platform
import re
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import tomli_w

from replens.core import registry
from replens.core.errors import InputError, unknown_name
from replens.core.names import split_name
from replens.core.options import Options
from replens.datasets import find_benchmark
from replens.study.opening import OpenStudy, dataset_key, final_names
from replens.study.spec import BUNDLED, DatasetSpec, ModelSpec, SourceSpec, Study, Table, analysis_tables

Spec = TypeVar("Spec", ModelSpec, DatasetSpec)

NEEDED_AGAIN = "an object from Python, needed again"
_SOURCE = re.compile(r"(?P<scheme>([\w-]{2,}:)?)(?P<path>.+?)(?P<architecture>(@[\w.]+)?)")
_LIBRARIES = ("replens", "torch", "torchvision", "timm", "transformers", "numpy", "scikit-learn", "pillow")
_RECORDED = ("architecture", "weights_hash", "mapping", "layer", "pooling", "width", "preprocessing_source")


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


def choose(study: Study, models: Sequence[object], datasets: Sequence[object], data_root: str | Path | None) -> Study:
    """The study on a subset of its own models and datasets, and on any others that are given."""
    chosen = _chosen(study.datasets, datasets, DatasetSpec)
    added = [spec.known_as for spec in chosen[len(study.datasets) :]]
    update: Table = {"models": _chosen(study.models, models, ModelSpec), "datasets": chosen}
    update["analyses"] = {
        name: spec.model_copy(update={"datasets": spec.datasets and [*spec.datasets, *added]})
        for name, spec in study.analyses.items()
    }
    if data_root is not None:
        data_root = Path(data_root).expanduser().absolute()
        if not data_root.is_dir():
            raise InputError(f"The data root {data_root} is not a folder.")
        update["datasets"] = [_located(spec, data_root) for spec in chosen]
        if study.pretraining:
            found = _under(study.pretraining.data, data_root)
            update["pretraining"] = study.pretraining.model_copy(update={"data": found})
    return study.model_copy(update=update)


def _chosen(own: list[Spec], wanted: Sequence[object], kind: type[Spec]) -> list[Spec]:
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
    if spec.skip or not isinstance(spec.source, str):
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


def library_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for library in _LIBRARIES:
        with suppress(PackageNotFoundError):
            versions[library] = version(library)
    return versions


def study_text(opened: OpenStudy, arithmetic: Table) -> str:
    """`arithmetic` is the kind of device and the precision that `auto` came to."""
    study = opened.study
    table = {"format": study.format, "seeds": study.seeds} | plain(study)
    table.pop("provenance", None)
    lists = []
    for key, entries in (("models", opened.models), ("datasets", opened.datasets)):
        specs: list[SourceSpec] = [spec for spec, _ in entries]
        names = final_names(specs)
        for analysis in table["analyses"].values():
            if key in analysis:
                analysis[key] = [names.get(name, name) for name in analysis[key]]
        specs += [_anchored(spec, opened.base) for spec in getattr(study, key) if spec.skip]
        del table[key]
        # Always as [[models]], never as an inline list, to which the user could not add another such table.
        lists += [tomli_w.dumps({key: plain(spec)}).replace(f"[{key}]", f"[[{key}]]", 1) for spec in specs]
    provenance = plain({"provenance": arithmetic | _provenance(opened)})
    return "\n".join([tomli_w.dumps(table), *lists, tomli_w.dumps(provenance)])


def plain(value: object) -> Any:
    """Settings as TOML can hold them, without those that are unset."""
    if isinstance(value, Options):
        return _plain_options(value)
    if isinstance(value, dict):
        return {str(name): plain(each) for name, each in value.items() if each is not None}
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and value.ndim == 1):
        return plain(value.tolist())
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    if value is None or isinstance(value, str | int | float):
        return value
    return str(value) if isinstance(value, Path) else NEEDED_AGAIN


def _plain_options(options: Options) -> Table:
    table = {}
    for name, value in options:
        field = type(options).model_fields.get(name)
        if name == "source" and not isinstance(value, str | Path | None):
            table[name] = NEEDED_AGAIN  # images or a module are never looked into
        elif value is None or (field and field.exclude):
            continue
        elif field is None or plain(value) != field.get_default(call_default_factory=True):
            table[name] = plain(value)
    return table


def _provenance(opened: OpenStudy) -> Table:
    models = {}
    for spec, series in opened.models:
        card = series[-1].card
        models[spec.name] = {name: getattr(card, name) for name in _RECORDED} | {"preprocessing": card.preprocessing}
    datasets = {}
    for _, dataset in opened.datasets:
        reading = {"key": dataset_key(dataset), "group": dataset.group, "framing": dataset.framing}
        datasets[dataset.name] = reading | dataset.decoding
    return {"versions": library_versions(), "models": models, "datasets": datasets}


def _anchored(spec: SourceSpec, base: Path) -> SourceSpec:
    """A skipped entry was never opened, so its paths are still relative to a file that this one does not lie beside."""
    if isinstance(spec, DatasetSpec):
        spec = spec.anchored(base)
    parts = _SOURCE.fullmatch(split_name(str(spec.source), base)[1]) if isinstance(spec.source, str | Path) else None
    if not parts or not (base / parts["path"]).exists():
        return spec
    source = f"{parts['scheme']}{base / parts['path']}{parts['architecture']}"
    return spec.model_copy(update={"name": spec.known_as, "source": source})
