"""From a search to the trial of its finalists."""

import time
from dataclasses import replace

import numpy as np

from replens.analyses import Findings, Trial
from replens.core.errors import InputError
from replens.extraction import Ranks
from replens.study.estimate import Timer, dataset_work
from replens.study.opening import OpenStudy
from replens.study.plan import Plan
from replens.study.search.halving import FEWEST_FINALISTS, beginning, nested_order
from replens.study.search.rounds import Search, by_content
from replens.study.trials import Selection, make_trial

_REPORT_SECONDS = 2
_OVERRUN = 1.1
"""Estimates err high, and a finalist is a large step, so a plan may run this much over."""
_FEWEST_TEST_IMAGES = 60


def finalists(opened: OpenStudy, plan: Plan, ranks: Ranks, minutes: float | None) -> tuple[Trial, Findings]:
    """The finalists' trial, and the search's section. With a time limit, there may be fewer finalists and images."""
    if minutes and ranks.size > 1:
        raise InputError("--minutes needs one process, since ranks would not agree on the time. Leave it out.")
    deadline = opened.started + 60 * minutes if minutes else None
    search = Search.start(plan.trial, ranks)
    chosen = selection = search.run(deadline)
    trial, timer, share = make_trial(opened, plan.spec, plan.trial.dataset, True, selection), Timer(), 1.0
    while deadline is not None:
        steps = [step for step in plan.steps if not step.obstacle(trial)]
        needed = sum(each.seconds for each in dataset_work(Plan(plan.spec, trial, steps), timer, disk=False))
        left = deadline - time.monotonic() - _REPORT_SECONDS
        if needed <= _OVERRUN * left:
            break
        if len(selection.layers) > FEWEST_FINALISTS:
            selection = replace(selection, layers=dict(list(selection.layers.items())[:-1]))
        elif len(trial.split.test) > _FEWEST_TEST_IMAGES and share > 1 / len(trial.dataset):
            share *= float(np.clip(left / needed, 0.5, 0.9))
            selection = replace(selection, affordable=_affordable(plan.trial, chosen, share))
        else:
            break
        trial = make_trial(opened, plan.spec, plan.trial.dataset, True, selection)
    for name in chosen.layers.keys() - selection.layers.keys():
        search.found.notes.append(f"There was no time for {name} in the final.")
    return trial, search.findings(trial, opened.left_out)


def _affordable(trial: Trial, chosen: Selection, share: float) -> np.ndarray:
    """The search's own images, and a share of the others on each side. A larger share holds every smaller one."""
    split, mask = trial.split, chosen.chose.copy()
    for rows in [split.used] if split.cross_validated else [split.folds[0].train, split.test]:
        rows = by_content(trial, rows[~np.isin(split.groups[rows], split.groups[chosen.chose])])
        if len(rows):
            order = nested_order(trial.target, split.groups, rows, trial.seeds[0])
            mask[beginning(order, split.groups, max(_FEWEST_TEST_IMAGES, round(share * len(rows))))] = True
    return mask
