"""Text in charts: its width, and the font that a PDF embeds."""

import atexit
import shutil
import tempfile
from functools import cache
from pathlib import Path

import matplotlib
from fontTools import subset
from matplotlib.font_manager import fontManager
from matplotlib.ft2font import FT2Font

_FILE = str(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"))
_FONT = FT2Font(_FILE)
_FONT.set_size(100, 72)
_EAST_ASIAN = ["Noto Sans CJK JP", "Noto Sans CJK SC", "Hiragino Sans", "Microsoft YaHei", "Arial Unicode MS"]
FAMILY = ["DejaVu Sans", *(name for name in _EAST_ASIAN if name in fontManager.get_font_names())]
COMMON = frozenset([*map(chr, range(32, 256)), *"\n…✓✗→\N{EN DASH}"])


@cache
def _ems(character: str) -> float:
    known = _FONT.get_char_index(ord(character))
    return _FONT.load_char(ord(character)).linearHoriAdvance / 65536 / 100 if known else 1.0


def text_width(text: str, size: float = 10) -> float:
    return size * sum(map(_ems, text))


def shorten(text: str, room: float, size: float = 10) -> str:
    """The text on one line, less its middle if it does not fit: names differ most at their ends."""
    text = "".join(character if character.isprintable() else " " for character in text)
    short, kept = text, min(len(text), int(room))
    while kept > 0 and text_width(short, size) > room:
        kept -= 1
        short = f"{text[: kept - kept // 2]}…{text[len(text) - kept // 2 :]}"
    return short


@cache
def small_font() -> Path:
    """The font cut to the `COMMON` characters. Embedding from the whole font would double the cost of a PDF."""
    options = subset.Options(drop_tables=["GSUB", "GPOS", "GDEF", "MATH", "FFTM", "kern"], hinting=False)
    subsetter, path = subset.Subsetter(options), Path(tempfile.mkdtemp(), "font.ttf")
    atexit.register(shutil.rmtree, path.parent, ignore_errors=True)
    subsetter.populate(text="".join(COMMON))
    with subset.load_font(_FILE, options) as font:
        subsetter.subset(font)
        font.save(path)
    return path
