"""Turns results into one self-contained page, with its figures and tables as files beside it.

matplotlib draws each chart once (`kinds`, on a `sheet`), and the page shows the same SVG that is saved. The page's
script re-flows a chart's panels to the screen, shows values on hover, and makes the PNG files.
"""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from replens.core.results import Results


def write_report(results: "Results", folder: str | Path) -> None:
    """Write `report.html`, `figures/` (PDF and SVG) and `tables/` (CSV, Markdown and LaTeX).

    Parameters:
        results: From a run, or from `Results.load`.
        folder: An existing folder.

    Example:
        >>> write_report(Results.load("out"), "shared")  # doctest: +SKIP
    """
    from replens.report.page import Page  # matplotlib is slow to import

    Page(results).write(Path(folder))
