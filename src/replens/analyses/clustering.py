"""Overclustering, and the clustering heads that some checkpoints carry."""

from dataclasses import replace
from functools import partial

import numpy as np
from pydantic import PositiveInt

from replens.analyses import Analysis, Findings, Fit, Trial, fits_of
from replens.analyses.describe.clustering import describe
from replens.core import registry
from replens.core.errors import InputError
from replens.evaluation import Answers, Fold, Score, out_of_sample, over_seeds
from replens.extraction.inputs import Need
from replens.probes.matching import match_clusters
from replens.stats import Estimate, accuracy


@registry.analyses.register("clustering", order=70)
class Clustering(Analysis):
    """k-means with more clusters than classes, beside SwAV's and DeepCluster-v2's own clustering heads."""

    probe: str = "kmeans"
    clusters_per_class: PositiveInt = 3

    describe = staticmethod(describe)

    def obstacle(self, trial: Trial) -> str | None:
        if trial.probe(self.probe).kind != "kmeans":
            raise InputError(f"Overclustering needs a probe of the kind 'kmeans', which {self.probe!r} is not.")
        return trial.lacks(classes=True)

    def fits(self, trial: Trial) -> list[Fit]:
        """For each model, the plain probe and then the one with more clusters."""
        fits = []
        for fit in fits_of(trial, self.probe):
            options = fit.probe.options | {"n_clusters": self.clusters_per_class * len(trial.target.names)}
            over = replace(fit.probe, name="overclustering", options=options, tune_on_test=False)
            fits += [fit, replace(fit, probe=over)]
        return fits

    def needs(self, trial: Trial) -> list[Need]:
        return [trial.need(model, trial.split.used, "clusters") for model in trial.networks if model.card.cluster_heads]

    def measure(self, trial: Trial, found: Findings) -> None:
        fits = self.fits(trial)
        for plain, over in zip(fits[::2], fits[1::2], strict=True):
            before = found.add_scores(plain, found.predict(plain))
            after = found.add_scores(over, found.predict(over), protocol=f"{over.probe.options['n_clusters']} clusters")
            if isinstance(before, Score) and isinstance(after, Score):
                found.add("overclustering_gain", after.minus(before), plain.model, target="label")
        for need in self.needs(trial):
            protocol = f"{need.model.card.cluster_heads[0]} clusters"
            value = found.attempt(need.model.name, _head_accuracy, trial, need)
            found.add("cluster_head_accuracy", value, need.model, target="label", protocol=protocol)


def _head_accuracy(trial: Trial, need: Need) -> Estimate:
    """The mean over the checkpoint's heads, each cluster standing for its commonest training label."""
    split, target, counts = trial.split.first(), trial.target, need.model.card.cluster_heads
    clusters = np.zeros((len(counts), len(trial.dataset)), np.int64)
    clusters[:, need.inputs.rows] = np.asarray(trial.cache.read(need)).T

    def predict(head: int, fold: Fold, at: np.ndarray) -> Answers:
        own, labels = clusters[head], target.values[fold.train]
        classes = match_clusters(own[fold.train], labels, counts[head], len(target.names), False)
        return Answers.from_classes(classes[own[split.test[at]]])

    outputs = over_seeds({head: out_of_sample(split, target, partial(predict, head)) for head in range(len(counts))})
    return accuracy(outputs.correct, outputs.design)
