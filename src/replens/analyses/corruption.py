"""Where each model breaks when images are degraded."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
from pydantic import Field, PositiveInt

from replens.analyses import Analysis, Findings, Fit, Missing, Standout, Trial, fits_of
from replens.analyses.conditions import Conditions, assign
from replens.analyses.describe.corruption import describe
from replens.analyses.findings import shortfall
from replens.analyses.mce import Errors, Mean, mean_ratio
from replens.analyses.pictures import add_picture
from replens.compute.splits import stratified_sample
from replens.core import registry
from replens.core.errors import InputError, check_names, listing
from replens.evaluation import Outputs, rank_scores
from replens.extraction.inputs import Inputs
from replens.models import Model
from replens.stats import Estimate, accuracy
from replens.views import ALEXNET_CLEAN_ERROR, ALEXNET_ERROR, SEVERITIES, corruptions


@registry.analyses.register("corruption", order=110)
class Corruption(Analysis):
    """Scores under 15 corruptions at 5 severities, with mCE and relative mCE."""

    probe: str | None = None
    corruptions: Annotated[list[str], Field(min_length=1)] | None = None
    """By default the standard 15 and any that the user registered."""
    severities: Annotated[list[Annotated[int, Field(ge=1, le=5)]], Field(min_length=1)] = list(SEVERITIES)
    per_image: PositiveInt = 5
    """How many conditions each test image is shown under."""
    full: bool = False
    """Show every image under every condition."""
    images: PositiveInt = 50_000
    reference: str | None = None
    """The model that mCE is relative to. By default the first, or AlexNet on the released ImageNet-C."""

    describe = staticmethod(describe)

    def obstacle(self, trial: Trial) -> str | None:
        if self.reference in {model.name for model in trial.models if model.stored is not None}:
            raise InputError(f"The reference {self.reference} is stored features, so it cannot see corrupted images.")
        self._families()
        return trial.lacks(labels=True, networks=True)

    def named_models(self) -> list[str]:
        return [self.reference] if self.reference else []

    def fits(self, trial: Trial) -> list[Fit]:
        """For each model, the probe on the unaltered canvas and then on the corrupted images."""
        conditions, fits = self._conditions(trial), []
        repeated = np.repeat(conditions.rows, conditions.assigned.shape[1])
        views = conditions.table["view"].to_numpy(object)[conditions.assigned.ravel()]
        for fit in fits_of(trial, self.probe, trial.networks):
            fits += [fit.on_canvas(conditions.rows), fit.on_canvas(repeated, conditions.inputs, views)]
        return fits

    def measure(self, trial: Trial, found: Findings) -> None:
        conditions, fits = self._conditions(trial), self.fits(trial)
        errors, corrupted = {}, {}
        for clean_fit, fit in zip(fits[::2], fits[1::2], strict=True):
            clean, hit = found.predict(clean_fit), found.predict(fit)
            if isinstance(clean, Missing) or isinstance(hit, Missing):
                continue
            corrupted[fit.model.name] = hit
            if trial.metric.name != "top1":
                _add_scores(found, fit, clean, hit, conditions)
            if trial.classifies:
                wrong = 1 - hit.correct.reshape(conditions.assigned.shape)
                errors[fit.model] = Errors(wrong, 1 - clean.correct, clean.design)
                _add_errors(found, fit.model, errors[fit.model], conditions)
        if not corrupted:
            return
        if errors:
            self._add_mce(found, trial, conditions, errors)
        _add_gaps(found, trial, corrupted)
        _add_pictures(found, trial, conditions)
        for row in found.rows:
            row.update(target="label", protocol="ImageNet-C" if trial.imagenet_c else "generated")
        if conditions.assigned.shape[1] < len(conditions.table):
            found.notes.append(
                f"Each of {len(conditions.rows):,} test images was shown under {conditions.assigned.shape[1]} of the "
                f"{len(conditions.table)} conditions, evenly spread and the same for every model. The option "
                "full = true runs the whole grid."
            )

    def _families(self) -> dict[str, str]:
        """The family of each corruption that is to be used."""
        added = [entry for entry in registry.views.added() if "family" in entry.properties]
        known = corruptions() | {entry.name: entry.properties["family"] for entry in added}
        check_names("corruption", self.corruptions or (), known)
        return {name: family for name, family in known.items() if name in (self.corruptions or known)}

    def _conditions(self, trial: Trial) -> Conditions:
        test = trial.split.test
        rows = test[stratified_sample(trial.target.strata[test], None, self.images, trial.seeds[0])]
        per_image = None if self.full else self.per_image
        return assign(trial, rows, self._families(), sorted(set(self.severities)), per_image)

    def _add_mce(self, found: Findings, trial: Trial, conditions: Conditions, errors: dict[Model, Errors]) -> None:
        masks = {name: mask for name, mask in conditions.by("corruption") if name in corruptions()}
        levels = conditions.table.groupby("corruption")["severity"].agg(list)
        absent = [name for name in corruptions() if len(levels.get(name, ())) < len(SEVERITIES)]
        if absent:
            found.notes.append(f"mCE is partial, because some or all severities of {listing(absent)} are left out.")
        on_imagenet_c = trial.imagenet_c and trial.dataset.layout == "imagenet" and len(trial.target.names) == 1000
        reference = self.reference or ("AlexNet" if on_imagenet_c else next(iter(errors)).name)
        base = next((each for model, each in errors.items() if model.name == reference), None)
        if not masks or (base is None and self.reference):
            found.notes.append("There is no mCE without both a standard corruption and the reference's scores.")
            return
        for metric, relative in (("mce", False), ("relative_mce", True)):
            if base is None:
                theirs = {name: _alexnet_error(name, levels[name], relative) for name in masks}
            else:
                theirs = {name: base.mean(mask, relative) for name, mask in masks.items()}
            for model, each in errors.items():
                own = [each.mean(mask, relative) for mask in masks.values()]
                itself = Estimate(100.0, 100.0, 100.0, len(each.clean))
                value = itself if each is base and not relative else mean_ratio(own, theirs, each.design, relative)
                found.add(metric, value, model, other=reference, note="partial" if absent else "")


def _alexnet_error(name: str, severities: list[int], relative: bool) -> Mean:
    error = float(np.mean([ALEXNET_ERROR[name][severity - 1] for severity in severities]))
    return Mean(error - ALEXNET_CLEAN_ERROR if relative else error)


def _parts(conditions: Conditions) -> Iterator[tuple[dict[str, str], np.ndarray]]:
    """All conditions together, then each corruption, family and severity: the columns that name it, and its mask."""
    yield {}, np.ones(conditions.assigned.shape, bool)
    for name, mask in conditions.by("corruption"):
        yield {"view": name}, mask
    for column in ("family", "severity"):
        for name, mask in conditions.by(column):
            yield {"slice": f"{column}={name}"}, mask


def _add_scores(found: Findings, fit: Fit, clean: Outputs, hit: Outputs, conditions: Conditions) -> None:
    metric = fit.trial.metric
    found.add(f"clean_{metric.name}", found.score(fit, clean, metric), fit.model)
    answered = np.isin(np.asarray(fit.rows), hit.rows)  # a query with nothing to find sits out
    for columns, mask in _parts(conditions):
        score = found.score(fit, hit.take(np.flatnonzero(mask.ravel()[answered])), metric)
        found.add(f"corruption_{metric.name}", score, fit.model, **columns)


def _add_errors(found: Findings, model: Model, errors: Errors, conditions: Conditions) -> None:
    found.add("clean_error", accuracy(errors.clean, errors.design), model)
    for columns, mask in _parts(conditions):
        found.add("corruption_error", errors.rate(mask), model, **columns)
    for view, mask in conditions.by("view"):
        found.add("corruption_error", errors.rate(mask), model, view=view)


def _add_gaps(found: Findings, trial: Trial, corrupted: dict[str, Outputs]) -> None:
    """Test the most robust model against the others. A gap is how much worse each is."""
    metric = trial.metric
    scores = {name: metric.score(outputs) for name, outputs in corrupted.items()}
    ranking = rank_scores(scores)
    best, row = scores[ranking.best], "corruption_error" if metric.name == "top1" else f"corruption_{metric.name}"
    for name, score in scores.items():
        if name != ranking.best:
            images = len(np.unique(corrupted[name].rows))
            found.add(f"{row}_gap", shortfall(score, best), name, other=ranking.best, n=images)
            found.add(f"{row}_p_value", ranking.p_values[name], name, other=ranking.best)
    found.standout = Standout("most robust to corruptions", ranking.best, ranking.contenders, list(scores))


def _add_pictures(found: Findings, trial: Trial, conditions: Conditions) -> None:
    """Each corruption at its middle severity."""
    for name, own in conditions.table.groupby("corruption", sort=False):
        one = conditions.inputs.take(np.flatnonzero(conditions.assigned == own.index[len(own) // 2])[:1])
        if not trial.imagenet_c:  # generated views can all be shown on one image
            one = Inputs(trial.dataset, conditions.rows[:1], one.views, one.view_of)
        add_picture(found, trial, "pictures", one, str(name))
