"""Measures of cached features, remembered so that a new model costs only what involves it."""

from collections.abc import Sequence

import numpy as np

from replens import store
from replens.analyses.findings import Missing
from replens.core.registry import Entry
from replens.extraction.cache import FeatureCache
from replens.extraction.inputs import Need
from replens.measures.cka import cka_pairs


def measured(cache: FeatureCache, measure: Entry, needs: Sequence[Need], options: dict[str, object]) -> float:
    """A registered measure of these features. A user's own is not remembered, since its code may change."""
    if not measure.built_in:
        return float(measure.value(*(np.asarray(cache.read(need)) for need in needs), *options.values()))

    def compute() -> dict[str, float]:
        return {"value": measure.value(*map(cache.read, needs), **options, device=cache.device)}

    key = (measure.name, [cache.key(need) for need in needs], options)
    return float(store.remembered("results", key, compute)["value"])


def cka_of_pairs(cache: FeatureCache, pairs: Sequence[tuple[Need, Need]], debiased: bool) -> list[float | Missing]:
    """Each pair is remembered on its own, and those that are new are computed together."""
    names = {need: cache.key(need) for need in _members(pairs)}
    keys = {pair: ("cka", debiased, sorted(names[need] for need in pair)) for pair in pairs}
    values: dict[tuple[Need, Need], float | Missing] = {}
    for pair, key in keys.items():
        if stored := store.recall("results", key):
            values[pair] = float(stored["value"])
    new = [pair for pair in pairs if pair not in values]
    place = {need: number for number, need in enumerate(_members(new))}
    features = [cache.read(need) for need in place]
    wanted = [(place[first], place[second]) for first, second in new]
    computed = cka_pairs(features, wanted, debiased=debiased, device=cache.device) if new else []
    for pair, value in zip(new, computed, strict=True):
        if isinstance(value, Exception):
            values[pair] = Missing(f"CKA of {pair_name(*pair)}: {value}")
        else:
            values[pair] = value
            store.keep("results", keys[pair], {"value": value})
    return [values[pair] for pair in pairs]


def cka_protocol(debiased: bool) -> str:
    return "debiased" if debiased else "biased"


def pair_name(first: Need, second: Need) -> str:
    return " and ".join(dict.fromkeys([first.model.name, second.model.name]))


def _members(pairs: Sequence[tuple[Need, Need]]) -> list[Need]:
    return list(dict.fromkeys(need for pair in pairs for need in pair))
