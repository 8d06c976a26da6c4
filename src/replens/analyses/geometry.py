"""How each model spreads the images over the sphere."""

from typing import Literal

from pydantic import PositiveFloat, PositiveInt

from replens.analyses.analysis import Analysis
from replens.analyses.describe.geometry import describe
from replens.analyses.findings import Findings
from replens.analyses.measuring import measured
from replens.analyses.trial import Trial
from replens.core import registry
from replens.extraction.inputs import Need


@registry.analyses.register("geometry", order=20, default=True)
class Geometry(Analysis):
    """Uniformity, tolerance, RankMe and any other measure of one model's features."""

    t: PositiveFloat = 2.0
    divisor: Literal["pairs", "squared"] = "pairs"
    images: PositiveInt = 50_000

    describe = staticmethod(describe)

    def needs(self, trial: Trial) -> list[Need]:
        rows = trial.sample(self.images)
        return [trial.need(model, rows) for model in trial.models]

    def measure(self, trial: Trial, found: Findings) -> None:
        kinds = ("single", "labelled") if trial.labelled and trial.target.task.has_classes else ("single",)
        measures = [entry for entry in registry.measures.entries() if entry.properties.get("kind") in kinds]
        for need in self.needs(trial):
            for measure in measures:
                options: dict[str, object] = {}
                if measure.properties["kind"] == "labelled":
                    options["labels"] = trial.target.values[need.inputs.rows]
                if measure.name == "uniformity":
                    options["t"] = self.t
                if measure.name == "tolerance":
                    options["divisor"] = self.divisor
                value = found.attempt(need.model.name, measured, trial.cache, measure, [need], options)
                found.add(measure.name, value, need.model, n=len(need.inputs), protocol=options.get("divisor"))
