"""What turns features into answers: a linear probe, or a gallery to search. Each is stored as plain arrays."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from replens.compute.cosines import unit_rows
from replens.compute.neighbors import top_k
from replens.core.features import Rows
from replens.evaluation import Head

COVERAGE = 0.9
"""The share of true numbers that a regression's `low` and `high` are meant to hold."""
NEIGHBORS = 5
_CALIBRATION_QUERIES = 4096

Arrays = Mapping[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class LinearHead:
    """Classes, labels or a number, from the linear probe."""

    probe: Head
    names: list[str]
    margin: float = 0.0
    """How far a regression's interval reaches to either side."""

    def answer(self, features: np.ndarray) -> pd.DataFrame:
        answers, names = self.probe.answer(features), np.array(self.names, object)
        if self.probe.task == "regress":
            numbers = answers.predicted
            low, high = numbers - self.margin, numbers + self.margin
            return pd.DataFrame({"prediction": numbers, "confidence": COVERAGE, "low": low, "high": high})
        if self.probe.task == "multilabel":
            lists = [json.dumps(list(names[row == 1]), ensure_ascii=False) for row in answers.predicted]
            table = pd.DataFrame({"prediction": lists, "confidence": answers.need("confidence").prod(axis=1)})
        else:
            table = pd.DataFrame({"prediction": names[answers.predicted], "confidence": answers.confidence})
        return table.join(pd.DataFrame(answers.probabilities, columns=[f"probability_{name}" for name in names]))

    def state(self) -> dict[str, np.ndarray]:
        numbers = {name: array for name, array in self.probe.state().items() if name != "task"}
        return numbers | {"margin": np.array([self.margin])}

    @classmethod
    def from_state(cls, state: Arrays, task: str, names: list[str]) -> Self:
        return cls(Head.from_state({**state, "task": np.array(task)}), names, state["margin"].item())


def interval_margin(errors: np.ndarray) -> float:
    """The conformal quantile of out-of-sample errors, which a new image's stays within with chance `COVERAGE`."""
    level = min(1.0, COVERAGE * (1 + 1 / errors.shape[-1]))
    return float(np.quantile(np.abs(errors), level, method="higher"))


@dataclass(frozen=True, eq=False)
class Gallery:
    """The labelled images, searched by cosine. The answer is the class of the nearest."""

    features: np.ndarray
    """Of unit length."""
    codes: np.ndarray
    names: list[str]
    ids: list[str]
    calibration: np.ndarray
    """The weights of `_evidence` whose sum is the log odds that the answer is right."""

    @classmethod
    def fit(cls, features: Rows, codes: np.ndarray, names: list[str], ids: list[str], groups: np.ndarray) -> Self:
        """Confidence is learnt from gallery images that search the images outside their own group."""
        gallery = cls(unit_rows(np.asarray(features)).numpy(), codes, names, ids, np.zeros(0))
        queries = np.random.default_rng(0).permutation(len(codes))[:_CALIBRATION_QUERIES]
        similarities, found = gallery._nearest(gallery.features[queries], groups[queries], groups)
        evidence, right = gallery._evidence(similarities, found), codes[found[:, 0]] == codes[queries]
        # One average query that is right and one that is wrong keep a gallery without mistakes from being certain.
        evidence, right = np.vstack([evidence, *2 * [evidence.mean(0)]]), np.append(right, [True, False])
        mean, spread = evidence.mean(0), evidence.std(0) + 1e-6
        fitted = LogisticRegression().fit((evidence - mean) / spread, right)
        weights = fitted.coef_[0] / spread
        return replace(gallery, calibration=np.append(weights, fitted.intercept_ - mean @ weights))

    def answer(self, features: np.ndarray) -> pd.DataFrame:
        similarities, found = self._nearest(features)
        confidence = expit(self._evidence(similarities, found) @ self.calibration[:-1] + self.calibration[-1])
        labels = np.array(self.names, object)[self.codes[found]]
        columns = {"prediction": labels[:, 0], "confidence": confidence.astype(np.float32)}
        for rank in range(found.shape[1]):
            columns[f"neighbor_{rank + 1}"] = [self.ids[row] for row in found[:, rank]]
            columns[f"label_{rank + 1}"] = labels[:, rank]
            columns[f"similarity_{rank + 1}"] = similarities[:, rank]
        return pd.DataFrame(columns)

    def state(self) -> dict[str, np.ndarray]:
        return {"gallery": self.features, "codes": self.codes, "calibration": self.calibration}

    @classmethod
    def from_state(cls, state: Arrays, names: list[str], ids: list[str]) -> Self:
        return cls(state["gallery"], state["codes"], names, ids, state["calibration"])

    def _nearest(
        self, features: np.ndarray, own_groups: np.ndarray | None = None, groups: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        k = min(NEIGHBORS, len(self.codes))
        similarities, found = top_k(features, self.features, k, query_groups=own_groups, gallery_groups=groups)
        return similarities.numpy().clip(-1, 1), found.numpy()

    def _evidence(self, similarities: np.ndarray, found: np.ndarray) -> np.ndarray:
        """The nearest image's similarity, its lead over another class, and the share of neighbours that agree."""
        agree = (self.codes[found] == self.codes[found[:, :1]]) & (found >= 0)
        rival = np.where(agree, similarities[:, -1:], similarities).max(axis=1)
        return np.column_stack([similarities[:, 0], similarities[:, 0] - rival, agree.mean(axis=1)]).astype(float)
