"""The questions that a study can ask, one a file. Each measures; its twin in `describe` turns the rows into words."""

from replens.analyses.analysis import Analysis
from replens.analyses.findings import Findings, Missing
from replens.analyses.fit import Fit
from replens.analyses.trial import Trial

__all__ = ["Analysis", "Findings", "Fit", "Missing", "Trial"]
