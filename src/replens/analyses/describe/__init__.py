"""Each analysis's sentences and figures, as pure functions of its rows, so that they cannot disagree with the table."""

from replens.analyses.describe.evidence import Evidence, Heading

__all__ = ["Evidence", "Heading"]
