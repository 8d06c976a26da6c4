"""Which pretrained models there are: by name, by pattern, and in the pools that a search starts from."""

import tomllib
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

from replens import store
from replens.core.errors import InputError, unknown_name
from replens.models import zoo
from replens.models.model import Model
from replens.models.repository import OPEN_CLIP_WEIGHTS, WEIGHTS, Repository
from replens.models.spec import load_model

POOLS = ("small", "base", "large")


@dataclass(frozen=True)
class PoolEntry:
    source: str
    """What `load_model` takes."""
    image_size: int
    megabytes: int
    """Of the download."""
    licence: str
    parameters: int
    operations: int
    """For one image at `image_size`."""


def pool(name: str) -> list[PoolEntry]:
    """The models of the pool `small`, `base` or `large`, the cheapest first. Each pool includes the smaller ones."""
    if name not in POOLS:
        raise unknown_name("pool", name, POOLS)
    tables = tomllib.loads(Path(__file__).with_name("pool.toml").read_text(encoding="utf-8"))
    entries = []
    for part in POOLS[: POOLS.index(name) + 1]:
        entries += [PoolEntry(**table) for table in tables[part]]
    return sorted(entries, key=lambda entry: entry.operations)


def list_models(pattern: str = "") -> dict[str, str]:
    """Each name with a description: the zoo, and, given a word or wildcard, timm's pretrained models that match."""
    wildcard = pattern.lower() if _is_pattern(pattern) else f"*{pattern.lower()}*"
    found = {name: entry.summary for name, entry in zoo.entries().items() if fnmatch(name, wildcard)}
    if pattern:
        from replens.models.sources.timm import summaries

        found |= summaries(wildcard)
    return found


def expand_patterns(*texts: str) -> list[str]:
    """The pretrained names that wildcards match. Paths and other names pass through.

    Example:
        >>> expand_patterns("convnext_tiny.fb*", "mine.pth")
    """
    names: list[str] = []
    for text in texts:
        if not _is_pattern(text) or set(text) & set("/\\:=") or Path(text).exists():
            names.append(text)
            continue
        matches = list_models(text)
        if not matches:
            raise InputError(f"No pretrained model matches {text!r}. `replens list models WORD` searches their names.")
        names += matches
    return list(dict.fromkeys(names))


def is_downloaded(source: str | Model) -> bool:
    """Whether the model can be loaded without fetching its weights. Nothing is fetched to find out."""
    request = load_model(source).request
    if request.scheme == "timm":
        from replens.models.sources.timm import hub_files, published_config

        config = published_config(request.target)
        return bool(config.hf_hub_id) and any(map(Repository(config.hf_hub_id or "").cached, hub_files(config)))
    if request.scheme == "torchvision":
        from replens.models.sources.torchvision import file_name

        return store.download_path("checkpoints", file_name(request.target)).exists()
    if request.scheme == "hf":
        repository = Repository(request.target)
        return repository.local or any(map(repository.cached, WEIGHTS + OPEN_CLIP_WEIGHTS))
    return request.scheme != "zoo" or zoo.entry(request.target).path.exists()


def _is_pattern(text: str) -> bool:
    return bool(set(text) & set("*?["))
