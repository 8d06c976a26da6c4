"""Names for files and anchors."""

import re
import unicodedata
from collections import Counter

_WINDOWS_DEVICES = ["con", "prn", "aux", "nul", *(f"{port}{digit}" for port in ("com", "lpt") for digit in range(10))]


class Slugs:
    """Hands out names of lower-case ASCII letters, digits and hyphens, never the same one twice."""

    def __init__(self) -> None:
        self.uses = Counter(_WINDOWS_DEVICES)

    def new(self, *parts: str) -> str:
        plain = (unicodedata.normalize("NFKD", part).encode("ascii", "ignore").decode()[:60] for part in parts)
        slug = "-".join(re.findall("[a-z0-9]+", " ".join(plain).lower().replace("'", ""))) or "untitled"
        self.uses[slug] += 1
        # No first use has two hyphens together, so a repeat cannot meet one.
        return slug if self.uses[slug] == 1 else f"{slug}--{self.uses[slug]}"
