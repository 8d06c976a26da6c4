"""`replens demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option, echo

import replens
from replens.cli import parameters as p
from replens.cli.summary import print_table, show

_NEW_IMAGES = 6


def demo(
    out: Annotated[Path, Option("--out", "-o", metavar="DIR", help="The results folder.")] = Path("replens-demo"),
    device: p.Device = "auto",
) -> None:
    """Find, export and use a model on built-in data, in about a minute."""
    from replens.study.files import bundled_studies, read_study
    from replens.study.run import run_study

    # By its path, since a folder of earlier results may be called demo too.
    study, base = read_study(bundled_studies()["demo"], [] if device == "auto" else [f"device={device}"])
    results = run_study(study, base, out)
    show(results, silent={"geometry", "similarity", "agreement", "examples", "suspects"})

    folder = results.export(out / "model")
    new = replens.load_dataset("shapes", images=_NEW_IMAGES, seed=1)
    answers = replens.load_exported(folder, device=device).predict(new)
    echo(f"\nThe pick is exported to {folder}. On {_NEW_IMAGES} images that it has never seen:\n")
    lines = zip(new.table["label"], answers["prediction"], answers["confidence"].map("{:.0%}".format), strict=True)
    print_table(("truth", "prediction", "confidence"), lines)
    echo("\nOn your own images: replens find photos/ --out out")
