"""The share of images whose class is the first guess, or among the first five."""

import numpy as np

from replens.core import registry
from replens.core.errors import InputError, listing
from replens.evaluation.metric import FEW_CLASSES, Measured, Metric, has_label, mean_of, mean_over_labels, scored_labels
from replens.evaluation.outputs import Answers
from replens.evaluation.target import Target
from dataclasses import replace
from math import inf
from scipy.special import gammaln


@registry.metrics.register("top1")
class Top1(Metric):
    """The share of images whose class is predicted."""

    title = "accuracy"
    tasks = ("classify",)
    format = "percent"

    def measure(self, truth: Target, answers: Answers) -> Measured:
        return mean_of(answers.predicted == truth.values)


@registry.metrics.register("top5")
class Top5(Metric):
    """The share of images whose class is among the five likeliest."""

    title = "top-5 accuracy"
    tasks = ("classify",)
    format = "percent"

    def measure(self, truth: Target, answers: Answers) -> Measured:
        return mean_of((answers.need("ranked") == truth.values[:, None]).any(1))

    def check(self, target: Target) -> None:
        if not self.worth_showing(target):
            raise InputError(f"With {len(target.names)} classes top-5 is always right. Use top1.")

    def worth_showing(self, target: Target) -> bool:
        return len(target.names) > 5
