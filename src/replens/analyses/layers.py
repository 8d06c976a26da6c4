"""How scores and similarity change with depth."""

from itertools import combinations, product

from pydantic import PositiveInt

from replens.analyses import Analysis, Findings, Fit, Trial, fits_of
from replens.analyses.describe.layers import describe
from replens.analyses.measuring import cka_of_pairs, cka_protocol
from replens.core import registry
from replens.extraction.inputs import Need
from replens.models import Model

_MOST_CROSSED_MODELS = 5


@registry.analyses.register("layers", order=60)
class Layers(Analysis):
    """A probe on each stage, and CKA layer by layer within and across models."""

    layers: list[str] | dict[str, list[str]] | None = None
    """For every model, or by model name. By default each model's own stages."""
    probes: list[str] | None = None
    debiased: bool = True
    images: PositiveInt = 2_000
    stride: PositiveInt | None = None
    cross: bool = True
    """Also compare different layers with each other, not only each layer with its like."""

    describe = staticmethod(describe)

    def obstacle(self, trial: Trial) -> str | None:
        return trial.lacks(networks=True)

    def named_models(self) -> list[str]:
        return list(self.layers) if isinstance(self.layers, dict) else []

    def fits(self, trial: Trial) -> list[Fit]:
        probes = trial.target.task.probes[:1] if self.probes is None else self.probes
        once, fits = trial.first_draw(), []
        for probe, model in product(probes if trial.labelled else [], trial.networks):
            for layer in self._layers(model):
                fits += fits_of(once, probe, [model], layer)
        return fits

    def needs(self, trial: Trial) -> list[Need]:
        rows = trial.sample(self.images, self.stride)
        return [trial.need(model, rows, layer) for model in trial.networks for layer in self._layers(model)]

    def measure(self, trial: Trial, found: Findings) -> None:
        for fit in self.fits(trial):
            found.add_scores(fit, found.predict(fit))
        if trial.split.repeats > 1:
            found.notes.append("These scores are from one draw of the folds, so they differ from the leaderboard.")
        pairs = [pair for pair in combinations(self.needs(trial), 2) if self._compares(trial, *pair)]
        for (a, b), cka in cka_of_pairs(trial, pairs, self.debiased).items():
            layer = a.layer if a.layer == b.layer else f"{a.layer} | {b.layer}"
            protocol = cka_protocol(self.debiased)
            found.add("cka", cka, a.model, other=b.model.name, layer=layer, protocol=protocol, n=len(a.inputs))

    def _layers(self, model: Model) -> list[str]:
        named = self.layers.get(model.name) if isinstance(self.layers, dict) else self.layers
        return list(dict.fromkeys(named or model.card.stage_taps() or [""]))

    def _compares(self, trial: Trial, a: Need, b: Need) -> bool:
        """Among many models, unlike layers are compared only within a model and with the first model's."""
        if a.layer == b.layer:
            return True
        few = len(trial.networks) <= _MOST_CROSSED_MODELS
        return self.cross and (few or a.model in (b.model, trial.networks[0]))
