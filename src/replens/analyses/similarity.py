"""How alike the models' representations are."""

from itertools import combinations

from pydantic import PositiveInt

from replens.analyses import Analysis, Findings, Trial
from replens.analyses.describe.similarity import describe
from replens.analyses.measuring import cka_of_pairs, cka_protocol, measured, measures_of, remembered
from replens.core import registry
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
        added = [measure for measure in measures_of("pair") if not measure.built_in]
        for (a, b), cka in cka_of_pairs(trial, pairs, self.debiased).items():
            columns = {"other": b.model.name, "layer": self.layer, "n": len(a.inputs)}
            found.add("cka", cka, a.model, protocol=cka_protocol(self.debiased), **columns)
            for measure in added:
                value = found.attempt(f"{a.model.name} and {b.model.name}", measured, trial, measure, a, b)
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
        graphs = {
            need.model: found.attempt(need.model.name, remembered, trial, neighbor_graph, need, k=k) for need in needs
        }
        for a, b in combinations(graphs, 2):
            overlap = found.attempt(a.name, lambda *both: graph_overlap(both), graphs[a], graphs[b])
            found.add("neighbor_overlap", overlap, a, other=b.name, n=count, protocol=f"k={k}")
