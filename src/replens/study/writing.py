"""The `study.toml` that repeats a run."""

import platform
import re
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from replens.core.names import split_name
from replens.core.options import Options
from replens.study.opening import OpenStudy, dataset_key, final_names
from replens.study.spec import DatasetSpec, SourceSpec, Table

NEEDED_AGAIN = "an object from Python, needed again"
_SOURCE = re.compile(r"(?P<scheme>([\w-]{2,}:)?)(?P<path>.+?)(?P<architecture>(@[\w.]+)?)")
_LIBRARIES = ("replens", "torch", "torchvision", "timm", "transformers", "numpy", "scikit-learn", "pillow")
_RECORDED = ("architecture", "weights_hash", "mapping", "layer", "pooling", "width", "preprocessing_source")


def library_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for library in _LIBRARIES:
        with suppress(PackageNotFoundError):
            versions[library] = version(library)
    return versions


def study_text(opened: OpenStudy) -> str:
    study = opened.study
    table = {"format": study.format, "seeds": study.seeds} | plain(study)
    table["provenance"] = plain(_provenance(opened))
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
    provenance = {"provenance": table.pop("provenance")}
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
        datasets[dataset.name] = {
            "key": dataset_key(dataset),
            "group": dataset.group,
            "framing": dataset.framing,
        } | dataset.decoding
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
