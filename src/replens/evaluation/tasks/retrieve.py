"""Finding the other images of a query's class."""

import numpy as np
import pandas as pd

from replens.core import registry
from replens.core.errors import InputError
from replens.evaluation.target import Target, Task, sole_column
from replens.evaluation.tasks.classify import read_classes


@registry.tasks.register("retrieve")
class Retrieve(Task):
    """Find the other images of a query's class."""

    probes = ("retrieval",)
    metrics = ("map", "recall1", "recall5")
    has_classes = True

    def read(self, columns: pd.DataFrame, name: str) -> Target:
        target = read_classes(self, sole_column(columns, self.name), name)
        if np.bincount(target.values[target.known]).max() < 2:
            raise InputError(
                f"No two images have the same {name}, so there is nothing to retrieve. "
                "Name another column with --label (label= in Python)."
            )
        return target
