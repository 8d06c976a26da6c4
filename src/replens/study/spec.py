"""The study file as typed objects."""

from collections.abc import Iterator, KeysView, ValuesView
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from replens.core import registry
from replens.core.errors import check_names, listing
from replens.core.names import split_name
from replens.core.options import Options
from replens.models.spec import LARGEST_IMAGE

FORMAT_VERSION = 1
BUNDLED = Path(__file__).parent / "bundled"

Table = dict[str, Any]
"""A table of a study file, as TOML gives it."""


def listed(value: object) -> list[object] | None:
    """One thing where a list is expected means a list of one."""
    if isinstance(value, list | tuple | range | KeysView | ValuesView | Iterator):
        return list(value)
    return None if value is None else [value]


def analysis_tables(given: object) -> Table:
    """A study's `analyses` as tables by name, however they were written."""
    return given if isinstance(given, dict) else {str(name): {} for name in listed(given) or []}


Names = Annotated[list[str], BeforeValidator(listed)]
ImageSize = Annotated[int, Field(ge=8, le=LARGEST_IMAGE, strict=True)]
Seeds = Annotated[list[Annotated[NonNegativeInt, Field(lt=2**31)]], BeforeValidator(listed), Field(min_length=1)]


class SourceSpec(Options):
    """A model or a dataset. Its source alone may stand for the whole table."""

    source: Any = None
    name: str | None = None
    skip: bool = False
    needed_again: bool = False
    """It was an object in Python, which a file cannot hold."""
    outside: bool = Field(False, exclude=True)
    """It was given beside the study file, so its path is relative to the working folder."""
    alias: str | None = Field(None, exclude=True)
    """What it was known as before it was loaded and named."""

    @property
    def known_as(self) -> str:
        """What a command line or another table calls it, before it is loaded."""
        named = split_name(self.source)[0] if isinstance(self.source, str) else None
        return self.name or named or str(getattr(self.source, "name", self.source))


class ModelSpec(SourceSpec):
    weights: str | None = None
    image_size: ImageSize | None = None
    layer: str | None = None
    """Takes the place of its default features."""
    objective: str | None = None
    """Pretrain it, as the study's `pretraining` table says."""
    extra: bool = False
    """Only the analyses that name it see it."""
    optional: bool = False
    """In a search, leave it out if it cannot be loaded."""

    @model_validator(mode="after")
    def _has_one_origin(self) -> "ModelSpec":
        if (self.source is not None) + (self.objective is not None) + self.needed_again != 1:
            raise ValueError("A model needs either a source or an objective to pretrain with.")
        if self.objective is not None:
            check_names("objective", [self.objective], registry.objectives.names())
        return self

    @property
    def known_as(self) -> str:
        return self.name or self.objective or super().known_as


class DatasetSpec(SourceSpec):
    label: str | list[str] | None = None
    task: str | None = None
    metric: str | None = None
    site: str | None = None
    group: str | None = None
    """Empty text turns off the dataset's own grouping."""
    slices: Names | None = None
    factors: Names | None = None
    train: Names | None = None
    test: Names | None = None
    holdout: Annotated[float, Field(gt=0, lt=1)] | None = None
    folds: Annotated[int, Field(ge=2, le=20)] = 5
    repeats: Annotated[int, Field(ge=1, le=50)] | None = None
    """How many times the folds are drawn. By default more for small data."""
    imagenet_c: Path | None = None
    root: Path | None = None
    image_column: str | None = None
    bands: list[PositiveInt] | None = None
    intensity: list[float] | None = None
    framing: Literal["auto", "crop", "tiles", "squash", "pad"] | None = None
    options: Table = Field(default_factory=dict)
    probes: dict[str, Table] = Field(default_factory=dict)
    analyses: dict[str, Table] = Field(default_factory=dict)

    @property
    def loader_options(self) -> Table:
        """The keywords of `load_dataset` that say how to read it."""
        keys = {"label", "group", "root", "image_column", "bands", "intensity", "framing"}
        return self.options | self.model_dump(include=keys, exclude_none=True)

    def anchored(self, base: Path) -> Self:
        """With its folders made absolute, so that a study saved elsewhere still finds them."""
        folders = {"root": self.root, "imagenet_c": self.imagenet_c}
        absolute = {key: base / path.expanduser() for key, path in folders.items() if path}
        if self.root and not absolute["root"].is_dir():
            del absolute["root"]  # it may lie beside the table, where the loader looks next
        return self.model_copy(update=absolute)

    @model_validator(mode="after")
    def _is_complete(self) -> "DatasetSpec":
        if self.source is None and not self.needed_again:
            raise ValueError("A dataset needs a source.")
        if self.holdout and self.test:
            raise ValueError("Give either test splits or a holdout, not both.")
        return self


class AnalysisSpec(Options):
    """The keys that every analysis has. Any others are its own options."""

    model_config = ConfigDict(extra="allow")

    kind: str
    title: str | None = None
    models: Names | None = None
    datasets: Names | None = None
    optional: bool = False
    """Where it cannot apply, leave it out rather than refuse the study."""


class Pretraining(Options):
    """Any other key is an argument of `replens.pretrain`."""

    model_config = ConfigDict(extra="allow")

    data: str
    arch: str = "resnet18"
    epochs: PositiveInt = 200
    seeds: Seeds = Field(default_factory=lambda: [0])
    folder: Path | None = None
    """By default `runs` inside the results folder."""


class SearchSpec(Options):
    """Try the models on growing samples first, and compare only the finalists."""

    minutes: PositiveFloat | None = None


class Study(Options):
    format: Annotated[int, Field(ge=1)] = FORMAT_VERSION
    title: str | None = None
    models: Annotated[list[ModelSpec], Field(min_length=1)]
    datasets: Annotated[list[DatasetSpec], Field(min_length=1)]
    analyses: dict[str, AnalysisSpec] = Field(default="default", validate_default=True)
    """The names `default` and `all` stand for those sets."""
    probes: dict[str, Table] = Field(default_factory=dict)
    pretraining: Pretraining | None = None
    search: SearchSpec | None = None
    seeds: Seeds = Field(default_factory=lambda: [0])
    image_size: ImageSize | None = None
    device: str = "auto"
    precision: Literal["auto", "float32", "tf32", "bfloat16", "float16"] = "auto"
    skip_unreadable: bool = False
    plugins: Annotated[list[Path], BeforeValidator(listed)] = Field(default_factory=list)
    published: str | None = None
    """The bundled study whose paper's values go beside ours."""
    changes: list[str] = Field(default_factory=list)
    """The settings that were changed on the command line."""
    provenance: Table = Field(default_factory=dict)

    @field_validator("format")
    @classmethod
    def _is_readable(cls, version: int) -> int:
        if version > FORMAT_VERSION:
            raise ValueError(f"Format {version} needs a newer replens; this one reads up to {FORMAT_VERSION}.")
        return version

    @field_validator("models", "datasets", mode="before")
    @classmethod
    def _tables(cls, given: object) -> list[object]:
        return [each if isinstance(each, dict | SourceSpec) else {"source": each} for each in listed(given) or []]

    @field_validator("published")
    @classmethod
    def _is_a_paper(cls, name: str | None) -> str | None:
        if name is not None:
            check_names("paper", [name], [path.stem for path in BUNDLED.glob("*.csv")])
        return name

    @field_validator("seeds")
    @classmethod
    def _differ(cls, seeds: list[int]) -> list[int]:
        if len(set(seeds)) < len(seeds):
            raise ValueError(f"Each seed may appear once, but they are {seeds}.")
        return seeds

    @field_validator("analyses", mode="plain")
    @classmethod
    def _by_name(cls, given: object) -> dict[str, AnalysisSpec]:
        """A list of names, or tables by name whose `kind` defaults to that name."""
        specs = {}
        for name, table in analysis_tables(given).items():
            if not isinstance(table, dict):
                raise ValueError(f"{name} must be a table of options, as in [analyses.{name}], not {table!r}.")
            if name in ("default", "all") and table:
                raise ValueError(
                    f"{name!r} stands for a set of analyses and takes no options. Put {listing(table)} in the table of "
                    "each analysis concerned, as in [analyses.transfer]."
                )
            specs[name] = AnalysisSpec.parse({"kind": name} | table, f"the analysis {name!r}")
        return specs

    @model_validator(mode="after")
    def _can_run(self) -> "Study":
        if self.pretraining is None and any(model.objective for model in self.models):
            raise ValueError("A model with an objective needs a [pretraining] table that names its data.")
        if self.search and sum(not dataset.skip for dataset in self.datasets) > 1:
            raise ValueError("A search takes one dataset.")
        if all(model.skip for model in self.models) or all(dataset.skip for dataset in self.datasets):
            raise ValueError("A study needs a model and a dataset that are not skipped.")
        return self
