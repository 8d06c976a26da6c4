"""The search of `find`, replayed on real features against trying every candidate."""

import numpy as np

from benchmarks.candidates import DATASETS, candidate_features
from benchmarks.harness import Row, benchmark

SEEDS = 12


def final_scores(target, groups, features):
    """What trying all would find: each model and layer under the linear probe, on 30% of the images held out."""
    from replens.evaluation import ProbeSpec, evaluate, get_metric, make_split

    split, top1 = make_split(target, keys=np.arange(len(groups)), sources=groups, holdout=0.3), get_metric("top1")
    return {
        (model, layer): top1.score(evaluate(ProbeSpec.parse("linear"), x, target, split, top1)).value
        for model, layers in features.items()
        for layer, x in layers.items()
    }


def replay(target, groups, features, seed):
    """The finalists with their layers, and the forward passes spent."""
    from replens.evaluation import get_metric
    from replens.study import halving

    images = len(groups)
    order = halving.sampling_order(target, groups, np.arange(images), 0.3, seed)
    rounds = halving.schedule(len(features), len(order), len(target.names))
    models, passes, seen = list(features), 0, 0
    for each in rounds:
        rows, standings = np.sort(order[: each.images]), {}
        for model in models:
            scores = {
                layer: halving.quick_score(x[rows], target, rows, groups, get_metric("top1"), "cpu")
                for layer, x in features[model].items()
            }
            standings[model] = halving.best_layer(scores)
        passes, seen = passes + len(models) * (len(rows) - seen), len(rows)
        models = halving.survivors(standings, each, last=each is rounds[-1])
    return [(model, standings[model].layer) for model in models], passes + len(models) * (images - seen)


def row(name, target, groups, features, finals, goal):
    losses, savings = [], []
    for seed in range(SEEDS):
        finalists, passes = replay(target, groups, features, seed)
        losses.append(100 * (max(finals.values()) - max(finals[each] for each in finalists)))
        savings.append(len(features) * len(groups) / passes)
    return Row(
        f"Search, {name}, {len(features)} models, {len(groups):,} images, {SEEDS} seeds",
        f"{len(features) * len(groups) / np.mean(savings):,.0f} passes",
        f"trying all, {len(features) * len(groups):,}",
        f"{np.mean(savings):.1f}x",
        goal,
        f"mean loss {np.mean(losses):.2f} points, worst {max(losses):.2f}",
    )


@benchmark
def search():
    from replens.evaluation import read_target

    for name in DATASETS:
        labels, groups, features = candidate_features(name)
        target = read_target(labels.to_frame())
        goal = "5x, loss under 0.3" if len(groups) >= 10_000 else "loss under 0.3"
        yield row(name, target, groups, features, final_scores(target, groups, features), goal)
