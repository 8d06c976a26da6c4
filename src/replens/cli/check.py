"""`replens check`."""

from pathlib import Path
from typing import Annotated

from typer import Option, echo

from replens.cli import parameters as p
from replens.cli.summary import report_failures
from replens.cli.tables import print_table


def check(
    data: p.Data,
    model: Annotated[
        str | None, Option("--model", "-m", metavar="MODEL", help="Whose features judge labels and outliers.")
    ] = None,
    out: Annotated[
        Path | None, Option("--out", "-o", metavar="DIR", help="By default replens-check, numbered if that is taken.")
    ] = None,
    label: p.Label = None,
    task: p.Task = None,
    group: p.Group = None,
    root: p.Root = None,
    image_column: p.ImageColumn = None,
    bands: p.Bands = None,
    intensity: p.Intensity = None,
    framing: p.Framing = None,
    image_size: p.ImageSize = None,
    device: p.Device = "auto",
) -> None:
    """Look for copies, leaks, suspect labels, outliers and unreadable files."""
    from replens.study.api import CHECK_MODEL, checkup
    from replens.study.run import run_study

    reading = p.reading(label, root, image_column, bands, intensity, framing)
    study = checkup(data, model or CHECK_MODEL, task=task, group=group, image_size=image_size, device=device, **reading)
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
