"""`replens report`."""

from pathlib import Path
from typing import Annotated

import typer


def report(folder: Annotated[Path, typer.Argument(metavar="DIR", help="A results folder.")]) -> None:
    """Draw a results folder's report again. The data, the models and the cache are not needed."""
    from replens.core.folder import publishing, stamp_of
    from replens.core.results import Results
    from replens.report import write_report

    results = Results.load(folder, predictions=False)
    stored = ("results.", "verdict.", "predictions.", "findings.", "study.", "replens.log", "artifacts/")
    with publishing(folder, stamp_of(folder), keep=stored) as scratch:
        write_report(results, scratch)
    typer.echo(f"Report: {folder / 'report.html'}")
