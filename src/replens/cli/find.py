"""`replens find`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from replens.cli import parameters as p
from replens.cli.summary import run_and_show


@p.with_settings()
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
    dry_run: p.DryRun = False,
    **settings: object,
) -> None:
    """Search many backbones for the one that serves your images best."""
    from replens.study.api import search_study

    run_and_show(search_study(data, model, pool, minutes, **settings), Path.cwd(), out, dry_run)
