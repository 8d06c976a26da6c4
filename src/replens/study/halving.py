"""Successive halving on plain arrays: the samples, the quick score, and who goes on."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import ceil

import numpy as np
import pandas as pd
import torch

from replens.core.features import Rows
from replens.evaluation import RETRIEVAL, Answers, Fold, Outputs, ProbeSpec, Repetition, Split, Target, evaluate
from replens.evaluation.metric import Metric, get_metric
from replens.probes.ridge import RidgeProbe
from replens.stats import ALPHA, Design, Score

FEWEST_FINALISTS, MOST_FINALISTS = 3, 5
_SAMPLE_SIZES = (250, 750, 2250)
_IMAGES_A_CLASS = 4


@dataclass(frozen=True)
class Round:
    images: int
    survivors: int
    """At most. The last round keeps fewer if the others are clearly behind."""


@dataclass(frozen=True)
class Standing:
    """A candidate's best layer in one round, and its score there."""

    layer: str
    score: Score


def schedule(candidates: int, most_images: int, classes: int = 0, scale: float = 1.0) -> list[Round]:
    """Each round triples the sample and keeps about a third of the candidates."""
    scale *= max(1, _IMAGES_A_CLASS * classes / _SAMPLE_SIZES[0])
    sizes = sorted({min(most_images, ceil(scale * size)) for size in _SAMPLE_SIZES})
    if candidates <= MOST_FINALISTS:  # only their layers are left to choose
        return [Round(sizes[:2][-1], MOST_FINALISTS)]
    rounds = []
    for size in sizes[:-1]:
        candidates = min(candidates, max(MOST_FINALISTS + 1, ceil(candidates / 3)))
        rounds.append(Round(size, candidates))
    return [*rounds, Round(sizes[-1], MOST_FINALISTS)]


def workload(candidates: int, rounds: list[Round]) -> list[tuple[int, int]]:
    """For each round, the most models that take part, and the forward passes that it adds."""
    loads, seen = [], 0
    for each in rounds:
        loads.append((candidates, candidates * (each.images - seen)))
        candidates, seen = min(candidates, each.survivors), each.images
    return loads


def nested_order(target: Target, groups: np.ndarray, rows: np.ndarray, seed: int) -> np.ndarray:
    """`rows` in an order whose every beginning is a stratified sample of whole groups."""
    table = pd.DataFrame({"group": groups[rows], "stratum": target.strata[rows]})
    table["rarity"] = table.groupby("stratum")["group"].transform("size")
    units = table.sort_values("rarity", kind="stable").groupby("group", sort=False)["stratum"].agg(["first", "size"])
    units = units.sample(frac=1, random_state=seed)
    by_stratum = units.groupby("first")["size"]
    share_before = (by_stratum.cumsum() - units["size"]) / by_stratum.transform("sum")
    places = share_before.rank(method="first")
    return rows[np.argsort(table["group"].map(places).to_numpy(), kind="stable")]


def beginning(order: np.ndarray, groups: np.ndarray, size: int) -> np.ndarray:
    """About the first `size` rows of a nested order, in whole groups and at least two of them."""
    ends = np.r_[np.flatnonzero(np.diff(groups[order])) + 1, len(order)]
    return order[: ends[min(max(1, np.abs(ends - size).argmin()), len(ends) - 1)]]


def sampling_order(target: Target, groups: np.ndarray, rows: np.ndarray, share: float, seed: int) -> np.ndarray:
    """A share of `rows` in whole groups, whose beginnings are the rounds' samples.

    Images of one group say much the same, so each group gives one before any gives a second.
    """
    pool = beginning(nested_order(target, groups, rows, seed), groups, round(share * len(rows)))
    place_in_group = pd.Series(pool).groupby(groups[pool]).cumcount().to_numpy()
    return pool[np.argsort(place_in_group, kind="stable")]


def quick_score(
    features: Rows, target: Target, rows: np.ndarray, groups: np.ndarray, metric: Metric, device: torch.device
) -> Score:
    """The score of a ridge regression on these rows, each predicted with its own group left out.

    `features` has a row for each of `rows`, which rise. Retrieval has no probe: the rows query each other.
    """
    if RETRIEVAL in target.task.probes:
        among_themselves = Split([Fold(rows, rows)], groups)
        return metric.score(
            evaluate(ProbeSpec.parse(RETRIEVAL), features, target, among_themselves, metric, device=device)
        )
    truth = target.values[rows]
    numbers = np.eye(len(target.names), dtype=np.float32)[truth] if target.task.has_classes else truth
    held_out = RidgeProbe(device=device).fit(features, numbers, groups[rows]).held_out_
    assert held_out is not None  # a sample has two groups or more
    at, predicted = held_out
    if not target.names:
        answers = Answers(predicted)
    elif target.task.has_classes:
        priors = np.maximum(numbers.mean(0), 1 / len(rows)) if metric.balanced else 1
        answers = Answers.from_probabilities(predicted, (predicted / priors).argmax(1))
    else:
        answers = Answers.from_probabilities(predicted, (predicted > 0.5).astype(np.int8))
    run = Repetition(answers, np.zeros(len(at), int))
    return quick_metric(target, metric).score(Outputs(rows[at], target, Design(groups[rows[at]]), [run]))


def quick_metric(target: Target, metric: Metric) -> Metric:
    """A ridge's outputs rank images well, but are no probabilities, and have no tuned threshold."""
    if metric.name == "log_loss" or (metric.name == "f1" and not target.task.has_classes):
        return get_metric("top1" if target.task.has_classes else "ap")
    return metric


def best_layer(scores: Mapping[str, Score]) -> Standing:
    """The first layer, which is the model's default, unless another leads it by more than a standard error."""
    default = next(iter(scores))
    top = max(scores, key=lambda layer: scores[layer].oriented)
    lead = scores[top].minus(scores[default])
    layer = top if abs(lead.value) > (lead.high - lead.low) / 4 else default
    return Standing(layer, scores[layer])


def survivors(standings: Mapping[str, Standing], this_round: Round, last: bool) -> list[str]:
    """Those who go on, best first."""
    names = sorted(standings, key=lambda name: -standings[name].score.oriented)[: this_round.survivors]
    if not (last and names):
        return names
    leader = standings[names[0]].score
    close = [name for name in names[FEWEST_FINALISTS:] if standings[name].score.minus(leader).p > ALPHA]
    return names[:FEWEST_FINALISTS] + close
