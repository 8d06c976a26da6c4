"""Where analyses, tasks, metrics, probes, datasets and the other parts are found by name.

The registries are `analyses`, `datasets`, `measures`, `metrics`, `models`, `objectives`, `probes`, `tasks` and `views`.
Each has the decorator `register(name, **properties)`, and `unregister(name)` and `names()`.

Example:
    >>> replens.registry.probes.register("ridge")(sklearn.linear_model.RidgeClassifier)
"""

import inspect
import tomllib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from replens.core.errors import InputError, unknown_name

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

T = TypeVar("T")


@dataclass(frozen=True)
class Entry:
    """One member, with the properties that it declared when it was registered."""

    name: str
    value: Any
    properties: dict[str, Any] = field(default_factory=dict)

    @property
    def built_in(self) -> bool:
        return getattr(self.value, "__module__", "").startswith("replens.")


class Registry:
    """The members of one kind.

    Built-in members are listed in their package's `members.toml`, and imported only when asked for. An installed
    package adds members through the entry point group `replens.KIND`, such as `replens.probes`.
    """

    def __init__(self, kind: str, package: str) -> None:
        self.kind = kind
        self._package = package
        self._entries: dict[str, Entry] = {}

    def register(self, name: str, **properties: Any) -> Callable[[T], T]:
        """A decorator that adds a function or class under `name`. Registering a name again replaces it."""

        def add(value: T) -> T:
            entry = Entry(name, value, properties)
            if name in self._declared and not entry.built_in:
                raise InputError(f"{name!r} is a built-in {self.kind}. Register yours under another name.")
            self._entries[name] = entry
            return value

        return add

    def unregister(self, name: str) -> None:
        """Remove a member that the user registered."""
        if name not in self._declared:
            self._entries.pop(name, None)

    def names(self) -> list[str]:
        return sorted({*self._declared, *self._installed, *self._entries})

    def summaries(self) -> dict[str, str]:
        """The first line of each member's docstring."""
        return {entry.name: (inspect.getdoc(entry.value) or "").partition("\n")[0] for entry in self.entries()}

    def entry(self, name: str) -> Entry:
        if name in self._entries:
            return self._entries[name]
        if name in self._declared:
            import_module(f"replens.{self._package}.{self._declared[name]}")
        elif name in self._installed:
            value = self._installed[name].load()
            self._entries.setdefault(name, Entry(name, value))  # unless loading it registered it, with properties
        else:
            raise unknown_name(self.kind, name, self.names())
        return self._entries[name]

    def entries(self) -> list[Entry]:
        """Every member, imported."""
        return [self.entry(name) for name in self.names()]

    def added(self) -> list[Entry]:
        """The members that the user registered or installed."""
        return [self.entry(name) for name in self.names() if name not in self._declared]

    def __getitem__(self, name: str) -> Any:
        return self.entry(name).value

    def __contains__(self, name: object) -> bool:
        return name in self._entries or name in self._declared or name in self._installed

    @cached_property
    def _declared(self) -> dict[str, str]:
        """The module of each built-in member."""
        table = Path(__file__).parents[1].joinpath(*self._package.split("."), "members.toml")
        return tomllib.loads(table.read_text(encoding="utf-8"))

    @cached_property
    def _installed(self) -> dict[str, "EntryPoint"]:
        from importlib.metadata import entry_points  # it would be a fifth of the time of `replens --help`

        group = "replens." + self._package.rpartition(".")[2]
        return {point.name: point for point in entry_points(group=group)}


analyses = Registry("analysis", "analyses")
datasets = Registry("dataset", "datasets")
measures = Registry("measure", "measures")
metrics = Registry("metric", "evaluation.metrics")
models = Registry("model source", "models")
objectives = Registry("objective", "training.objectives")
probes = Registry("probe", "probes")
tasks = Registry("task", "evaluation.tasks")
views = Registry("view", "views")
