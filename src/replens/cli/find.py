"""`replens find`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from replens.cli import parameters as p
from replens.cli.summary import run_and_show


def find(
    data: p.Data,
    model: Annotated[
        list[str] | None,
        Option("--model", "-m", metavar="MODEL", help="A name, a pattern like 'convnext*' or a checkpoint. Repeat it."),
    ] = None,
    pool: Annotated[
        str | None, Option(metavar="P", help="small, base or large. Without -m: small on a CPU, base on a GPU.")
    ] = None,
    minutes: Annotated[float | None, Option(metavar="N", help="Fit the work into this time, downloads apart.")] = None,
    out: p.Out = None,
    label: p.Label = None,
    task: p.Task = None,
    metric: p.Metric = None,
    group: p.Group = None,
    site: p.Site = None,
    slices: p.Slices = None,
    factors: p.Factors = None,
    root: p.Root = None,
    image_column: p.ImageColumn = None,
    bands: p.Bands = None,
    intensity: p.Intensity = None,
    framing: p.Framing = None,
    skip_unreadable: p.SkipUnreadable = False,
    image_size: p.ImageSize = None,
    seed: p.Seed = 0,
    device: p.Device = "auto",
    precision: p.Precision = "float32",
    plugins: p.Plugins = None,
    dry_run: p.DryRun = False,
) -> None:
    """Search many backbones for the one that serves your images best."""
    from replens.study.api import search_study

    study = search_study(
        data,
        model,
        pool,
        minutes,
        task=task,
        metric=metric,
        group=group,
        site=site,
        slices=slices or None,
        factors=factors or None,
        skip_unreadable=skip_unreadable,
        image_size=image_size,
        seed=seed,
        device=device,
        precision=precision,
        plugins=plugins,
        **p.reading(label, root, image_column, bands, intensity, framing),
    )
    run_and_show(study, Path.cwd(), out, dry_run)
