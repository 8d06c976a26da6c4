"""How early a query finds the other images of its class."""

import numpy as np

from replens.core import registry
from replens.evaluation.metric import Measured, Metric, mean_of
from replens.evaluation.outputs import Answers
from replens.evaluation.target import Target


@registry.metrics.register("map")
class MeanAveragePrecision(Metric):
    """The mean over queries of the precision at each image of the query's class."""

    title = "mAP"
    tasks = ("retrieve",)
    mutual_inflation = 3.2

    def measure(self, truth: Target, answers: Answers) -> Measured:
        return mean_of(answers.need("average_precision"))

    def at_random(self, relevant: np.ndarray, size: np.ndarray) -> np.ndarray:
        mean_reciprocal = np.cumsum(1 / np.arange(1, size.max() + 1))[size - 1] / size
        others = (relevant - 1) / np.maximum(size - 1, 1)
        return others + (1 - others) * mean_reciprocal


@registry.metrics.register("recall1")
class Recall1(Metric):
    """The share of queries whose nearest image is of their class."""

    title = "recall at 1"
    tasks = ("retrieve",)
    format = "percent"
    mutual_inflation = 1.45
    _depth = 1

    def measure(self, truth: Target, answers: Answers) -> Measured:
        return mean_of(answers.need("first_hit") <= self._depth)

    def at_random(self, relevant: np.ndarray, size: np.ndarray) -> np.ndarray:
        misses = [1 - relevant / np.maximum(size - seen, relevant) for seen in range(self._depth)]
        return 1 - np.prod(misses, axis=0)


@registry.metrics.register("recall5")
class Recall5(Recall1):
    """The share of queries with an image of their class among the nearest five."""

    title = "recall at 5"
    mutual_inflation = 1.3
    _depth = 5
