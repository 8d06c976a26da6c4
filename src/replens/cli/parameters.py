"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, TypeVar

from typer import Argument, Option

from replens.core.errors import InputError

Number = TypeVar("Number", int, float)
DEFAULT_OUT = Path("replens-results")

Data = Annotated[str, Argument(help="A folder, a table of labels, Parquet files or a dataset's name.")]
Out = Annotated[
    Path | None,
    Option(
        "--out", "-o", metavar="DIR", help="The results folder. By default replens-results, numbered if that is taken."
    ),
]
DryRun = Annotated[bool, Option("--dry-run", help="Show how the data is read and what work is pending, and stop.")]

Label = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="The column to predict. Repeat it for several 0/1 columns.")
]
Task = Annotated[
    str | None, Option(metavar="T", help="classify, multilabel, regress or retrieve. By default from the target.")
]
Metric = Annotated[str | None, Option(metavar="M", help="The metric that decides; see `replens list metrics`.")]
Group = Annotated[
    str | None,
    Option(metavar="COLUMN", help='What must not be split, such as a patient. By default an evident one; "" for none.'),
]
Site = Annotated[str | None, Option(metavar="COLUMN", help="Also score each site by a probe fitted on the others.")]
Slices = Annotated[list[str] | None, Option("--slice", metavar="COLUMN", help="Report the score by this column.")]
Factors = Annotated[list[str] | None, Option("--factor", metavar="COLUMN", help="Also predict this column.")]

Root = Annotated[Path | None, Option(metavar="DIR", help="The folder that a table's paths start from.")]
ImageColumn = Annotated[str | None, Option(metavar="COLUMN", help="The column that names or holds the images.")]
Bands = Annotated[str | None, Option(metavar="R,G,B", help="Which bands of a multi-band image to use, from 1.")]
Intensity = Annotated[
    str | None, Option(metavar="LOW,HIGH", help="The values of deep images that are black and white.")
]
Framing = Annotated[
    str | None,
    Option(metavar="F", help="How an image is made square: crop, tiles, squash or pad. By default by shape."),
]
SkipUnreadable = Annotated[
    bool, Option("--skip-unreadable", help="Leave out images that cannot be read, and list them.")
]

ImageSize = Annotated[int | None, Option(metavar="N", help="Input size in pixels, in place of each model's own.")]
Seed = Annotated[int, Option(metavar="N", help="Fixes folds, samples and augmentations.")]
Device = Annotated[str, Option(metavar="D", help="cpu, cuda, cuda:1, mps, or auto for a GPU where there is one.")]
Precision = Annotated[str, Option(metavar="P", help="Of the forward pass: float32, tf32, bfloat16 or float16.")]
Plugins = Annotated[
    list[Path] | None, Option("--plugin", metavar="FILE", help="A Python file that registers your own parts.")
]


def reading(
    label: list[str] | None,
    root: Path | None,
    image_column: str | None,
    bands: str | None,
    intensity: str | None,
    framing: str | None,
) -> dict[str, object]:
    """The options that say how to read the data, as the Python calls take them."""
    return {
        "label": label[0] if label and len(label) == 1 else label or None,
        "root": root,
        "image_column": image_column,
        "bands": _numbers("--bands", bands, int, "4,3,2"),
        "intensity": _numbers("--intensity", intensity, float, "0,4095"),
        "framing": framing,
    }


def _numbers(option: str, text: str | None, kind: type[Number], example: str) -> list[Number] | None:
    try:
        return None if text is None else [kind(part) for part in text.split(",")]
    except ValueError:
        raise InputError(f"{option} takes numbers with commas between, such as {example}, not {text!r}.") from None
