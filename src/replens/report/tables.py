"""A table's columns, and the escaping that its Markdown and LaTeX templates use."""

import re

from replens.core.section import Figure
from replens.report.formats import MISSING, is_number

_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # These would be read as options of the `\\` before.
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", MISSING: "--"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


def columns(figure: Figure) -> dict[str, bool]:
    """Whether each column is numeric. The ends of an interval belong to their value's column."""
    fields = dict.fromkeys(field for record in figure.records for field in record)
    ends = {f"{field}_{end}" for field in fields for end in ("low", "high")}
    numeric = {field for field in fields if any(is_number(record.get(field)) for record in figure.records)}
    return {field: field in numeric and figure.formats.get(field) != "text" for field in fields if field not in ends}


def markdown(text: object) -> str:
    return re.sub(r"([\\`*_\[\]<>|$&~])", r"\\\1", " ".join(str(text).split()))


def latex(text: object) -> str:
    return " ".join(str(text).split()).translate(_LATEX)
