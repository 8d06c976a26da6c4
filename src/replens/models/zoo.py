"""Published checkpoints by name. `REPLENS_ZOO` names a TOML file whose entries add to these or change them."""

import os
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from replens import store
from replens.core.errors import InputError, unknown_name
from replens.core.hashing import fingerprint
from replens.core.section import Record


@dataclass(frozen=True)
class Entry:
    name: str
    url: str
    description: str = ""
    licence: str = ""
    citation: str = ""
    checksum: str | None = None
    architecture: str | None = None
    preprocessing: Record = field(default_factory=dict)
    """Where the publisher's differs from the standard view."""

    @property
    def file_name(self) -> str:
        suffix = ".safetensors" if urlsplit(self.url).path.endswith(".safetensors") else ".pth"
        return f"{self.name}-{fingerprint(self.url)[:8]}{suffix}"

    @property
    def path(self) -> Path:
        return store.download_path("checkpoints", self.file_name)

    @property
    def summary(self) -> str:
        return f"{self.description} ({self.citation}; {self.licence})" if self.citation else self.description


def entries() -> dict[str, Entry]:
    tables = tomllib.loads(Path(__file__).with_name("zoo.toml").read_text(encoding="utf-8"))
    own = os.environ.get("REPLENS_ZOO")
    try:
        for name, table in tomllib.loads(Path(own).read_text(encoding="utf-8") if own else "").items():
            moved = {"checksum": None} if "url" in table else {}
            tables[name] = tables.get(name, {}) | moved | table
        return {name: Entry(name, **table) for name, table in tables.items()}
    except (OSError, ValueError, TypeError) as error:
        raise InputError(
            f"REPLENS_ZOO is {own}, which must be TOML with a table and a url for each model: {error}"
        ) from error


def entry(name: str) -> Entry:
    if name not in (known := entries()):
        raise unknown_name("zoo model", name, known)
    return known[name]
