"""The `replens` command. Each command imports what it needs only when it runs, so that help is instant."""

import atexit
import errno
import gc
import io
import os
import sys
from typing import Annotated, NoReturn

import typer

import replens
from replens.cli import cache
from replens.cli.check import check
from replens.cli.compare import compare
from replens.cli.demo import demo
from replens.cli.export import export
from replens.cli.extract import extract
from replens.cli.find import find
from replens.cli.listing import list_things
from replens.cli.predict import predict
from replens.cli.pretrain import pretrain
from replens.cli.report import report
from replens.cli.run import run
from replens.core.allocator import keep_freed_memory
from replens.core.errors import InputError, ReplensError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (find, export, predict, compare, check, demo, run, extract, pretrain, report):
    app.command()(command)
app.command("list")(list_things)
app.add_typer(cache.app, name="cache")


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"replens {replens.__version__}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Find the image backbone that serves your labelled images best, and get a working model."""


def main() -> NoReturn:
    """Exit with 2 for bad input, 1 for a failure and 130 for Ctrl-C."""
    status: str | int | None = 0
    # torch, timm and scikit-learn make a million lasting objects, and scanning them for cycles costs seconds.
    gc.set_threshold(200_000, 20, 100)
    atexit.register(gc.freeze)
    keep_freed_memory()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # a name may not fit the console's encoding
    try:
        app()
    except SystemExit as stop:
        status = stop.code
    except (ReplensError, OSError) as error:
        message = f"Error: {error}"
        if getattr(error, "errno", None) == errno.ENOSPC:
            message += ". Free some space (see `replens cache info`) and run it again; finished work is kept."
        typer.echo(message, err=True)
        status = 2 if isinstance(error, InputError) else 1
    if status == 130:
        typer.echo("Stopped. Finished work is kept.", err=True)
        sys.stdout.flush()
        os._exit(130)  # a normal exit would wait for each worker to finish its batch
    sys.exit(status)
