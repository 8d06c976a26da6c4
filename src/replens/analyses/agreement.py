"""Where the models' classifiers agree, and what only one of them gets right."""

from dataclasses import replace
from itertools import combinations

import numpy as np

from replens.analyses import Analysis, Findings, Fit, Trial, fits_of
from replens.analyses.describe.agreement import describe
from replens.analyses.measuring import measures_of
from replens.analyses.pictures import add_picture, label_text
from replens.core import registry
from replens.core.errors import InputError
from replens.evaluation import Outputs
from replens.stats import Design, accuracy

_EXAMPLES = 6
_PICTURED_MODELS = 12


@registry.analyses.register("agreement", order=40, default=True)
class Agreement(Analysis):
    """Prediction overlap for pairs and groups of models, with images that only one gets right."""

    probe: str | None = None
    groups: dict[str, list[str]] = {}
    """Named sets of models, each counted within itself and against the others."""

    describe = staticmethod(describe)

    def obstacle(self, trial: Trial) -> str | None:
        if "all" in self.groups:
            raise InputError("The group name 'all' stands for every model. Choose another.")
        return trial.lacks(classes=True, models=2)

    def named_models(self) -> list[str]:
        return [name for names in self.groups.values() for name in names]

    def fits(self, trial: Trial) -> list[Fit]:
        return [replace(fit, seeds=fit.seeds[:1]) for fit in fits_of(trial, self.probe)]

    def measure(self, trial: Trial, found: Findings) -> None:
        outputs = found.predict_each(self.fits(trial))
        if len(outputs) < 2:
            return
        for measure in measures_of("predictions"):
            for a, b in combinations(outputs, 2):
                value = found.attempt(measure.name, measure.value, outputs[a].predicted, outputs[b].predicted)
                found.add(measure.name, value, a.model, other=b.model.name, target="label", n=len(outputs[a].rows))
        first = next(iter(outputs.values()))
        truth = trial.target.values[first.rows]
        right = {fit.model.name: each.predicted == truth for fit, each in outputs.items()}
        self._add_shares(found, right, first.design)
        _add_pictures(found, trial, right, first)

    def _add_shares(self, found: Findings, right: dict[str, np.ndarray], design: Design) -> None:
        def add(metric: str, images: np.ndarray, model: str = "", **columns: str) -> None:
            found.add(metric, accuracy(images, design), model, target="label", **columns)

        any_right = {}
        for group, names in {"all": list(right), **self.groups}.items():
            members = [name for name in names if name in right]
            hits = np.sum([right[name] for name in members], axis=0)
            if members and group != "all":
                any_right[group] = hits > 0
            if len(members) > 1:
                add("all_right", hits == len(members), slice=group)
                add("none_right", hits == 0, slice=group)
                for name in members:
                    add("only_right", right[name] & (hits == 1), name, slice=group)
        for (first, a), (second, b) in combinations(any_right.items(), 2):
            add("both_groups_right", a & b, first, other=second)
            add("only_group_right", a & ~b, first, other=second)
            add("only_group_right", b & ~a, second, other=first)
            add("neither_group_right", ~a & ~b, first, other=second)


def _add_pictures(found: Findings, trial: Trial, right: dict[str, np.ndarray], outputs: Outputs) -> None:
    rng = np.random.default_rng(trial.seeds[0])
    once = np.sum(list(right.values()), axis=0) == 1
    alone = {name: outputs.rows[hits & once] for name, hits in right.items()}
    for name in sorted(alone, key=lambda name: -len(alone[name]))[:_PICTURED_MODELS]:
        for image in rng.permutation(alone[name])[:_EXAMPLES]:
            add_picture(found, trial, "pictures", image, label_text(trial, image), row=name)
