"""`replens run`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from replens.cli import parameters as p
from replens.cli.summary import run_and_show


def run(
    study: Annotated[str, Argument(help="A TOML file, or a bundled study; see `replens list studies`.")],
    out: p.Out = None,
    dry_run: p.DryRun = False,
    models: Annotated[
        list[str] | None, Option("--model", "-m", metavar="MODEL", help="Only these: the study's by name, or yours.")
    ] = None,
    datasets: Annotated[
        list[str] | None, Option("--dataset", "-d", metavar="DATA", help="Only these: the study's by name, or yours.")
    ] = None,
    data_root: Annotated[Path | None, Option(metavar="DIR", help="The folder that holds the benchmarks.")] = None,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change one key, as in probes.linear.epochs=3.")
    ] = None,
    device: Annotated[str | None, Option(metavar="D", help="In place of the study's device.")] = None,
) -> None:
    """Run a study, or resume it."""
    from replens.study.files import choose, read_study

    settings = list(settings or [])
    if device:
        settings.append(f"device={device}")
    spec, base = read_study(study, settings)
    run_and_show(choose(spec, models or [], datasets or [], data_root), base, out, dry_run)
