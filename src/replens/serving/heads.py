"""What turns features into answers: a linear probe, or a gallery to search.

A head's `arrays` are what is stored, `outputs` is its part of the ONNX graph, and `answer` gives the user's table.
"""

import json
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional

from replens.compute.cosines import unit_rows
from replens.compute.neighbors import top_k
from replens.core.features import Rows

COVERAGE = 0.9
"""The share of true numbers that a regression's `low` and `high` are meant to hold."""
_NEIGHBORS = 5
_CALIBRATION_QUERIES = 4096
_LOWEST_LOGIT = -1e30


@dataclass(frozen=True, eq=False)
class LinearHead:
    """Classes, labels or a number, decided as `evaluation.Head` decides them."""

    task: str
    names: list[str]
    arrays: dict[str, np.ndarray]
    """Those of `evaluation.Head`, and the `margin` that a regression's interval reaches to either side."""

    def outputs(self, features: Tensor) -> dict[str, Tensor]:
        stored = {name: torch.tensor(array, dtype=features.dtype) for name, array in self.arrays.items()}
        values = functional.linear(features, stored["coef"], stored["intercept"].clamp(_LOWEST_LOGIT))
        if self.task == "regress":
            return {"prediction": values[:, 0]}
        if self.task == "multilabel":
            chances = values.sigmoid()
            return {"prediction": (chances >= stored.get("thresholds", 0.5)).long(), "probabilities": chances}
        chances = values.softmax(1)
        if "thresholds" in stored:
            expected_code = (chances * torch.arange(len(self.names))).sum(1, keepdim=True)
            return {"prediction": (expected_code > stored["thresholds"]).long().sum(1), "probabilities": chances}
        return {"prediction": (values + stored["offsets"]).argmax(1), "probabilities": chances}

    def answer(self, features: np.ndarray) -> pd.DataFrame:
        outputs = self.outputs(torch.tensor(features, dtype=torch.float64))
        predicted, names = outputs["prediction"].numpy(), np.array(self.names, object)
        if self.task == "regress":
            low, high = predicted - self.arrays["margin"], predicted + self.arrays["margin"]
            return pd.DataFrame({"prediction": predicted, "confidence": COVERAGE, "low": low, "high": high})
        chances = outputs["probabilities"].float().numpy()
        if self.task == "multilabel":
            prediction = [json.dumps(list(names[row == 1]), ensure_ascii=False) for row in predicted]
            confidence = np.where(predicted, chances, 1 - chances).prod(axis=1)
        else:
            prediction, confidence = list(names[predicted]), chances[np.arange(len(chances)), predicted]
        table = pd.DataFrame({"prediction": prediction, "confidence": confidence})
        return table.join(pd.DataFrame(chances, columns=[f"probability_{name}" for name in names]))


def interval_margin(errors: np.ndarray) -> float:
    """The conformal quantile of out-of-sample errors, which a new image's stays within with chance `COVERAGE`."""
    level = min(1.0, COVERAGE * (1 + 1 / errors.shape[-1]))
    return float(np.quantile(np.abs(errors), level, method="higher"))


@dataclass(frozen=True, eq=False)
class Gallery:
    """The labelled images, searched by cosine. The answer is the class of the nearest."""

    names: list[str]
    ids: list[str]
    arrays: dict[str, np.ndarray]
    """The `gallery` of features of unit length, their class `codes`, and the `calibration`: the weights of
    `_evidence` whose sum is the log odds that the answer is right."""

    @classmethod
    def fit(cls, features: Rows, codes: np.ndarray, names: list[str], ids: list[str], groups: np.ndarray) -> Self:
        """Confidence is learnt from gallery images that search the images outside their own group."""
        from sklearn.linear_model import LogisticRegression

        unit = unit_rows(np.asarray(features)).numpy()
        gallery = cls(names, ids, {"gallery": unit, "codes": codes})
        queries = np.random.default_rng(0).permutation(len(codes))[:_CALIBRATION_QUERIES]
        similarities, found = gallery._nearest(unit[queries], groups[queries], groups)
        evidence, right = gallery._evidence(similarities, found), codes[found[:, 0]] == codes[queries]
        # One average query that is right and one that is wrong keep a gallery without mistakes from being certain.
        evidence, right = np.vstack([evidence, *2 * [evidence.mean(0)]]), np.append(right, [True, False])
        mean, spread = evidence.mean(0), evidence.std(0) + 1e-6
        fitted = LogisticRegression().fit((evidence - mean) / spread, right)
        weights = fitted.coef_[0] / spread
        calibration = np.append(weights, fitted.intercept_ - mean @ weights)
        return replace(gallery, arrays=gallery.arrays | {"calibration": calibration})

    def outputs(self, features: Tensor) -> dict[str, Tensor]:
        cosines = functional.linear(functional.normalize(features), torch.tensor(self.arrays["gallery"]))
        similarities, neighbors = cosines.topk(min(_NEIGHBORS, len(self.ids)))
        codes = torch.tensor(self.arrays["codes"], dtype=torch.long)
        return {"prediction": codes[neighbors[:, 0]], "neighbors": neighbors, "similarities": similarities}

    def answer(self, features: np.ndarray) -> pd.DataFrame:
        similarities, found = self._nearest(features)
        *weights, intercept = self.arrays["calibration"]
        log_odds = torch.from_numpy(self._evidence(similarities, found) @ weights + intercept)
        labels = np.array(self.names, object)[self.arrays["codes"][found]]
        columns = {"prediction": labels[:, 0], "confidence": log_odds.sigmoid().float().numpy()}
        for rank in range(found.shape[1]):
            columns[f"neighbor_{rank + 1}"] = [self.ids[row] for row in found[:, rank]]
            columns[f"label_{rank + 1}"] = labels[:, rank]
            columns[f"similarity_{rank + 1}"] = similarities[:, rank]
        return pd.DataFrame(columns)

    def _nearest(
        self, features: np.ndarray, own_groups: np.ndarray | None = None, groups: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        gallery, k = self.arrays["gallery"], min(_NEIGHBORS, len(self.ids))
        similarities, found = top_k(features, gallery, k, query_groups=own_groups, gallery_groups=groups)
        return similarities.numpy().clip(-1, 1), found.numpy()

    def _evidence(self, similarities: np.ndarray, found: np.ndarray) -> np.ndarray:
        """The nearest image's similarity, its lead over another class, and the share of neighbours that agree."""
        codes = self.arrays["codes"][found]
        agree = (codes == codes[:, :1]) & (found >= 0)
        rival = np.where(agree, similarities[:, -1:], similarities).max(axis=1)
        return np.column_stack([similarities[:, 0], similarities[:, 0] - rival, agree.mean(axis=1)]).astype(float)
