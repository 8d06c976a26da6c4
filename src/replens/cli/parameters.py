"""Options that several commands share."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from typer import Argument, CallbackParam, Option

from replens.core.errors import InputError

Command = Callable[..., None]

Data = Annotated[str, Argument(help="A folder, a table of labels, Parquet files or a dataset's name.")]
Out = Annotated[
    Path | None,
    Option(
        "--out", "-o", metavar="DIR", help="The results folder. By default replens-results, numbered if that is taken."
    ),
]
DryRun = Annotated[bool, Option("--dry-run", help="Show how the data is read and what work is pending, and stop.")]
Device = Annotated[str, Option(metavar="D", help="cpu, cuda, cuda:1, mps, or auto for a GPU where there is one.")]

DECODING = ("root", "image_column", "bands", "intensity")
_NUMBER_LISTS = {"bands": (int, "4,3,2"), "intensity": (float, "0,4095"), "snapshots": (int, "1,5,20")}


def numbers(parameter: CallbackParam, text: str | None) -> list[float] | None:
    """The callback of an option that takes numbers with commas between."""
    name = str(parameter.name)
    kind, example = _NUMBER_LISTS[name]
    try:
        return None if text is None else [kind(part) for part in text.split(",")]
    except ValueError:
        raise InputError(f"--{name} takes numbers with commas between, such as {example}, not {text!r}.") from None


def _settings(
    label: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="The column to predict. Repeat it for several 0/1 columns.")
    ] = None,
    task: Annotated[
        str | None, Option(metavar="T", help="classify, multilabel, regress or retrieve. By default from the target.")
    ] = None,
    metric: Annotated[
        str | None, Option(metavar="M", help="The metric that decides; see `replens list metrics`.")
    ] = None,
    group: Annotated[
        str | None,
        Option(
            metavar="COLUMN", help='What must not be split, such as a patient. By default an evident one; "" for none.'
        ),
    ] = None,
    site: Annotated[
        str | None, Option(metavar="COLUMN", help="Also score each site by a probe fitted on the others.")
    ] = None,
    slices: Annotated[
        list[str] | None, Option("--slice", metavar="COLUMN", help="Report the score by this column.")
    ] = None,
    factors: Annotated[list[str] | None, Option("--factor", metavar="COLUMN", help="Also predict this column.")] = None,
    root: Annotated[Path | None, Option(metavar="DIR", help="The folder that a table's paths start from.")] = None,
    image_column: Annotated[
        str | None, Option(metavar="COLUMN", help="The column that names or holds the images.")
    ] = None,
    bands: Annotated[
        str | None, Option(metavar="R,G,B", callback=numbers, help="Which bands of a multi-band image to use, from 1.")
    ] = None,
    intensity: Annotated[
        str | None,
        Option(metavar="LOW,HIGH", callback=numbers, help="The values of deep images that are black and white."),
    ] = None,
    framing: Annotated[
        str | None,
        Option(metavar="F", help="How an image is made square: crop, tiles, squash or pad. By default by shape."),
    ] = None,
    skip_unreadable: Annotated[
        bool, Option("--skip-unreadable", help="Leave out images that cannot be read, and list them.")
    ] = False,
    image_size: Annotated[
        int | None, Option(metavar="N", help="Input size in pixels, in place of each model's own.")
    ] = None,
    seed: Annotated[int, Option(metavar="N", help="Fixes folds, samples and augmentations.")] = 0,
    device: Device = "auto",
    precision: Annotated[
        str, Option(metavar="P", help="float32, tf32, bfloat16, float16, or auto: tf32 on CUDA, otherwise float32.")
    ] = "auto",
    plugins: Annotated[
        list[Path] | None, Option("--plugin", metavar="FILE", help="A Python file that registers your own parts.")
    ] = None,
) -> None:
    """Declares the options that are keywords of the Python calls, under those keywords."""


def with_settings(*names: str) -> Callable[[Command], Command]:
    """Give a command these options of `_settings`, or else all of them. It receives them as `**settings`."""
    declared = inspect.signature(_settings).parameters

    def decorate(command: Command) -> Command:
        *own, _ = inspect.signature(command).parameters.values()
        command.__signature__ = inspect.Signature([*own, *(declared[name] for name in names or declared)])  # type: ignore[attr-defined]
        return command

    return decorate
