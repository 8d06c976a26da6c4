"""The multi-label sweep, the ridge path and retrieval against their peers."""

import numpy as np

from benchmarks.bench_probes import STRENGTHS, best_of_threads, flowers, generated, path_race
from benchmarks.harness import Row, benchmark, race, timed, with_private_memory


def tags(classes, labels):
    """Labels that each belong to a random tenth to half of the classes, with one entry in fifty flipped."""
    rng = np.random.default_rng(0)
    of_class = rng.random((classes.max() + 1, labels)) < np.geomspace(0.1, 0.5, labels)
    return (of_class[classes] ^ (rng.random((len(classes), labels)) < 0.02)).astype(np.float32)


def multilabel_race(name, x, y):
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import StandardScaler

    def peer():
        """OneVsRestClassifier's fits, with the warm starts that it cannot use itself."""
        z, path = StandardScaler().fit_transform(x), []
        models = [LogisticRegression(warm_start=True, max_iter=1000) for _ in y.T]
        for C in STRENGTHS:
            fits = [model.set_params(C=C).fit(z, label) for model, label in zip(models, y.T, strict=True)]
            path.append((np.vstack([fit.coef_ for fit in fits]), np.hstack([fit.intercept_ for fit in fits])))
        return z, path

    def objective(features, coef, intercept, C):
        logits = (features @ coef.T.astype(features.dtype) + intercept).astype(np.float64)
        return C * np.logaddexp(0, (1 - 2 * y) * logits).sum() + np.square(coef * features.std(0)).sum() / 2

    work = f"Multi-label probe, 13 values of C, {name} {len(x):,} x {x.shape[1]:,}, {y.shape[1]} labels"
    return path_race(work, x, y, "scikit-learn, one against the rest", peer, objective, "8x")


@benchmark
def multilabel(rows=5_000):
    x, classes = flowers("train")
    some = np.random.default_rng(0).permutation(len(x))
    yield multilabel_race("Flowers", x[some[:400]], tags(classes[some[:400]], 4))
    yield multilabel_race("Flowers", x[some[: rows // 4]], tags(classes[some[: rows // 4]], 8))
    x, classes = generated(rows, 384, 50)
    yield multilabel_race("generated", x, tags(classes, 14))


def ridge_race(name, x, classes):
    from sklearn.linear_model import RidgeCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    from replens.probes.ridge import DEFAULT_ALPHAS, RidgeProbe

    y = np.random.default_rng(0).standard_normal(classes.max() + 1, np.float32)[classes]
    our_time, probe = timed(lambda: RidgeProbe().fit(x, y), 2)
    peer_time, peer = best_of_threads(lambda: make_pipeline(StandardScaler(), RidgeCV(DEFAULT_ALPHAS)).fit(x, y), 2)
    quality = f"left-out error {probe.cv_score_ / peer[-1].best_score_:.4f}x the peer's"
    work = f"Ridge path, {len(DEFAULT_ALPHAS)} penalties, {name} {len(x):,} x {x.shape[1]:,}"
    return race(work, our_time, "RidgeCV", peer_time, "2x", quality)


@benchmark
def ridge(rows=50_000):
    x, classes = flowers("train", "test")
    for count in (400, rows // 25, rows // 8):
        some = np.random.default_rng(0).permutation(len(x))[:count]
        yield ridge_race("Flowers", x[some], classes[some])
    yield ridge_race("generated", *generated(rows, 512, 50))


def retrieval_race(name, x, y):
    """Every third row searches the others."""
    import torch
    from pytorch_metric_learning.utils.accuracy_calculator import AccuracyCalculator
    from torchmetrics.functional.retrieval import retrieval_average_precision

    from replens.compute.retrieval import retrieve

    asks = np.arange(len(x)) % 3 == 0
    queries, gallery, own, labels = x[asks], x[~asks], y[asks], y[~asks]

    def unit(rows):
        return torch.nn.functional.normalize(torch.from_numpy(rows))

    def with_torchmetrics():
        scores = unit(queries) @ unit(gallery).T + 2  # it ignores scores under 0
        relevant = torch.from_numpy(own[:, None] == labels)
        return np.mean(
            [retrieval_average_precision(*row) for row in zip(scores, relevant, strict=True) if row[1].any()]
        )

    def with_metric_learning():
        calculator = AccuracyCalculator(include=("mean_average_precision",), device=torch.device("cpu"))
        return calculator.get_accuracy(unit(queries), own, unit(gallery), labels)["mean_average_precision"]

    our_time, found = timed(lambda: retrieve(queries, gallery, own, labels), 2)
    peers = {"torchmetrics": timed(with_torchmetrics), "pytorch-metric-learning": timed(with_metric_learning)}
    faster = min(peers, key=lambda peer: peers[peer][0])
    peer_time, expected = peers[faster]
    quality = f"differs by {abs(np.nanmean(found.average_precision) - expected):.0e}"
    work = f"Retrieval mAP, {name} {len(queries):,} in {len(gallery):,} x {x.shape[1]:,}"
    return race(work, our_time, faster, peer_time, "2x", quality)


@benchmark
def retrieval(rows=12_000):
    x, y = flowers("train", "test")
    yield retrieval_race("Flowers", x[y < 8], y[y < 8])
    yield retrieval_race("Flowers", x[: rows * 2 // 3], y[: rows * 2 // 3])
    yield retrieval_race("Flowers in two classes", x[: rows * 2 // 3], y[: rows * 2 // 3] % 2)
    yield retrieval_race("generated in two classes", *generated(rows, 512, 2))
    yield retrieval_race("generated", *generated(rows, 512, 100))


@benchmark
def retrieval_large(rows=50_000):
    from replens.compute.retrieval import retrieve

    (x, y), ids = generated(rows, 512, 1_000), np.arange(rows)
    seconds, found, megabytes = with_private_memory(lambda: retrieve(x, x, y, y, ids, ids))
    work, quality = f"Retrieval mAP, {rows:,} in {rows:,} x 512", f"mAP {np.nanmean(found.average_precision):.3f}"
    yield Row(work, f"{seconds:.3g} s", "", f"{megabytes:,.0f} MB", "bounded memory", quality)
