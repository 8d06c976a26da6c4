"""The questions that a study can ask, one a file. Each measures; its twin in `describe` turns the rows into words."""

from replens.analyses.analysis import Analysis
from replens.analyses.findings import Findings, Missing, Standout
from replens.analyses.fit import Fit, fits_of
from replens.analyses.trial import Trial

__all__ = ["Analysis", "Findings", "Fit", "Missing", "Standout", "Trial", "fits_of"]
