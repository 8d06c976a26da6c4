"""Measures of cached features, remembered so that a new model costs only what involves it."""

from collections.abc import Callable
from itertools import chain
from typing import TypeVar, cast

import numpy as np

from replens import store
from replens.analyses import Missing, Trial
from replens.core import registry
from replens.core.errors import joined
from replens.extraction import Need
from replens.measures.cka import cka_pairs

T = TypeVar("T")
Pair = tuple[Need, Need]


def remembered(trial: Trial, function: Callable[..., T], *needs: Need, **options: object) -> T:
    """`function(*features, **options, device=...)`, which gives a number, an array or a tuple of those."""

    def compute() -> store.Arrays:
        value = function(*map(trial.cache.read, needs), **options, device=trial.cache.device)
        parts = value if isinstance(value, tuple) else (value,)
        return {str(number): np.asarray(part) for number, part in enumerate(parts)}

    key = function.__module__, function.__name__, [trial.cache.key(need) for need in needs], options
    first, *others = store.remembered("results", key, compute).values()
    return cast(T, (first, *others) if others else first)


def measured(trial: Trial, measure: registry.Entry, *needs: Need, **options: object) -> float:
    """A registered measure of these features. A user's own is not remembered, since its code may change."""
    if measure.built_in:
        return float(remembered(trial, measure.value, *needs, **options))
    return float(measure.value(*(np.asarray(trial.cache.read(need)) for need in needs), *options.values()))


def measures_of(*kinds: str) -> list[registry.Entry]:
    return [entry for entry in registry.measures.entries() if entry.properties.get("kind") in kinds]


def cka_of_pairs(trial: Trial, pairs: list[Pair], debiased: bool) -> dict[Pair, float | Missing]:
    """Each pair is remembered on its own, and those that are new are computed together."""
    names = {need: trial.cache.key(need) for need in set(chain(*pairs))}
    keys = {(a, b): ("cka", debiased, sorted([names[a], names[b]])) for a, b in pairs}
    stored = {pair: store.recall("results", key) for pair, key in keys.items()}
    values: dict[Pair, float | Missing] = {pair: float(arrays["value"]) for pair, arrays in stored.items() if arrays}
    if new := [pair for pair in pairs if pair not in values]:
        needs = list(dict.fromkeys(chain(*new)))
        wanted = [(needs.index(a), needs.index(b)) for a, b in new]
        computed = cka_pairs(list(map(trial.cache.read, needs)), wanted, debiased=debiased, device=trial.cache.device)
        for pair, value in zip(new, computed, strict=True):
            if isinstance(value, Exception):
                values[pair] = Missing(f"CKA of {joined(need.model.name for need in pair)}: {value}")
            else:
                values[pair] = value
                store.keep("results", keys[pair], {"value": value})
    return {pair: values[pair] for pair in pairs}


def cka_protocol(debiased: bool) -> str:
    return "debiased" if debiased else "biased"
