"""`replens extract`."""

from pathlib import Path
from typing import Annotated

from typer import Option, echo

import replens
from replens.cli import parameters as p
from replens.core.errors import InputError


@p.with_settings("label", *p.DECODING, "framing", "skip_unreadable", "image_size", "device", "precision")
def extract(
    data: p.Data,
    model: Annotated[str, Option("--model", "-m", metavar="MODEL", help="A name or a checkpoint.")],
    out: Annotated[Path, Option("--out", "-o", metavar="FILE.npz", help="Where to save the features.")],
    layer: Annotated[str, Option(metavar="L", help="LAYER or LAYER:POOL; see `replens list layers MODEL`.")] = "",
    **settings: object,
) -> None:
    """Save one model's features of a dataset."""
    if out.suffix != ".npz" or out.is_dir():
        raise InputError(f"--out must be a file that ends in .npz, not {out}.")
    replens.Features.check_replaceable(out)
    features = replens.extract(model, data, layer=layer, **settings)  # type: ignore[arg-type]
    features.save(out)
    echo(f"Saved {features.shape[1]:,} features of each of {len(features):,} images to {out}")
