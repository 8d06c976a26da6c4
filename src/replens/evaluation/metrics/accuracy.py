"""The share of images whose class is the first guess, or among the first five."""

from replens.core import registry
from replens.core.errors import InputError
from replens.evaluation.metric import Measured, Metric, mean_of
from replens.evaluation.outputs import Answers
from replens.evaluation.target import Target


@registry.metrics.register("top1")
class Top1(Metric):
    """The share of images whose class is predicted."""

    title = "accuracy"
    tasks = ("classify",)
    counts = True
    format = "percent"

    def measure(self, truth: Target, answers: Answers) -> Measured:
        return mean_of(answers.predicted == truth.values)


@registry.metrics.register("top5")
class Top5(Metric):
    """The share of images whose class is among the five likeliest."""

    title = "top-5 accuracy"
    tasks = ("classify",)
    counts = True
    format = "percent"

    def measure(self, truth: Target, answers: Answers) -> Measured:
        return mean_of((answers.need("ranked") == truth.values[:, None]).any(1))

    def check(self, target: Target) -> None:
        if not self.worth_showing(target):
            raise InputError(f"With {len(target.names)} classes top-5 is always right. Use top1.")

    def worth_showing(self, target: Target) -> bool:
        return len(target.names) > 5
