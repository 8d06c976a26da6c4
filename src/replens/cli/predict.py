"""`replens predict`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from replens.cli import parameters as p


@p.with_settings(*p.DECODING)
def predict(
    exported: Annotated[Path, Argument(help="A folder that `replens export` wrote.")],
    images: Annotated[list[str], Argument(help="Files, folders, or any DATA.")],
    out: Annotated[Path, Option("--out", "-o", metavar="FILE.csv", help="Where to save the predictions.")],
    device: p.Device = "auto",
    **settings: object,
) -> None:
    """Answer new images with an exported model."""
    from replens.serving.exported import load_exported
    from replens.serving.predictions import check_csv, write_predictions

    out = out.expanduser()
    check_csv(out)
    model = load_exported(exported, device=device)
    dataset = model.read(images, **settings)
    counts = write_predictions(model.tables(dataset, model.backbone), out)
    echo(f"Saved {counts.predicted:,} prediction{'' if counts.predicted == 1 else 's'} to {out}")
    if counts.unfamiliar:
        echo(f"Unlike the images that the model was fitted on: {counts.unfamiliar:,}. See the column `unfamiliar`.")
    if counts.unreadable:
        echo(f"Could not be read: {counts.unreadable:,}. See the column `error`.")
