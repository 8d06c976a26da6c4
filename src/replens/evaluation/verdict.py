"""The baseline that every score stands beside, and the verdict in words."""

from collections.abc import Mapping
from math import isfinite

import numpy as np

from replens.core.errors import joined
from replens.evaluation.metric import Metric, mean_of
from replens.evaluation.probe_spec import RETRIEVAL
from replens.evaluation.retrieval import gallery_counts, gallery_split
from replens.evaluation.splits import Split
from replens.evaluation.target import Target
from replens.stats import ALPHA, Design, Score, Verdict, rank_scores

_WORTH_SAVING = 0.8


def baseline(target: Target, split: Split, metric: Metric) -> Score:
    """The score of one who knows the training targets and looks at no image.

    Args:
        target, split: What is predicted, and the folds. Under cross-validation one guess serves every fold.
        metric: What is measured.

    Returns:
        A score on the rows that `evaluate` answers, so that it can be paired with a model's.

    Example:
        >>> baseline(target, split, choose_metric(target)).value  # doctest: +SKIP
    """
    if RETRIEVAL in target.task.probes:
        split = gallery_split(target, split)
        rows, expected = split.test, np.zeros(len(target.known))
        for fold in split.folds:
            if len(fold.test):
                expected[fold.test] = metric.at_random(*gallery_counts(target, split.groups, fold))
        measured = mean_of(expected[rows])
    else:
        rows = split.test[target.known[split.test]]
        seen = split.used if split.cross_validated else split.folds[0].train
        measured = metric.chance(target.take(seen[target.known[seen]]), target.take(rows))
    design = Design(split.design(rows).groups)
    return Score(measured.value, measured.influence, design, metric.limits, metric.higher_is_better, measured.weights)


def decide(
    scores: Mapping[str, Score],
    baseline: Score,
    metric_row: str,
    costs: Mapping[str, float] | None = None,
    *,
    metric: Metric,
    task: str,
) -> dict[str, object]:
    """One dataset's entry in `verdict.json`.

    Args:
        scores: Each model's score under the deciding probe.
        baseline: The score without looking at the images.
        metric_row: The scores' name in the results table, such as `linear_auroc`.
        costs: Operations an image, for the models where that is known.
        metric, task: The deciding metric, and the task's name.

    Returns:
        Plain values for JSON, among them `best`, `winner`, `contenders` and `sentence`.

    Example:
        >>> decide(scores, guess, "linear_top1", metric=metric, task="classify")["sentence"]  # doctest: +SKIP
    """
    verdict, costs = rank_scores(scores), costs or {}
    best, expected = scores[verdict.best], verdict.expected
    # Any of the models might have come top, so each takes its part of the one-sided 5%.
    beats = best.oriented > baseline.oriented and best.minus(baseline).p <= min(ALPHA, 2 * ALPHA / len(scores))
    priced = [name for name in verdict.contenders if costs.get(name)]
    cheapest = min(priced, key=costs.__getitem__, default=verdict.best if len(verdict.contenders) == 1 else None)
    sentences = [
        _pick(verdict, best, baseline, beats, metric),
        _contest(verdict, scores, metric),
        _saving(verdict.best, cheapest, costs),
        _next_step(verdict, best) if beats else "",
    ]
    return {
        "winner": verdict.winner,
        "contenders": verdict.contenders,
        "best": verdict.best,
        "metric": metric_row,
        "probe": metric_row.removesuffix(f"_{metric.name}").removesuffix("_accuracy"),
        "task": task,
        "metric_title": metric.title,
        "format": metric.format,
        "higher_is_better": metric.higher_is_better,
        "baseline": baseline.value,
        "beats_baseline": bool(beats),
        "detectable_gap": verdict.detectable_gap,
        "regret": verdict.regret,
        "expected": {"value": expected.value, "low": _plain(expected.low), "high": _plain(expected.high)},
        "cheapest": cheapest,
        "images_needed": verdict.images_needed,
        "sentence": " ".join(filter(None, sentences)),
    }


def _pick(verdict: Verdict, best: Score, baseline: Score, beats: bool, metric: Metric) -> str:
    value, guess = metric.text(best.value), metric.text(baseline.value)
    score = f"{value} {metric.title}" if metric.format == "percent" else f"{metric.title} {value}"
    if beats:
        return f"Use {verdict.best}: {score} (guessing gives {guess})."
    clearly = "clearly " if best.oriented > baseline.oriented else ""
    if len(verdict.p_values) == 1:
        return f"{verdict.best} does not {clearly}beat guessing, which gives {guess}: it scores {score}."
    return f"No model {clearly}beats guessing, which gives {guess}. If you need one, use {verdict.best}: {score}."


def _contest(verdict: Verdict, scores: Mapping[str, Score], metric: Metric) -> str:
    best, *others = verdict.p_values
    if not others:
        low, high = verdict.expected.low, verdict.expected.high
        expect = f"; expect {metric.text(low)} to {metric.text(high)} on new images" if isfinite(low) else ""
        return f"It had no rival{expect}."
    if verdict.winner:
        lead = abs(scores[best].value - scores[others[0]].value)
        return f"Its lead of {metric.gap_text(lead)} over {others[0]} is real."
    names = joined(verdict.contenders[1:])
    if verdict.note or verdict.regret is None:
        return f"{names} may be as good ({verdict.note})."
    return f"{names} may be as good; {best} is at most {metric.gap_text(verdict.regret)} behind the best."


def _saving(best: str, cheapest: str | None, costs: Mapping[str, float]) -> str:
    if cheapest is None or not costs.get(best) or costs[cheapest] > _WORTH_SAVING * costs[best]:
        return ""
    share = 100 * costs[cheapest] / costs[best]
    return f"{cheapest} needs {float(f'{share:.2g}'):g}% of the operations."


def _next_step(verdict: Verdict, best: Score) -> str:
    if len(verdict.contenders) == 1:
        return ""
    if verdict.note:
        return "Label more images." if best.design.groups is None else "Label images from more groups."
    if verdict.images_needed is None:
        return "The closest gap is too small to matter."
    more = round(float(f"{verdict.images_needed - len(best.influence):.2g}"))
    kind = "labelled test images" if best.inflation == 1 else "labelled images"
    source = "" if len(best.totals) > 0.9 * len(best.influence) else ", from new groups,"
    return f"About {more:,} more {kind}{source} would settle it."


def _plain(number: float) -> float | None:
    return number if isfinite(number) else None
