"""What the commands print: a study's answers or its pending work, and plain tables."""

import os
import shlex
from collections.abc import Iterable, Sequence
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from replens.core.errors import listing

if TYPE_CHECKING:
    from rich.table import Table

    from replens.core.results import Results
    from replens.study.estimate import Work
    from replens.study.spec import Study

_BACKGROUND = ("transfer", "mistakes", "geometry", "similarity", "agreement", "examples", "suspects", "data")
"""The default analyses whose findings are printed only if the user named them."""
_COSTS = {"operations": ("GFLOPs", 1e9), "parameters": ("M params", 1e6), "images_per_second": ("images/s", 1)}


def run_and_show(study: "Study", base: Path, out: Path | None, dry_run: bool = False) -> None:
    """Run the study and print its answers, or only list its work. Exits with status 1 if any part failed."""
    from replens.study.run import prepare, run_study

    folder, share_out = out or Path("replens-results"), out is None
    if dry_run:
        from replens.study.execution import pending_work

        _show_work(pending_work(prepare(study, base, folder, share_out)[0]))
        return
    results = run_study(study, base, folder, share_out=share_out)
    show(results, silent=set() if "all" in study.analyses else set(_BACKGROUND) - set(study.analyses))


def show(results: "Results", silent: set[str]) -> None:
    """Print each dataset's leaderboard and verdict, a line for each analysis that is not silent, and any problem."""
    from rich.console import Console

    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    if not console.is_terminal:
        console.width = 200
    for dataset, verdict in results.verdict.items():
        if verdict["best"]:
            unit = ", in percent" if verdict["format"] == "percent" else ""
            console.print(f"\n{dataset}: {verdict['metric_title']}{unit}", style="bold")
            console.print(_leaderboard(results, dataset), soft_wrap=False)
        else:
            console.print(f"\n{dataset}", style="bold")
        console.print(f"\n{verdict['sentence']}")
        sections = [section for section in results.sections if section.dataset == dataset]
        for section in sections:
            repeated = section.analysis in (verdict.get("analysis"), "data") or section.sentence in verdict["sentence"]
            if section.analysis not in silent and not repeated:
                console.print(f"{section.title}: {section.sentence}")
        for section in sections:
            for problem in section.problems:
                console.print(f"Note: {problem}")
        flagged = results.findings[results.findings["dataset"] == dataset]
        if unread := list(flagged["id"][flagged["finding"] == "unreadable"]):
            console.print(f"Not read: {listing(unread)}.")
    if results.folder:
        console.print(f"\nReport: {results.folder / 'report.html'}")
        verdicts = list(results.verdict.values())
        if len(verdicts) == 1 and verdicts[0].get("exportable") and verdicts[0]["beats_baseline"]:
            console.print(f"Next: replens export {_typed(results.folder)} --out model")
    report_failures(results)


def report_failures(results: "Results") -> None:
    for failure in results.failures:
        typer.echo(f"Error: {failure['what']} failed: {failure['why']}", err=True)
    if results.failures and results.folder:
        typer.echo(f"The tracebacks are in {results.folder / 'replens.log'}.", err=True)
    if results.failures:
        raise typer.Exit(1)


def print_table(headings: Sequence[str], lines: Iterable[Sequence[str]]) -> None:
    rows = [*([headings] if headings else []), *lines]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        typer.echo("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def megabytes(size: float) -> str:
    return f"{size / 1e6:,.1f} MB"


def _leaderboard(results: "Results", dataset: str) -> "Table":
    """The deciding probe with its interval, the other probes but k-means, the costs, and the baseline."""
    from rich.table import Table

    verdict = results.verdict[dataset]
    board = results.leaderboard().loc[dataset].dropna(axis=1, how="all")
    main, *others = [name for name in board if not name.endswith(("_low", "_high"))]
    others = [name for name in others if name != "k-means"]
    rows = results.table[(results.table["dataset"] == dataset) & (results.table["analysis"] == verdict["analysis"])]
    costs = rows[rows["metric"].isin(_COSTS)].pivot(index="model", columns="metric", values="value")
    costs = costs.reindex(board.index, columns=[name for name in _COSTS if name in costs])

    def number(value: float) -> str:
        return (f"{100 * value:.1f}" if verdict["format"] == "percent" else f"{value:.3f}").replace("nan", "-")

    table = Table(box=None, pad_edge=False, padding=(0, 0, 0, 2))
    table.add_column("model", overflow="fold", min_width=12)
    for heading in (f"{main} (95%)", *others, *(_COSTS[name][0] for name in costs)):
        table.add_column(heading, justify="right", no_wrap=True)
    for model, line in board.iterrows():
        low, high = line.reindex([f"{main}_low", f"{main}_high"])
        score = f"{number(line[main])} ({number(low)} to {number(high)})"
        spent = [_cost(costs.loc[model, name] / _COSTS[name][1]) for name in costs]
        table.add_row(str(model), score, *(number(line[name]) for name in others), *spent)
    table.add_row("baseline (no images)", number(verdict["baseline"]))
    return table


def _cost(value: float) -> str:
    return (f"{value:,.0f}" if value >= 10 else f"{value:.2g}").replace("nan", "-")


def _typed(folder: Path) -> str:
    """The folder as it can be pasted into a shell."""
    inside = folder.is_relative_to(Path.cwd())
    return shlex.quote(os.path.relpath(folder) if inside else str(folder))


def _show_work(work: "list[Work]") -> None:
    if not work:
        typer.echo("The study is valid, and every feature and probe is in the cache.")
        return

    def line(dataset: str, model: str, parts: "list[Work]") -> tuple[str, ...]:
        passes, fits = sum(each.passes for each in parts), sum(each.fits for each in parts)
        time = timedelta(seconds=round(sum(each.seconds for each in parts)))
        return dataset, model, f"{passes:,}", f"{fits:,}", str(time), megabytes(sum(each.disk for each in parts))

    lines = [line(each.dataset, each.model, [each]) for each in work]
    print_table(("dataset", "model", "forward passes", "probe fits", "time", "disk"), [*lines, line("total", "", work)])
    typer.echo("The study is valid. Times are estimates for decoding, forward passes, probes and measures here.")
