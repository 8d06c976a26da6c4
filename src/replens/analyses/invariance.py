"""What each model ignores."""

import math
from typing import Annotated, Any

import numpy as np
from pydantic import Field, PositiveInt
from sklearn.preprocessing import normalize

from replens.analyses import Analysis, Findings, Fit, Missing, Trial, fits_of
from replens.analyses.describe.invariance import describe
from replens.analyses.findings import shortfall
from replens.analyses.measuring import cka_protocol, remembered
from replens.analyses.pictures import add_picture
from replens.compute.memory import Device
from replens.core import registry
from replens.core.errors import InputError
from replens.core.features import Rows
from replens.evaluation import Score
from replens.extraction.inputs import Inputs, Need
from replens.measures.cka import cka_interval
from replens.measures.cosine import row_cosines
from replens.stats import Design, Estimate, linearised
from replens.views import View

_VIEWS = ("color_jitter", "blur", "jitter_blur", "horizontal_flip", "vertical_flip", "rotation", "grayscale", "crop")


@registry.analyses.register("invariance", order=80)
class Invariance(Analysis):
    """CKA, cosine and loss of score between clean and augmented images."""

    views: Annotated[list[Any], Field(min_length=1)] | None = None
    """Names or transforms. By default eight augmentations and any that the user registered."""
    probe: str | None = None
    precision: Annotated[float, Field(gt=0, lt=1)] = 0.03
    """The sample is large enough to give an accuracy to within this, at 95%."""
    stride: PositiveInt | None = None
    """Every n-th test image in class order, in place of the random sample."""
    debiased: bool = True
    normalize: bool = False
    """Scale each image's features to unit length before CKA."""

    describe = staticmethod(describe)

    def obstacle(self, trial: Trial) -> str | None:
        names = [view.name for view in self._views(trial)]
        if len(set(names)) < len(names):
            raise InputError(f"Each view needs a name of its own, but they are {names}. Register them by name.")
        return trial.lacks(networks=True)

    def fits(self, trial: Trial) -> list[Fit]:
        """For each model, the probe on the unaltered canvas and then on each view."""
        rows, fits = self._rows(trial), []
        for fit in fits_of(trial, self.probe, trial.networks) if trial.labelled else []:
            fits.append(fit.on_canvas(rows))
            for view in self._views(trial):
                fits.append(fit.on_canvas(rows, Inputs(trial.dataset, rows, (view,)), view.name))
        return fits

    def needs(self, trial: Trial) -> list[Need]:
        return [need for pair in self._pairs(trial) for need in pair]

    def measure(self, trial: Trial, found: Findings) -> None:
        rows = self._rows(trial)
        groups = trial.split.design(rows).groups
        options = {"groups": groups, "debiased": self.debiased, "unit_length": self.normalize}
        for clean, altered in self._pairs(trial):
            model, view = clean.model, altered.inputs.views[0].name
            cka = found.attempt(model.name, remembered, trial, _cka, clean, altered, **options)
            estimate = cka if isinstance(cka, Missing) else Estimate(cka[0], low=cka[1], high=cka[2], n=len(rows))
            found.add("cka", estimate, model, view=view, protocol=cka_protocol(self.debiased))
            cosine = found.attempt(model.name, _cosine, trial.cache.read(clean), trial.cache.read(altered), groups)
            found.add("cosine", cosine, model, view=view)
        _add_losses(found, self.fits(trial))
        for each in (trial.view("canvas"), *self._views(trial)):
            add_picture(found, trial, "pictures", Inputs(trial.dataset, rows[:1], (each,)), each.name)
        found.notes.append(f"Measured on {len(rows):,} of {len(trial.measured):,} images; intervals are 95%.")

    def _views(self, trial: Trial) -> list[View]:
        added = [entry.name for entry in registry.views.added() if "family" not in entry.properties]
        return [trial.view(spec) for spec in self.views or (*_VIEWS, *added)]

    def _rows(self, trial: Trial) -> np.ndarray:
        return trial.sample(math.ceil((1.96 * 0.5 / self.precision) ** 2), self.stride)

    def _pairs(self, trial: Trial) -> list[tuple[Need, Need]]:
        """Each model's features of the unaltered canvas, with those of each view."""
        rows, pairs = self._rows(trial), []
        for model in trial.networks:
            layer = trial.layers.get(model.name, "")
            clean = Need(model, layer, trial.canvas(model, rows))
            pairs += [(clean, Need(model, layer, Inputs(trial.dataset, rows, (view,)))) for view in self._views(trial)]
        return pairs


def _cka(
    x: Rows, y: Rows, groups: np.ndarray | None, debiased: bool, unit_length: bool, device: Device
) -> tuple[float, float, float]:
    x, y = (normalize(np.asarray(each)) if unit_length else np.asarray(each) for each in (x, y))
    return cka_interval(x, y, debiased=debiased, groups=groups, device=device)


def _cosine(x: Rows, y: Rows, groups: np.ndarray | None) -> Estimate:
    cosines = row_cosines(x, y)
    # No probe is involved, so the folds do not tie these images together.
    return linearised(cosines.mean(), cosines - cosines.mean(), Design(groups))


def _add_losses(found: Findings, fits: list[Fit]) -> None:
    unaltered: dict[object, Score | Missing] = {}
    for fit, outputs in found.predict_each(fits).items():
        for metric in fit.metrics:
            score = found.score(fit, outputs, metric)
            before = unaltered.setdefault((fit.model, metric.name), score)
            if fit.view != "canvas" and isinstance(score, Score) and isinstance(before, Score):
                name = "accuracy_loss" if metric.name == "top1" else f"{metric.name}_loss"
                found.add(name, shortfall(score, before), fit.model, view=fit.view, target="label", n=len(outputs.rows))
