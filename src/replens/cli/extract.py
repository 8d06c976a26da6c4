"""`replens extract`."""

from pathlib import Path
from typing import Annotated

from typer import Option, echo

import replens
from replens.cli import parameters as p
from replens.core.errors import InputError


def extract(
    data: p.Data,
    model: Annotated[str, Option("--model", "-m", metavar="MODEL", help="A name or a checkpoint.")],
    out: Annotated[Path, Option("--out", "-o", metavar="FILE.npz", help="Where to save the features.")],
    layer: Annotated[str, Option(metavar="L", help="LAYER or LAYER:POOL; see `replens list layers MODEL`.")] = "",
    label: p.Label = None,
    root: p.Root = None,
    image_column: p.ImageColumn = None,
    bands: p.Bands = None,
    intensity: p.Intensity = None,
    framing: p.Framing = None,
    skip_unreadable: p.SkipUnreadable = False,
    image_size: p.ImageSize = None,
    device: p.Device = "auto",
    precision: p.Precision = "float32",
) -> None:
    """Save one model's features of a dataset."""
    if out.suffix != ".npz" or out.is_dir():
        raise InputError(f"--out must be a file that ends in .npz, not {out}.")
    replens.Features.check_replaceable(out)
    features = replens.extract(
        model,
        data,
        layer=layer,
        image_size=image_size,
        device=device,
        precision=precision,
        skip_unreadable=skip_unreadable,
        **p.reading(label, root, image_column, bands, intensity, framing),
    )
    features.save(out)
    echo(f"Saved {features.shape[1]:,} features of each of {len(features):,} images to {out}")
