"""A table file as text cells: CSV, Excel, JSON and plain lists, as spreadsheets and people save them."""

import csv
import json
import re
import zipfile
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from io import StringIO
from itertools import zip_longest
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyarrow import csv as arrow_csv

from replens.core.cells import categories, is_number
from replens.core.errors import InputError, listing
from replens.datasets.decode import SUFFIXES
from replens.datasets.labels import is_label_name
from replens.datasets.names import plain, words
from replens.datasets.splits import split_in
from replens.datasets.table import PATH_NAMES, as_text, columns_called
from replens.datasets.tree import is_image

NamesFile = Callable[[str], bool]

_PATH_THEN_REST = re.compile(rf"(.*?(?:{'|'.join(map(re.escape, SUFFIXES))}))\s+(.*)", re.IGNORECASE)
_HEADINGS = *PATH_NAMES, "id", "split", "label"
_TOTALS = "total", "totals", "grandtotal", "sum"
_WITH_POINT = re.compile(r"[+-]?([1-9]\d{0,2}(,\d{3})+|\d+)(\.\d+)?")
_WITH_COMMA = re.compile(r"[+-]?([1-9]\d{0,2}([.\s]\d{3})+|\d+)(,\d+)?")
_BETWEEN_THOUSANDS = "[. \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]"
_FIRST_ROWS = 30
_MOST_WORKBOOK_BYTES = 1 << 30


def read_table(path: Path, names_file: NamesFile) -> pd.DataFrame:
    """Every cell as text, indexed by line. `names_file` tells an id from a heading, and so finds the header."""
    suffix = path.suffix.lower()
    if suffix == ".xlsx":
        return _workbook(path, names_file)
    if suffix == ".parquet":
        return pd.read_parquet(path).apply(as_text)
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it again as 'CSV UTF-8'.") from error
    if suffix in (".json", ".jsonl", ".ndjson"):
        return _records(path, text)
    lines = list(filter(str.strip, text[:100_000].splitlines()))[:_FIRST_ROWS]
    if not lines:
        return pd.DataFrame()
    separator = _separator(lines)
    cells = _delimited(path, text, separator, lines[0]) if separator else _spaced(text, names_file)
    return _under_header(cells, path, names_file, expects_commas=separator == ";")


def _separator(lines: list[str]) -> str | None:
    """The one that gives familiar headings, or else divides the most lines alike; None if none divides half of them."""
    lines = [line for line in lines if not line.startswith(("# ", "sep="))] or lines
    scores = {}
    for separator in "\t;,|":
        rows = [row for row in csv.reader(lines, delimiter=separator, skipinitialspace=True) if len(row) > 1]
        widths = Counter(map(len, rows))
        headings = max((len(columns_called(row, _HEADINGS)) for row in rows), default=0)
        scores[separator] = headings, len(rows), max(widths.values(), default=0)
    best = max(scores, key=scores.__getitem__)
    headings, divided, _ = scores[best]
    return best if headings or divided >= len(lines) / 2 else None


def _delimited(path: Path, text: str, separator: str, first_line: str) -> pd.DataFrame:
    """Arrow is many times as fast as `csv`, but takes only even rows with well-formed quotes."""
    are_quotes_paired = text.count('"') % 2 == 0
    if are_quotes_paired and f'{separator} "' not in text:
        with suppress(pa.ArrowInvalid):
            types = dict.fromkeys(map(str, range(first_line.count(separator) + 1)), pa.string())
            table = arrow_csv.read_csv(
                pa.py_buffer(text.encode()),
                arrow_csv.ReadOptions(column_names=list(types)),
                arrow_csv.ParseOptions(delimiter=separator, ignore_empty_lines=False, newlines_in_values='"' in text),
                arrow_csv.ConvertOptions(column_types=types),
            )
            return table.to_pandas().rename(columns=int)
    reader = csv.reader(StringIO(text), delimiter=separator, skipinitialspace=True, strict=not are_quotes_paired)
    try:
        return pd.DataFrame(dict(enumerate(zip_longest(*reader, fillvalue=""))))
    except csv.Error as error:
        raise InputError(f"{path} is not valid CSV on line {reader.line_num}: {error}. Check its quotes.") from error


def _spaced(text: str, names_file: NamesFile) -> pd.DataFrame:
    """Lines such as `path`, `path label` or `id 3 1 2`. A path or a label may itself hold spaces."""
    lines = {row: line.strip() for row, line in enumerate(text.split("\n")) if line.strip() and line[0] != "#"}
    sample = list(lines.values())[-_FIRST_ROWS:]
    if not any(" " in line for line in sample) or any(names_file(line.strip('"')) for line in sample):
        return pd.DataFrame({0: [line.strip('"') for line in lines.values()]}, list(lines))
    rows = []
    for line in lines.values():
        match = _PATH_THEN_REST.fullmatch(line)
        rows.append(list(match.groups()) if match else line.split(maxsplit=1))
    # What follows the path is one label, unless a header or a number at the end of each line says that it is columns.
    rests = [row[-1].split() for row in rows[-_FIRST_ROWS:]]
    rests = rests[2:] or rests  # the first two may be a count and a header
    are_columns, widths = all(is_number(rest[-1]) or split_in(rest[-1]) for rest in rests), set(map(len, rests))
    header = next((" ".join(row).split() for row in rows[:2] if len(row) > 1 and not is_image(row[0])), [])
    if columns_called(header[:1], PATH_NAMES):
        widths, are_columns = {len(header) - 1}, True
    elif match and widths == {len(header)}:  # CelebA and R give the paths no heading
        rows = [row if is_image(row[0]) or len(row) < 2 else ["path", " ".join(row)] for row in rows]
    if are_columns and len(widths) == 1:
        rows = [[row[0], *" ".join(row[1:]).split(maxsplit=max(widths) - 1)] for row in rows]
    return pd.DataFrame(dict(enumerate(zip_longest(*rows))), list(lines))


def _workbook(path: Path, names_file: NamesFile) -> pd.DataFrame:
    """The sheet that lists images, or one sheet for each split."""
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
    except zipfile.BadZipFile as error:
        raise InputError(f"{path} is not a whole Excel workbook, or has a password. Save it again.") from error
    if size > _MOST_WORKBOOK_BYTES:
        raise InputError(f"{path} unpacks to {size:,} bytes, and the limit is 1 GiB. Save the sheet as CSV.")
    sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="openpyxl")
    sheets = {name: cells.astype(str) for name, cells in sheets.items() if len(cells)}
    listing_images = [name for name, cells in sheets.items() if _first_image(cells, names_file) is not None]
    frames = {name: _under_header(sheets[name], path, names_file) for name in listing_images or list(sheets)[:1]}
    if len(frames) < 2:
        return next(iter(frames.values()), pd.DataFrame())
    if not all(map(split_in, frames)):
        raise InputError(f"The sheets {listing(map(repr, frames))} of {path} all list images. Save one as CSV.")
    return pd.concat(frame.assign(split=name) for name, frame in frames.items())


def _records(path: Path, text: str) -> pd.DataFrame:
    """JSON lines, a list of objects, or an object that gives each image its label or its own object."""
    try:
        if text.lstrip().startswith("[") or path.suffix.lower() == ".json":
            data = json.loads(text)
        else:
            data = [json.loads(line) for line in text.split("\n") if line.strip()]
    except json.JSONDecodeError as error:
        raise InputError(f"{path} is not valid JSON: {error.msg} in {error.doc[:80]!r}.") from error
    if isinstance(data, dict):
        data = [{"path": key} | (value if isinstance(value, dict) else {"label": value}) for key, value in data.items()]
    if not isinstance(data, list) or not all(isinstance(record, dict) for record in data):
        raise InputError(f"{path} is no table. Expected one JSON object for each image.")
    frame = pd.DataFrame(data, pd.RangeIndex(1, len(data) + 1, name="record"), dtype=object)
    return frame.apply(as_text) if len(frame) else frame


def _first_image(cells: pd.DataFrame, names_file: NamesFile) -> int | None:
    """The position of the first row that names an image, by its suffix if any does."""
    rows = cells.head(_FIRST_ROWS).fillna("").to_numpy().tolist()
    for test in is_image, names_file:
        for position, row in enumerate(rows):
            is_header = test is names_file and columns_called(row, _HEADINGS)
            if not is_header and any(test(cell) for cell in row if cell):
                return position
    return None


def _under_header(cells: pd.DataFrame, path: Path, names_file: NamesFile, expects_commas: bool = False) -> pd.DataFrame:
    """The rows below the header, without spaces round their cells and without blank rows."""
    cells = pd.DataFrame({i: column.str.strip().str.rstrip("\0") for i, column in cells.fillna("").items()})
    cells = cells.where(cells != "").dropna(how="all")
    if len(cells) and plain(cells.iloc[-1].dropna().iloc[0]) in _TOTALS:
        cells = cells.iloc[:-1]
    cells.index = pd.Index(cells.index + 1, name="line")
    rows = cells.head(_FIRST_ROWS).fillna("").to_numpy().tolist()
    above = rows[: _first_image(cells, names_file)]
    scores = [(_familiar(row), sum(map(bool, row))) for row in above]
    if not above or (max(scores)[0] == 0 and all(row[0].startswith("#") or is_number(row[0]) for row in above)):
        frame = _headerless(cells.iloc[len(above) :].dropna(axis=1, how="all"), names_file)
        return frame.rename(columns={"label": "partition"}) if "partition" in words(path.stem) else frame
    start = scores.index(max(scores))
    header, body = rows[start], cells.iloc[start + 1 :]
    width = max(i for i, name in enumerate(header) if name) + 1
    extra = body.iloc[:, width:].notna()
    if extra.any(axis=None) and not extra.iloc[:, 0].all():
        line = extra.any(axis=1).idxmax()
        raise InputError(
            f"Line {line} of {path} has {body.loc[line].last_valid_index() + 1} cells, but the header has {width}: "
            f"{listing(header[:width])}. Put double quotes round a value that holds the separator."
        )
    kept = [i for i, name in enumerate(header) if name or body[i].notna().any()]
    is_header_again = (body[kept[0]] == header[kept[0]]) & (body[kept[-1]] == header[kept[-1]])  # joined files
    body = body[~is_header_again]
    frame = pd.DataFrame({i: _plain_numbers(body[i], expects_commas) for i in kept})
    return frame.set_axis([header[i].lstrip("# ") or f"unnamed {i + 1}" for i in kept], axis=1)


def _familiar(row: list[str]) -> int:
    return len(columns_called(row, _HEADINGS)) + sum(map(is_label_name, row))


def _headerless(cells: pd.DataFrame, names_file: NamesFile) -> pd.DataFrame:
    """A list's first column of images is `path`, and its first column of classes is `label`."""
    head = cells.head(_FIRST_ROWS)
    names = {i: f"column {i + 1}" for i in cells}
    paths = [i for i in cells if any(map(is_image, head[i].dropna()))]
    paths = paths or [i for i in cells if any(map(names_file, head[i].dropna()))][:1]
    if len(paths) == 1:
        names[paths[0]] = "path"
    others = [i for i in cells if i not in paths and not all(map(split_in, head[i].dropna()))]
    after = [i for i in others if paths and i > paths[0]]
    is_row_number = bool(others) and not after and cells[others[-1]].is_unique and len(cells) > 2
    if others and not is_row_number:
        names[after[0] if after else others[-1]] = "label"
    return cells.rename(columns=names)


def _plain_numbers(column: pd.Series, expects_commas: bool) -> pd.Series:
    """A column of numbers such as 1,250.5 or 1.250,5, with decimal points and nothing between the thousands."""
    if not column.str.contains(",", regex=False).any():
        return column
    values = categories(column).dropna().unique().tolist()
    has_points, has_commas = (all(map(style.fullmatch, values)) for style in (_WITH_POINT, _WITH_COMMA))
    if has_points and not (has_commas and expects_commas):
        return column if has_commas else column.str.replace(",", "")  # 1,250 alone could be either
    could_be_lists = not expects_commas and set(",".join(values).split(",")) <= set(values)
    if has_commas and not could_be_lists:
        return column.str.replace(_BETWEEN_THOUSANDS, "", regex=True).str.replace(",", ".")
    return column
