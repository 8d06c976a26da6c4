"""The colour and marker that stand for each model."""

from itertools import cycle
from typing import NamedTuple

# The page's style sheet finds these by value, to replace them in the dark theme.
INK, MUTED, WASH = "#1d2530", "#5d6877", "#f2f5f8"
SIGNS = {True: ("✓ ", "#00795a"), False: ("✗ ", "#b34700"), None: ("", MUTED)}

# Okabe and Ito's colour-blind-safe set without its yellow, then three more. All show on white and on dark grey.
COLOURS = ["#1f83c4", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#8266d4", "#999933", "#c43d6b"]
# Eight markers and nine colours give 72 models a pair each. The page writes them as characters.
MARKERS = {"o": "●", "s": "■", "^": "▲", "D": "◆", "v": "▼", "P": "✚", "X": "✖", "*": "★"}


class Style(NamedTuple):
    colour: str
    marker: str

    @property
    def symbol(self) -> str:
        return MARKERS[self.marker] + "\N{VARIATION SELECTOR-15}"  # Never as an emoji.


def styles(models: list[str], names: list[str]) -> dict[str, Style]:
    """Each model's style. One other name is grey, and several take the styles after the models'."""
    others = [name for name in dict.fromkeys(names) if name not in models]
    known = dict(zip([*models, *others], map(Style, cycle(COLOURS), cycle(MARKERS)), strict=False))
    return known | {others[0]: Style("#7b8594", "o")} if len(others) == 1 else known
