"""Assembles the page, and the files of each figure and table."""

import base64
import gzip
import io
import json
import logging
import re
import shlex
import tomllib
import warnings
from dataclasses import dataclass, field, replace
from pathlib import Path

import matplotlib.style
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape
from PIL import Image

from replens.core.results import Results, write_csv
from replens.core.section import Figure, Record
from replens.report import tables
from replens.report.formats import choices, grouped, is_number, show, show_estimate, show_interval
from replens.report.kinds import KINDS
from replens.report.lettering import FAMILY
from replens.report.palette import SIGNS, styles
from replens.report.privacy import short_name, without_paths
from replens.report.sheet import Sheet
from replens.report.slugs import Slugs

_HERE = Path(__file__).parent
_THUMBNAIL_BYTES, _LARGE_SVG_BYTES = 1_200_000, 50_000
_TEMPLATES = Environment(
    loader=PackageLoader("replens.report"),
    autoescape=select_autoescape(["html"]),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters |= {"show": show, "estimate": show_estimate, "interval": show_interval, "grouped": grouped}
_TEMPLATES.filters |= {"markdown": tables.markdown, "latex": tables.latex, "quote": shlex.quote}
_TEMPLATES.filters["base64"] = lambda contents: base64.b64encode(contents).decode()
_TEMPLATES.tests["finite"] = is_number


@dataclass
class Block:
    """A figure or table as the templates need it."""

    figure: Figure
    name: str
    menus: list[str]
    choices: list[tuple[str, ...]] = field(default_factory=list)
    """What the menus say for each of a chart's panels, or for each of the `views`."""
    views: list[str] = field(default_factory=list)
    """The HTML of a table or of pictures, or a large chart's SVG. The page holds these compressed."""
    sheet: Sheet | None = None
    files: dict[str, bytes] = field(default_factory=dict)
    problem: str = ""


class Page:
    def __init__(self, results: Results) -> None:
        shown = ("verdict", "sections", "models", "failures", "title", "study")
        self.results = replace(results, **{name: without_paths(getattr(results, name)) for name in shown})
        self.board = results.leaderboard().rename(index=without_paths)
        self.names = {"figures": Slugs(), "tables": Slugs()}
        self.undefined = tomllib.loads((_HERE / "glossary.toml").read_text(encoding="utf-8"))
        thumbnails = {key: index for index, key in enumerate(results.images)}
        self.shared = {"styles": styles(self.results.models, []), "thumbnails": thumbnails, "signs": SIGNS}

    def write(self, folder: Path) -> None:
        parts, anchors, payload = [], Slugs(), {}
        for name in self.names:
            (folder / name).mkdir(exist_ok=True)
        for section in self.results.sections:
            blocks = [self._block(figure, section.dataset, ["svg", "pdf"]) for figure in section.figures]
            parts.append((anchors.new(section.dataset, section.title), section, blocks))
            for block in blocks:
                for suffix, contents in block.files.items():
                    (folder / f"{block.name}.{suffix}").write_bytes(contents)
                texts = {suffix: text.decode() for suffix, text in block.files.items() if block.figure.kind == "table"}
                tips = list(block.sheet.tips.values()) if block.sheet else []
                payload[block.name] = {"choices": block.choices, "views": block.views, "tips": tips, "files": texts}
        packed = gzip.compress(json.dumps(payload).encode(), 6, mtime=0)
        page = self._render(
            "report.html", parts=parts, folder=short_name(self.results.folder or folder), payload=packed
        )
        (folder / "report.html").write_bytes(page)

    def for_notebook(self) -> str:
        """The verdicts, the leaderboard and the figures that are not folded, with no script."""
        figures = []
        for dataset, board in self.board.groupby(level="dataset", sort=False) if len(self.board) else []:
            records = board.droplevel("dataset").dropna(axis=1, how="all").reset_index().to_dict("records")
            formats = {name: self.results.verdict[dataset].get("format", "percent") for name in board}
            figures.append(Figure("table", f"Leaderboard of {dataset}", records, formats=formats))
        for section in self.results.sections:
            shown = [figure for figure in section.figures if figure.kind != "table" and not figure.folded]
            figures += [_first(figure, 18 if figure.kind == "images" else None) for figure in shown]
        return self._render("notebook.html", blocks=[self._block(figure, "", ["svg"]) for figure in figures]).decode()

    def _render(self, template: str, **values: object) -> bytes:
        text = _TEMPLATES.get_template(template).render(values, page=self, results=self.results, **self.shared)
        return text.encode(errors="replace")  # A name taken from a file's path may hold bytes that are not text.

    def _block(self, figure: Figure, dataset: str, suffixes: list[str]) -> Block:
        folder = "tables" if figure.kind == "table" else "figures"
        panels = len(grouped(figure.records, "panel"))
        menus = figure.choose or (["panel"] if panels > (1 if figure.kind == "images" else 8) else [])
        block = Block(figure, f"{folder}/{self.names[folder].new(dataset, figure.title)}", menus)
        try:
            if figure.records:
                self._fill(block, suffixes)
        except Exception as error:  # One figure must not cost the reader the rest.
            block.problem = without_paths(f"{type(error).__name__}: {error}")
            logging.getLogger(__name__).warning("Could not draw %r: %s", figure.title, block.problem)
        return block

    def _fill(self, block: Block, suffixes: list[str]) -> None:
        figure = block.figure
        if figure.kind in ("table", "images"):
            values = {"figure": figure, "columns": tables.columns(figure), "menus": block.menus}
            for choice, records in choices(figure.records, block.menus).items():
                block.choices.append(choice)
                block.views.append(self._render(f"{figure.kind}.html", records=records, **values).decode())
        if figure.kind == "table":
            write_csv(pd.DataFrame(figure.records).convert_dtypes(), csv := io.BytesIO())
            block.files = {suffix: self._render(f"table.{suffix}", **values) for suffix in ("md", "tex")}
            block.files["csv"] = csv.getvalue()
            return
        with matplotlib.rc_context(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
            matplotlib.style.use(["default", _HERE / "charts.mplstyle", {"font.family": FAMILY}])
            matplotlib.rcParams["svg.hashsalt"] = block.name  # Keeps its ids apart from other figures' on the page.
            sheet = Sheet(_first(figure, 96) if block.views else figure, self.results)
            KINDS[figure.kind](sheet)
            block.files = sheet.save(suffixes[-1:] if block.views else suffixes)
        if not block.views:
            block.sheet, block.choices = sheet, [choice[: len(block.menus)] for choice in sheet.groups]
            block.views = [block.files["svg"].decode()] if len(block.files["svg"]) > _LARGE_SVG_BYTES else []

    def define(self, texts: list[object], once: bool = True) -> dict[str, str]:
        """The meanings of the terms in these texts that the page has not yet given."""
        meanings, text = {}, "\n".join(map(str, texts))
        for term, entry in list(self.undefined.items()):
            if re.search(rf"(?<![\w.])(?:{entry.get('pattern', term)})(?!\w)", text, re.IGNORECASE):
                meanings[term] = (self.undefined.pop(term) if once else entry)["meaning"]
        return meanings

    def score(self, dataset: str, model: str | None) -> Record:
        """A model's value, low and high under the verdict's probe."""
        row = self.board.loc[dataset, model].tolist() if (dataset, model) in self.board.index else []
        return dict(zip(("value", "low", "high"), row, strict=False))

    def thumbnails(self) -> list[bytes]:
        """Where there are very many, they are made smaller to keep the page small."""
        originals = list(self.results.images.values())
        share = _THUMBNAIL_BYTES / max(1, sum(map(len, originals)))
        return originals if share >= 1 else [_shrink(contents, share) for contents in originals]


def _shrink(contents: bytes, share: float) -> bytes:
    picture, file = Image.open(io.BytesIO(contents)), io.BytesIO()
    side = max(48, round(1.2 * share**0.5 * max(picture.size)))
    picture.thumbnail((side, side))
    picture.save(file, "JPEG", quality=60, optimize=True)
    return file.getvalue()


def _first(figure: Figure, most: int | None = None) -> Figure:
    """The figure as its menus first show it."""
    return replace(figure, records=next(iter(choices(figure.records, figure.choose).values()), [])[:most])
