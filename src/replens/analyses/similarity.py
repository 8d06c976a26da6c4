"""How alike the models' representations are."""

from itertools import combinations

import numpy as np
from pydantic import PositiveInt

from replens import store
from replens.analyses.analysis import Analysis
from replens.analyses.describe.similarity import describe
from replens.analyses.findings import Findings, Missing
from replens.analyses.measuring import cka_of_pairs, cka_protocol, measured, pair_name
from replens.analyses.trial import Trial, added_measures
from replens.core import registry
from replens.extraction.cache import FeatureCache
from replens.extraction.inputs import Need
from replens.measures.neighbor_overlap import graph_overlap, neighbor_graph


@registry.analyses.register("similarity", order=30, default=True)
class Similarity(Analysis):
    """CKA, nearest-neighbour graph overlap and any other measure of two models' features."""

    layer: str = ""
    """For CKA. Neighbours are always found on the default features."""
    debiased: bool = True
    images: PositiveInt = 10_000
    stride: PositiveInt | None = None
    """For CKA, every n-th test image in class order, in place of a random sample of `images`."""
    k: PositiveInt = 5
    graph_images: PositiveInt = 50_000

    describe = staticmethod(describe)

    def obstacle(self, trial: Trial) -> str | None:
        return trial.lacks(models=2)

    def needs(self, trial: Trial) -> list[Need]:
        return self._cka_needs(trial) + self._graph_needs(trial)

    def measure(self, trial: Trial, found: Findings) -> None:
        pairs = list(combinations(self._cka_needs(trial), 2))
        for (a, b), cka in zip(pairs, cka_of_pairs(trial.cache, pairs, self.debiased), strict=True):
            columns = {"other": b.model.name, "layer": self.layer, "n": len(a.inputs)}
            found.add("cka", cka, a.model, protocol=cka_protocol(self.debiased), **columns)
            for measure in added_measures("pair"):
                value = found.attempt(pair_name(a, b), measured, trial.cache, measure, [a, b], {})
                found.add(measure.name, value, a.model, **columns)
        self._add_overlaps(trial, found)

    def _cka_needs(self, trial: Trial) -> list[Need]:
        rows = trial.sample(self.images, self.stride)
        return [trial.need(model, rows, self.layer) for model in (trial.networks if self.layer else trial.models)]

    def _graph_needs(self, trial: Trial) -> list[Need]:
        rows = trial.sample(self.graph_images)
        return [trial.need(model, rows) for model in trial.models]

    def _add_overlaps(self, trial: Trial, found: Findings) -> None:
        needs = self._graph_needs(trial)
        count = len(needs[0].inputs)
        k = max(1, min(self.k, count - 2))  # with every other image a neighbour, any two models would agree
        if k < self.k:
            found.notes.append(f"The neighbour graph has k = {k}, not {self.k}, because there are {count} images.")
        graphs = {need.model: found.attempt(need.model.name, _graph, trial.cache, need, k) for need in needs}
        for a, b in combinations(graphs, 2):
            found.add("neighbor_overlap", _overlap(graphs[a], graphs[b]), a, other=b.name, n=count, protocol=f"k={k}")


def _graph(cache: FeatureCache, need: Need, k: int) -> np.ndarray:
    def compute() -> store.Arrays:
        return {"graph": np.asarray(neighbor_graph(cache.read(need), k, cache.device))}

    return store.remembered("results", ("graph", cache.key(need), k), compute)["graph"]


def _overlap(first: np.ndarray | Missing, second: np.ndarray | Missing) -> float | Missing:
    if isinstance(first, Missing):
        return first
    if isinstance(second, Missing):
        return second
    return graph_overlap([first, second])
