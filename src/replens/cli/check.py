"""`replens check`."""

from pathlib import Path
from typing import Annotated

from typer import Option, echo

from replens.cli import parameters as p
from replens.cli.summary import print_table, report_failures


@p.with_settings("label", "task", "group", *p.DECODING, "framing", "image_size", "device")
def check(
    data: p.Data,
    model: Annotated[
        str | None, Option("--model", "-m", metavar="MODEL", help="Whose features judge labels and outliers.")
    ] = None,
    out: Annotated[
        Path | None, Option("--out", "-o", metavar="DIR", help="By default replens-check, numbered if that is taken.")
    ] = None,
    **settings: object,
) -> None:
    """Look for copies, leaks, suspect labels, outliers and unreadable files."""
    from replens.study.api import CHECK_MODEL, checkup
    from replens.study.run import run_study

    study = checkup(data, model or CHECK_MODEL, **settings)
    results = run_study(study, Path.cwd(), out or Path("replens-check"), share_out=out is None)
    if results.folder is None:
        return
    counts = results.findings["finding"].value_counts()
    kinds = ("copy", "near_copy", "leak", "suspect_label", "outlier", "unreadable")
    print_table(("finding", "images"), [(kind, f"{counts.get(kind, 0):,}") for kind in kinds])
    for section in results.sections:
        for note in section.notes if section.analysis == "suspects" else ():
            echo(note)
    echo(f"\nList: {results.folder / 'findings.csv'}\nPictures: {results.folder / 'report.html'}")
    report_failures(results)
