"""`replens export`."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

import replens


def export(
    results: Annotated[Path, Argument(help="A results folder of find, compare or run.")],
    out: Annotated[Path, Option("--out", "-o", metavar="DIR", help="Where to write the model.")],
    model: Annotated[
        str | None, Option("--model", "-m", metavar="NAME", help="One of its models. By default the pick.")
    ] = None,
    dataset: Annotated[
        str | None, Option("--dataset", "-d", metavar="NAME", help="One of its datasets, if it has several.")
    ] = None,
    onnx: Annotated[bool, Option("--onnx", help="Also write the backbone and the head as one ONNX graph.")] = False,
    device: Annotated[str | None, Option(metavar="D", help="Where to compute. By default as in the study.")] = None,
) -> None:
    """Save a backbone with a head fitted on all the labelled images, as one folder that works offline."""
    from replens.serving.folder import read_description

    folder = replens.Results.load(results).export(out, model, dataset=dataset, onnx=onnx, device=device)
    description = read_description(folder)
    echo(f"Exported {description['backbone']['name']}, fitted on {description['images']:,} images, to {folder}")
    echo(f"Expected on new images: {description['expected']['text']}.")
    echo(f"Next: replens predict {shlex.quote(str(folder))} IMAGES --out labels.csv")
