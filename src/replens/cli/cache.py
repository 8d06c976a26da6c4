"""`replens cache`."""

from typing import Annotated

import typer

from replens.cli.summary import megabytes, print_table

app = typer.Typer(no_args_is_help=True, help="Show or free the space that the cache takes.")


@app.command()
def info() -> None:
    """Show where the cache is and what it holds."""
    from replens.core.files import cache_dir
    from replens.store import pruning

    typer.echo(f"The cache is in {cache_dir()}; REPLENS_CACHE moves it.")
    sizes = pruning.sizes()
    lines = [(part, megabytes(size), pruning.HOLDS[part]) for part, size in sizes.items()]
    print_table((), [*lines, ("total", megabytes(sum(sizes.values())), "")])


@app.command()
def prune(
    days: Annotated[float, typer.Option(min=0, metavar="N", help="Keep what was used in the last N days.")] = 30,
    everything: Annotated[bool, typer.Option("--all", help="Keep nothing that can be computed again.")] = False,
    downloads: Annotated[bool, typer.Option("--downloads", help="Also remove datasets and checkpoints.")] = False,
) -> None:
    """Remove what has not been used lately. Results folders are never touched."""
    from replens.store import pruning

    days = 0 if everything else days
    freed = pruning.prune(days, downloads)
    kept = f" What was used in the last {days:g} days stays; --all removes it." if days else ""
    typer.echo(f"Freed {megabytes(freed)}.{kept}")
