"""`replens compare`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from replens.cli import parameters as p
from replens.cli.summary import run_and_show
from replens.core.errors import InputError


@p.with_settings()
def compare(
    data: Annotated[list[str], Argument(help="A folder, a table of labels, Parquet files or a dataset's name.")],
    model: Annotated[
        list[str], Option("--model", "-m", metavar="MODEL", help="A name, a checkpoint or a folder of them. Repeat it.")
    ],
    out: p.Out = None,
    everything: Annotated[bool, Option("--all", help="Run every analysis that applies.")] = False,
    analyses: Annotated[str, Option(metavar="A,B", help="Run these; see `replens list analyses`.")] = "",
    imagenet_c: Annotated[Path | None, Option(metavar="DIR", help="The released ImageNet-C folders.")] = None,
    reference: Annotated[str | None, Option(metavar="NAME", help="The model that mCE is relative to.")] = None,
    dry_run: p.DryRun = False,
    **settings: object,
) -> None:
    """Compare the models that you name on your images, and write a report."""
    from replens.study.api import comparison

    if everything and analyses:
        raise InputError("Give either --all or --analyses, not both.")
    names = analyses.replace(",", " ").split() or ["all" if everything else "default"]
    chosen: dict[str, dict[str, object]] = {name: {} for name in names}
    # An option that only one analysis reads asks for that analysis.
    for name, option in (("site", "site"), ("groups", "slices"), ("factors", "factors")):
        if settings[option]:
            chosen[name] = {}
    if reference or imagenet_c:
        chosen["corruption"] = {"reference": reference}
    study = comparison(data, model, analyses=chosen, imagenet_c=imagenet_c, **settings)
    run_and_show(study, Path.cwd(), out, dry_run)
