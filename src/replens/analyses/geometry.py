"""How each model spreads the images over the sphere."""

from itertools import product
from typing import Literal

from pydantic import PositiveFloat, PositiveInt

from replens.analyses import Analysis, Findings, Trial
from replens.analyses.describe.geometry import describe
from replens.analyses.measuring import measured, measures_of
from replens.core import registry
from replens.core.section import Record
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
        own_options: dict[str, Record] = {"uniformity": {"t": self.t}, "tolerance": {"divisor": self.divisor}}
        for need, measure in product(self.needs(trial), measures_of(*kinds)):
            options = dict(own_options.get(measure.name, {}))
            if measure.properties["kind"] == "labelled":
                options["labels"] = trial.target.values[need.inputs.rows]
            value = found.attempt(need.model.name, measured, trial, measure, need, **options)
            found.add(measure.name, value, need.model, n=len(need.inputs), protocol=options.get("divisor"))
