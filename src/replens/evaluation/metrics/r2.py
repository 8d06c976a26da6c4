"""The coefficient of determination."""

import numpy as np

from replens.core import registry
from replens.core.errors import InputError, listing
from replens.evaluation.metric import FEW_CLASSES, Measured, Metric, has_label, mean_of, mean_over_labels, scored_labels
from replens.evaluation.outputs import Answers
from replens.evaluation.target import Target
from dataclasses import replace
from math import inf
from scipy.special import gammaln


@registry.metrics.register("r2")
class R2(Metric):
    """The share of the target's variance that is explained."""

    title = "R²"
    tasks = ("regress",)
    limits = (-inf, 1.0)

    def measure(self, truth: Target, answers: Answers) -> Measured:
        if np.ptp(truth.values) == 0:
            raise InputError(f"All of these images have the same {truth.name}, so R² is undefined on them.")
        errors = np.square(truth.values - answers.predicted)
        spreads = np.square(truth.values - truth.values.mean())
        unexplained = errors.mean() / spreads.mean()
        return Measured(float(1 - unexplained), (unexplained * spreads - errors) / spreads.mean())
