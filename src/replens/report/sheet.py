"""A matplotlib figure that is a grid of equal panels, with a legend and the values to show on hover.

Lengths are points in a file and pixels on the page. Margins are worked out, since a layout engine would draw twice.
"""

import io
import math
import re
from collections.abc import Iterator

import matplotlib.figure
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.transforms import Bbox

from replens.core.results import Results
from replens.core.section import Figure, Record
from replens.report.formats import choices, grouped
from replens.report.lettering import COMMON, shorten, small_font, text_width
from replens.report.palette import Style, styles

WIDTH = 360


class Sheet:
    """One chart. A kind of figure asks for `panels`, draws on each, and adds to the legend and the tips."""

    def __init__(self, figure: Figure, results: Results) -> None:
        self.figure, self.models, self.images = figure, results.models, results.images
        self.styles = styles(results.models, list(grouped(figure.records, "model")))
        self.groups = choices(figure.records, [*figure.choose, "panel"])
        self.canvas = matplotlib.figure.Figure()
        self.legend: dict[str, Style] = {}
        self.tips: dict[Axes, list[tuple[int, int, str, str]]] = {}

    def panels(
        self, width: float, height: float, left: float, bottom: float = 40, right: float = 14
    ) -> Iterator[tuple[Axes, list[Record]]]:
        """Axes of this height for each panel, inside these margins."""
        titles = [", ".join(filter(None, choice)) for choice in self.groups]
        self.width, self.height = math.ceil(width), math.ceil(height + bottom + (26 if any(titles) else 8))
        self.columns = min(len(titles), max(1, 1100 // self.width))
        across, down = self.columns * self.width, math.ceil(len(titles) / self.columns) * self.height
        self.canvas.set_size_inches(across / 72, down / 72)
        for index, (title, records) in enumerate(zip(titles, self.groups.values(), strict=True)):
            x, y = index % self.columns * self.width, down - (index // self.columns + 1) * self.height
            box = ((x + left) / across, (y + bottom) / down, (width - left - right) / across, height / down)
            axes = self.canvas.add_axes(box, gid="panel")
            indent = left if text_width(title, 12.5) < width - left else 2
            place, title = (indent - left, height + 9), shorten(title, width - 4, 12.5)
            axes.annotate(title, place, xycoords="axes points", size=11.5, gid="title")
            axes.xaxis.set_label_coords(0.5, (18 - bottom) / height)
            axes.yaxis.set_label_coords((14 - left) / (width - left - right), 0.5)
            self.tips[axes] = []
            yield axes, records

    def series(self, name: str) -> str:
        """The id of a series' marks, by which the page stresses them."""
        return f"series{list(self.styles).index(name)}" if name in self.styles else ""

    def add_tips(self, axes: Axes, x: np.ndarray, y: np.ndarray, texts: list[str], name: str = "") -> None:
        """Texts to show near these points, once the axes' limits are set."""
        places = axes.transData.transform(np.c_[x, y]) * [1, -1] + [0, self.canvas.bbox.height]
        for (across, down), text in zip(places.tolist(), texts, strict=True):
            if math.isfinite(across + down):
                self.tips[axes].append((round(across), round(down), text.strip(), self.series(name)))

    def save(self, suffixes: list[str]) -> dict[str, bytes]:
        """The SVG and the PDF, with the legend below the panels. The page cuts that off, and writes its own."""
        (across, down), below = self.canvas.bbox.size, 0
        if self.legend:
            names = [shorten(name, 220) for name in self.legend]
            columns = max(1, int((across - 10) // (max(map(text_width, names)) + 36)))
            marks = [Line2D([], [], color=colour, marker=marker, ls="") for colour, marker in self.legend.values()]
            legend = self.canvas.legend(marks, ["name"] * len(names), loc="upper center", ncols=columns)
            legend.set_bbox_to_anchor((0.5, 0), self.canvas.transFigure)
            legend.set_gid("legend")
            for text, name in zip(legend.get_texts(), names, strict=True):
                text.set_text(name)  # Before 3.10, matplotlib drops a label that starts with an underscore.
            below = 15 * math.ceil(len(names) / columns) + 14
        frame, files = Bbox(np.array([[0, -below], [across, down]]) / 72), {}
        for suffix in suffixes:
            for text in self.canvas.findobj(Text) if suffix == "pdf" else []:
                if COMMON.issuperset(text.get_text()):
                    text.get_fontproperties().set_file(small_font())
            file, undated = io.BytesIO(), ["CreationDate"] if suffix == "pdf" else ["Date", "Creator", "Format", "Type"]
            self.canvas.savefig(file, format=suffix, bbox_inches=frame, metadata=dict.fromkeys(undated))
            files[suffix] = re.sub(rb"<[^>]*>\s*", _compact, file.getvalue()) if suffix == "svg" else file.getvalue()
        return files


def _compact(match: re.Match[bytes]) -> bytes:
    """An SVG tag with two decimals, our ids as classes, and nothing that every figure on a page would repeat."""
    tag = re.sub(rb"^<[?!].*", b"", b" ".join(match[0].split()))
    tag = re.sub(rb'^<g id="(panel|title|legend|series\d+)"', rb'<g class="\1"', tag)
    tag = re.sub(rb'^<g id="[^"]*"', b"<g", tag).replace(b"'DejaVu Sans'", b"'DejaVu Sans', sans-serif")
    return re.sub(rb"(\.\d\d)\d+", rb"\1", tag)
