"""One function for each kind of figure, which draws its records on a sheet."""

import io
import math
import re
import textwrap

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from matplotlib.transforms import Bbox
from PIL import Image, ImageOps

from replens.core.section import Figure, Record
from replens.report.formats import grouped, is_number, show, show_estimate
from replens.report.lettering import shorten, text_width
from replens.report.palette import COLOURS, INK, MUTED, SIGNS, WASH, Style
from replens.report.scales import column, set_scale, value_axis
from replens.report.sheet import WIDTH, Sheet

FEW = 10
"""The most models that a panel gives room, a band or a name each."""


def _markers(sheet: Sheet, axes: Axes, name: str, x: np.ndarray, y: np.ndarray, size: float, line: str = "") -> None:
    colour, marker = sheet.styles[name]
    axes.plot(x, y, color=colour, marker=marker, markersize=size, linestyle=line, zorder=3, gid=sheet.series(name))


def _subject(figure: Figure) -> str:
    """What an unlabelled axis runs over, going by a title such as "Accuracy by layer"."""
    match = re.search(r"\b(?:by|the) (\w+)", figure.title)
    return match[1] if match else ""


def intervals(sheet: Sheet) -> None:
    """A row for each model. A few have their names above their lines, and many have them at the side."""
    figure, style, rows = sheet.figure, sheet.figure.formats.get("value"), max(map(len, sheet.groups.values()))
    roomy = rows <= FEW
    longest = max(text_width(name, 9.5) for name in grouped(figure.records, "model"))
    pitch, left, right = (38, 12, 14) if roomy else (14, min(longest + 8, 180), 46)
    spare = 14 / pitch if figure.levels else 0
    for axes, records in sheet.panels(max(WIDTH, left + 220), (rows + spare) * pitch, left, right=right):
        label = shorten(figure.x_label or figure.y_label or figure.title, 240)
        axes.set(yticks=[], ylim=(rows + spare, 0), xlabel=label)
        value_axis(sheet, axes, "x", "value")
        beside = axes.get_yaxis_transform()
        for row, record in enumerate(records):
            name, text = str(record["model"]), show(record["value"], style)
            x, y = column([record], "value"), np.array([row + (0.72 if roomy else 0.5)])
            if record.get("mark"):
                axes.axhspan(row + 0.04, row + 0.96, color=WASH, linewidth=0, zorder=0)
            axes.plot(column([record], "low", "high"), [*y, *y], color=sheet.styles[name].colour, linewidth=2)
            _markers(sheet, axes, name, x, y, 8 if roomy else 6)
            if roomy:
                axes.text(0.015, row + 0.42, shorten(name, 250), transform=beside)
                axes.text(0.985, row + 0.42, text, transform=beside, ha="right")
            else:
                axes.text(-0.03, row + 0.75, shorten(name, left - 7, 9.5), transform=beside, ha="right", size=9.5)
                axes.text(1.03, row + 0.75, text, transform=beside, size=9.5)
            sheet.add_tips(axes, x, y, [f"{name}\n{show_estimate(record, style)}"])


def bars(sheet: Sheet) -> None:
    """A row for each category, with a bar for each model, or a marker where there are many."""
    figure, style = sheet.figure, sheet.figure.formats.get("value")
    categories, names = list(grouped(figure.records, "category")), list(grouped(figure.records, "model"))
    left, rows = min(130, max(map(text_width, categories)) + 10), np.arange(len(categories))
    thickness, pitch = (0.72 / len(names), 7 * len(names) + 11) if len(names) <= FEW / 2 else (0, 22)
    for axes, records in sheet.panels(WIDTH, pitch * len(rows), left):
        axes.set_yticks(rows, [shorten(category, left - 8) for category in categories])
        label = shorten(figure.y_label or figure.x_label or figure.title, WIDTH - left - 20)
        axes.set(ylim=(len(rows) - 0.5, -0.5), xlabel=label)
        value_axis(sheet, axes, "x", "value", 0)
        for name, own in grouped(records, "model").items():
            x, y = column(own, "value"), np.array([categories.index(str(record["category"])) for record in own])
            y = y + (names.index(name) - (len(names) - 1) / 2) * thickness
            if thickness:
                axes.barh(y, np.nan_to_num(x), 0.9 * thickness, color=sheet.styles[name].colour)
                axes.hlines(y, column(own, "low"), column(own, "high"), INK, linewidth=0.8)
            else:
                _markers(sheet, axes, name, x, y, 6)
            sheet.legend[name] = sheet.styles[name]
            texts = [f"{name}\n{record['category']}: {show_estimate(record, style)}" for record in own]
            sheet.add_tips(axes, x, y, texts, name)


def plane(sheet: Sheet) -> None:
    """The kinds that plot y against x. Panels share y; x is names, or else numbers on each panel's own scale."""
    figure, field = sheet.figure, "value" if sheet.figure.kind == "lines" else "y"
    width, height = 420 if figure.headline else WIDTH, 236 if figure.diagonal or figure.headline else 200
    for axes, records in sheet.panels(width, height, 58, right=18):
        x_label = figure.x_label or _subject(figure) or str(records[0].get("panel") or "x")
        y_label = figure.y_label or figure.title
        axes.set(xlabel=shorten(x_label, width - 70), ylabel=shorten(y_label, height + 12))
        names = list(grouped(records, "x")) if any(isinstance(record["x"], str) for record in records) else []
        both = column(figure.records, "x", field) if figure.diagonal else np.array([])
        if names:
            labels = [shorten(name, 80) for name in names]
            stride = math.ceil((max(map(text_width, labels)) + 4) * len(names) / (width - 76))
            axes.set(xlim=(-0.5, len(names) - 0.5), xticks=range(0, len(names), stride), xticklabels=labels[::stride])
        else:
            whole = all(isinstance(record["x"], int) for record in records)
            style = figure.formats.get("x", "integer" if whole else None)
            set_scale(axes, "x", np.r_[column(records, "x"), both], style, figure.log_x)
        value_axis(sheet, axes, "y", field, *both)
        if figure.diagonal:
            axes.plot(axes.get_xlim(), axes.get_xlim(), color=MUTED, linestyle="--", linewidth=1)
        series = grouped(records, "model")
        for name, own in series.items():
            x = np.array([names.index(str(record["x"])) for record in own]) if names else column(own, "x")
            texts = [
                f"{name}\n{x_label}: {show(record['x'], figure.formats.get('x'))}\n"
                f"{y_label}: {show_estimate(record, figure.formats.get(field), field)}"
                for record in own
            ]
            sheet.add_tips(axes, x, column(own, field), texts, name)
            _draw_series(sheet, axes, name, x, own, len(series) <= FEW)
        if figure.kind in ("lines", "curves") or (figure.kind == "scatter" and not _name_points(axes, records)):
            sheet.legend |= {name: sheet.styles[name] for name in series if name}


def _draw_series(sheet: Sheet, axes: Axes, name: str, x: np.ndarray, records: list[Record], roomy: bool) -> None:
    y, low, high, value = (column(records, field) for field in ("y", "low", "high", "value"))
    colour, gid = sheet.styles[name].colour, sheet.series(name)
    match sheet.figure.kind:
        case "lines":
            order = np.argsort(x, kind="stable")
            if roomy and np.isfinite(low).any():
                axes.fill_between(x[order], low[order], high[order], color=colour, alpha=0.13, linewidth=0, gid=gid)
            _markers(sheet, axes, name, x[order], value[order], 5.5 if len(x) <= 30 else 2, line="-")
        case "curves":
            axes.plot(x, y, color=colour, gid=gid)
        case "points":
            _cloud(axes, records, colour if name else COLOURS[0])
        case "scatter":
            axes.plot(np.repeat(x, 3), np.c_[low, high, y * np.nan].ravel(), color=colour, alpha=0.45, gid=gid)
            _markers(sheet, axes, name, x, y, 8)
            if any(record.get("mark") for record in records):
                axes.lines[-1].set_zorder(4)
                axes.plot(x, y, "o", markersize=16, fillstyle="none", markeredgewidth=1.2, color=INK, zorder=4)


def _name_points(axes: Axes, records: list[Record]) -> bool:
    """Give each name, or among many only the pick's, the first free place round its point. True if all have one."""
    records = sorted(records, key=lambda record: not record.get("mark"))
    places = axes.transData.transform(np.c_[column(records, "x"), column(records, "y")]) - axes.bbox.min
    taken = [Bbox.from_bounds(x - 5, y - 5, 10, 10) for x, y in places]
    frame = Bbox.from_bounds(-4, -4, axes.bbox.width + 12, axes.bbox.height + 12)
    for record, (x, y) in zip(records if len(records) <= FEW else records[:1], places, strict=False):
        name = shorten(str(record["model"]), 200)
        for across, up in [(11, -3), (-11, -3), (4, 10), (-4, 10), (4, -17), (-4, -17), (4, 21), (-4, -28)]:
            box = Bbox.from_bounds(x + across - text_width(name) * (across < 0), y + up - 2, text_width(name), 11)
            if frame.contains(*box.min) and frame.contains(*box.max) and not box.count_overlaps(taken):
                side = "left" if across > 0 else "right"
                axes.annotate(name, (x + across, y + up), xycoords="axes points", size=10, ha=side)
                taken.append(box)
                break
    return len(taken) == 2 * len(records)


def _cloud(axes: Axes, records: list[Record], colour: str) -> None:
    """Dots as one path of round-ended strokes, which is a quarter of the size of as many markers."""
    places = np.c_[column(records, "x"), column(records, "y")]
    places = places[np.isfinite(places).all(axis=1)]
    ends = places + np.array([np.ptp(axes.get_xlim()) / 5000, 0])  # Some viewers skip a stroke of no length.
    path = Path(np.c_[places, ends].reshape(-1, 2), [Path.MOVETO, Path.LINETO] * len(places))
    axes.add_artist(PathPatch(path, fill=False, edgecolor=colour, linewidth=3.6, capstyle="round", alpha=0.75))


def embedding_map(sheet: Sheet) -> None:
    """Clouds in true proportion, coloured by label. Past nine labels, colours repeat and hovering tells them apart."""
    labels = sorted(grouped(sheet.figure.records, "label"), key=lambda label: (len(label) * label.isdigit(), label))
    colours = {label: COLOURS[index % len(COLOURS)] for index, label in enumerate(labels)}
    if 1 < len(labels) <= len(COLOURS):
        sheet.legend = {label: Style(colour, "o") for label, colour in colours.items()}
    for axes, records in sheet.panels(270, 240, 20, 22, 10):
        x, y = np.nan_to_num(column(records, "x")), np.nan_to_num(column(records, "y"))
        reach = 0.53 * max(np.ptp(x), np.ptp(y), 1e-6 * np.abs([*x, *y, 1e-3]).max()) * np.array([-1, 1])
        axes.set(xlim=(x.min() + x.max()) / 2 + reach, ylim=(y.min() + y.max()) / 2 + reach, xticks=[], yticks=[])
        axes.set_xlabel(shorten(sheet.figure.x_label or "first direction (no unit)", 240))
        axes.set_ylabel(shorten(sheet.figure.y_label or "second direction (no unit)", 240))
        texts = [show(record.get("label", ""), "text") for record in records]
        sheet.add_tips(axes, x, y, texts)
        for colour in COLOURS[: len(labels)]:
            _cloud(
                axes, [each for each, text in zip(records, texts, strict=True) if colours.get(text) == colour], colour
            )


def heatmap(sheet: Sheet) -> None:
    """Panels share one colour scale. Cells hold their values where those fit; otherwise a colour bar is drawn."""
    figure, style = sheet.figure, sheet.figure.formats.get("value")
    values = [record["value"] for record in figure.records if is_number(record["value"])] or [0]
    shades, norm = colormaps["Blues"], Normalize(min(values) - 0.15 * np.ptp(values), max(values))
    down, across = (max(len(grouped(own, field)) for own in sheet.groups.values()) for field in ("row", "column"))
    row_room = min(175, max(map(text_width, grouped(figure.records, "row"))) + 1)
    column_room = min(175, max(map(text_width, grouped(figure.records, "column"))) + 1)
    written = across <= 16
    cell = float(np.clip((WIDTH - row_room - 38) / across, 38 if written else 13, 60))
    angle = 0 if column_room < cell - 2 else 30 if written else 60
    left = max(row_room + 26, math.cos(math.radians(angle)) * column_room - cell / 2 + 8)
    height, bottom = down * (28 if written and down <= FEW else 14), math.sin(math.radians(angle)) * column_room + 40
    right = max(12, 250 - left - across * cell) if written else 62
    for axes, records in sheet.panels(left + across * cell + right, height, left, bottom, right):
        rows, columns = list(grouped(records, "row")), list(grouped(records, "column"))
        y = np.array([rows.index(str(record["row"])) for record in records])
        x = np.array([columns.index(str(record["column"])) for record in records])
        grid = np.full((len(rows), len(columns)), np.nan)
        grid[y, x] = column(records, "value")
        image = axes.imshow(grid, shades, norm, aspect="auto", interpolation="none")
        sheet.add_tips(
            axes, x, y, [f"{each['row']}\n{each['column']}\n{show_estimate(each, style)}" for each in records]
        )
        for row, place in np.argwhere(np.isfinite(grid)) if written else []:
            text, colour = show(grid[row, place], style), "#ffffff" if norm(grid[row, place]) > 0.6 else "#111111"
            axes.text(place, row, shorten(text, cell + 4), color=colour, size=9.5, ha="center", va="center")
        labels, side = [shorten(name, column_room) for name in columns], "right" if angle else "center"
        axes.set_xticks(range(len(columns)), labels, rotation=angle, ha=side, rotation_mode="anchor")
        axes.set_yticks(range(len(rows)), [shorten(name, row_room) for name in rows])
        for axis, label, names in [(axes.xaxis, figure.x_label, columns), (axes.yaxis, figure.y_label, rows)]:
            guess = "model" if set(names) <= set(sheet.models) else _subject(figure) or "name"
            axis.set_label_text(shorten(label or guess, across * cell + 40 if axis is axes.xaxis else height + 30))
        if not written:
            bar = axes.inset_axes((1 + 8 / (across * cell), 0, 9 / (across * cell), min(1, 200 / height)))
            sheet.canvas.colorbar(image, bar, format=lambda value, _: show(float(value), style))


def images(sheet: Sheet) -> None:
    """A contact sheet of the pictures, eight to a line. The page lays out its own."""
    strips = [_lines_of_eight(records) for records in sheet.groups.values()]
    longest = max(len(own) for strip in strips for _, own in strip)
    width, height = max(3, longest) * 100, max(map(len, strips)) * 144
    for (axes, _), strip in zip(sheet.panels(width + 8, height, 4, 4, 4), strips, strict=True):
        mosaic = Image.new("RGB", (width, height), "white")
        for top, (name, own) in zip(range(0, height, 144), strip, strict=False):
            axes.text(0, top + 12, shorten(name, width, 11))
            for left, record in zip(range(0, width, 100), own, strict=False):
                if record["image"] in sheet.images:
                    picture = Image.open(io.BytesIO(sheet.images[record["image"]])).convert("RGB")
                    mosaic.paste(ImageOps.pad(picture, (96, 96), color="white"), (left, top + 17))
                sign, colour = SIGNS[record.get("mark")]
                lines = textwrap.wrap(f"{sign}{record.get('caption', '')}", 21, max_lines=3, placeholder="…")
                caption = "\n".join(shorten(line, 98, 8) for line in lines)
                axes.text(left, top + 115, caption, color=colour, size=8, va="top")
        axes.imshow(mosaic, aspect="auto", interpolation="none")
        axes.set_axis_off()


def _lines_of_eight(records: list[Record]) -> list[tuple[str, list[Record]]]:
    rows = grouped(records, "row").items()
    return [(name, own[start : start + 8]) for name, own in rows for start in range(0, len(own), 8)]


KINDS = {"intervals": intervals, "bars": bars, "heatmap": heatmap, "map": embedding_map, "images": images}
KINDS |= dict.fromkeys(["scatter", "lines", "curves", "points"], plane)
