"""`compare_features` against a plain scikit-learn cross-validation with an inner search, on as many folds."""

import subprocess
import sys
import warnings

import numpy as np

from benchmarks.bench_probes import flowers, generated
from benchmarks.bench_tasks import tags
from benchmarks.harness import Row, benchmark, race, timed, with_private_memory


def plain_score(task, x, y, groups):
    from sklearn import metrics
    from sklearn.linear_model import LogisticRegressionCV, RidgeCV
    from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold, cross_val_predict
    from sklearn.multiclass import OneVsRestClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    from replens.probes.linear import DEFAULT_CS
    from replens.probes.ridge import DEFAULT_ALPHAS

    if task == "retrieve":
        cosines, others = metrics.pairwise.cosine_similarity(x), ~np.eye(len(x), dtype=bool)
        queries = zip(y[:, None] == y, cosines, others, strict=True)
        return np.mean([metrics.average_precision_score(same[keep], row[keep]) for same, row, keep in queries])
    logistic = LogisticRegressionCV(Cs=list(DEFAULT_CS), scoring="neg_log_loss")
    probe, method, metric = {
        "classify": (logistic, "predict", metrics.accuracy_score),
        "multilabel": (OneVsRestClassifier(logistic), "predict_proba", metrics.average_precision_score),
        "regress": (RidgeCV(DEFAULT_ALPHAS), "predict", metrics.r2_score),
    }[task]
    kind = GroupKFold if groups is not None else StratifiedKFold if task == "classify" else KFold
    pipeline, folds = make_pipeline(StandardScaler(), probe), kind(5, shuffle=True, random_state=0)
    with warnings.catch_warnings(action="ignore"):
        return metric(y, cross_val_predict(pipeline, x, y, groups=groups, cv=folds, method=method))


def target_of(task, classes):
    if task == "regress":
        return np.random.default_rng(0).standard_normal(classes.max() + 1)[classes]
    return tags(classes, 4) if task == "multilabel" else classes


def features_race(name, task, x, classes, groups=None):
    """Two models, each with half of the columns. The peer has one thread, with which it is faster on two cores."""
    from threadpoolctl import threadpool_limits

    import replens

    y, models = target_of(task, classes), dict(zip("ab", np.hsplit(x, 2), strict=True))
    metric = "top1" if task == "classify" else None
    ours, results = timed(lambda: replens.compare_features(models, y, groups, task, metric, repeats=1), 2)
    with threadpool_limits(1 if x.size < 2e6 else None):
        peer, scores = timed(lambda: [plain_score(task, each, y, groups) for each in models.values()])
    grouped = "" if groups is None else ", grouped"
    work = f"`compare_features`, {task}, 2 models, {name} {len(x):,} x {x.shape[1] // 2:,}{grouped}"
    quality = f"mean score {results.leaderboard().iloc[:, 0].mean():.3f} against {np.mean(scores):.3f}"
    return race(work, ours, "scikit-learn", peer, "2x", quality)


def import_seconds(statement):
    return timed(lambda: subprocess.run([sys.executable, "-c", statement], check=True))[0]


@benchmark
def compare_features():
    import replens

    x, classes = generated(200, 128, 5)
    for task in ("classify", "multilabel", "regress", "retrieve"):
        yield features_race("generated", task, x, classes)
    seconds, _ = timed(lambda: replens.compare_features({n: x[:, n : n + 64] for n in range(20)}, classes, repeats=1))
    yield Row("`compare_features`, classify, 20 models, generated 200 x 64", f"{seconds:.3g} s")

    x, classes = flowers("train", "test")
    x, classes = x[classes < 20, :1024], classes[classes < 20]
    for task in ("classify", "regress", "retrieve"):
        yield features_race("Flowers", task, x, classes, np.arange(len(x)) // 3 if task == "regress" else None)
    ours = import_seconds("from replens import compare_features")
    peer = import_seconds("import sklearn.linear_model, sklearn.model_selection")
    yield race("Importing `compare_features`, with torch", ours, "scikit-learn", peer)


@benchmark
def compare_features_large(rows=50_000):
    import replens

    x, classes = generated(rows, 512, 20)
    for task, groups in (("classify", None), ("multilabel", None), ("regress", np.arange(rows) // 4)):
        arguments = {"a": x}, target_of(task, classes), groups, task
        seconds, results, megabytes = with_private_memory(lambda: replens.compare_features(*arguments))  # noqa: B023
        work = f"`compare_features`, {task}, 1 model, generated {rows:,} x 512{'' if groups is None else ', grouped'}"
        score = results.leaderboard().iloc[0, 0]
        yield Row(work, f"{seconds:.3g} s", result=f"{megabytes:,.0f} MB", quality=f"score {score:.3f}")
