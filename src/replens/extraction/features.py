"""One model's features of a whole dataset."""

from dataclasses import replace

import numpy as np

from replens.core.dataset import Dataset
from replens.core.errors import InputError, listing
from replens.core.features import Features
from replens.core.progress import say
from replens.extraction.cache import FeatureCache
from replens.extraction.inputs import Inputs, Need
from replens.extraction.pipeline import fill
from replens.models import Model


def extract_features(
    model: Model, dataset: Dataset, layer: str, cache: FeatureCache, skip_unreadable: bool = False
) -> Features:
    """The features of every readable image, with its label, split and content key. Only new images are computed."""
    dataset = dataset.afresh()
    rows = np.arange(len(dataset))
    outcome = fill(cache, dataset, [Need(model, layer, Inputs(dataset, rows))], skip_unreadable=skip_unreadable)
    for error in outcome.failed.values():
        raise error
    if unreadable := sorted(outcome.unreadable):
        say(f"Left out as unreadable: {listing(dataset.ids[unreadable], most=len(unreadable))}")
        rows = np.delete(rows, unreadable)
        if not len(rows):
            raise InputError(f"None of the images in {dataset.name} can be read.")
    labels, split = (dataset.table[name].to_numpy(object, na_value=None)[rows] for name in ("label", "split"))
    features = cache.read(Need(model, layer, Inputs(dataset, rows)))
    return replace(features, labels=labels, split=split, digests=dataset.digests[rows])
