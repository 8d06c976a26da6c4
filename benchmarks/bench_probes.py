"""The linear probe and k-means against their peers."""

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.harness import SHARED, Row, benchmark, race, timed, with_private_memory

STRENGTHS = np.logspace(-4, 2, 13)


def flowers(*splits):
    with np.load(SHARED / "flowers102-resnet50.npz") as file:
        x, y = (np.concatenate([file[f"{split}_{part}"] for split in splits]) for part in ("features", "labels"))
    return x.astype(np.float32), np.unique(y, return_inverse=True)[1]


def generated(rows, columns, classes, seed=0):
    """Overlapping classes with a power-law spectrum behind a ReLU, like a backbone's. `seed` draws only the rows."""
    model, rng = np.random.default_rng(0), np.random.default_rng([1, seed])
    mixing = (
        model.standard_normal((columns, columns), np.float32)
        / np.arange(1, columns + 1, dtype=np.float32)[:, None] ** 0.5
    )
    centers = model.standard_normal((classes, columns), np.float32) * 0.5 * (np.arange(columns) < 64).astype(np.float32)
    y = rng.integers(classes, size=rows)
    return np.maximum((centers[y] + rng.standard_normal((rows, columns), np.float32)) @ mixing, 0), y


def best_of_threads(peer, repeats=1):
    """On few cores, the thread pools of NumPy and SciPy get in each other's way, and one thread can be faster."""
    with threadpool_limits(1):
        alone = timed(peer, repeats)
    return min(alone, timed(peer, repeats), key=lambda result: result[0])


def path_race(work, x, y, peer_name, peer, objective, target):
    """`peer` gives its standardised features, and its coefficients and intercepts for each of `STRENGTHS`."""
    from replens.compute.design import DesignMatrix
    from replens.compute.logistic import Logistic

    def ours():
        design = DesignMatrix(x)
        return design, list(Logistic(design, y).path(STRENGTHS))

    our_time, (design, path) = timed(ours, 2)
    peer_time, (z, fits) = best_of_threads(peer)
    worst = max(
        objective(x, *(part.numpy() for part in design.in_original_units(weights[0])), C) / objective(z, *fit, C)
        for C, weights, fit in zip(STRENGTHS, path, fits, strict=True)
    )
    return race(work, our_time, peer_name, peer_time, target, f"worst objective {worst:.3f}x the peer's")


def sweep_race(name, x, y, target):
    from scipy.special import logsumexp
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import StandardScaler

    def peer():
        z, model = StandardScaler().fit_transform(x), LogisticRegression(warm_start=True, max_iter=1000)
        return z, [(model.set_params(C=C).fit(z, y).coef_.copy(), model.intercept_.copy()) for C in STRENGTHS]

    def objective(features, coef, intercept, C):
        if len(coef) == 2:  # scikit-learn gives two classes one vector
            coef, intercept = np.diff(coef, axis=0), np.diff(intercept)
        logits = (features @ coef.T.astype(features.dtype) + intercept).astype(np.float64)
        logits = np.c_[np.zeros(len(y)), logits] if len(coef) == 1 else logits
        loss = (logsumexp(logits, 1) - logits[np.arange(len(y)), y]).sum()
        return C * loss + np.square(coef * features.std(0)).sum() / 2

    work = f"Linear probe, 13 values of C, {name} {len(x):,} x {x.shape[1]:,}, {y.max() + 1} classes"
    return path_race(work, x, y, "scikit-learn at its best thread count", peer, objective, target)


@benchmark
def linear_probe():
    from replens import LinearProbe

    x, y = flowers("train")
    yield sweep_race("Flowers", x, y, "8x")
    yield sweep_race("Flowers", x[y < 25], y[y < 25], "8x")
    yield sweep_race("generated", *generated(10_000, 768, 30), "8x")
    x, y = flowers("test")
    rows = np.random.default_rng(0).permutation(np.flatnonzero(np.isin(y, np.argsort(np.bincount(y))[-5:])))
    seconds, _ = timed(lambda: [LinearProbe().fit(x[rows[i : i + 320]], y[rows[i : i + 320]]) for i in range(15)])
    yield Row("15 default linear probes, 320 x 2,048", f"{seconds:.3g} s", target="3 s")
    x, y = generated(20_000, 512, 10)
    seconds, probe = timed(lambda: LinearProbe().fit(x, y))
    yield Row("Default linear probe, 20,000 x 512", f"{seconds:.3g} s", target="5 s", quality=f"C = {probe.C_:g}")


@benchmark
def linear_probe_large():
    yield sweep_race("generated", *generated(100_000, 384, 10), "8x")


@benchmark
def linear_probe_wide():
    rng = np.random.default_rng(0)
    x, y = generated(600, 256, 2)
    yield sweep_race("generated", np.maximum(x @ rng.standard_normal((256, 25_088), np.float32), 0), y, "8x")


def kmeans_race(name, x, y, targets):
    """Ten starts each, on all rows. faiss and superkmeans get 25 iterations a start, which is faiss's default."""
    import faiss
    from sklearn.cluster import KMeans
    from superkmeans import SuperKMeans

    from replens import KMeansProbe

    unit, k = x / np.linalg.norm(x, axis=1, keepdims=True), int(y.max()) + 1

    def inertia(centers):
        return (1 + (np.square(centers).sum(1) - 2 * unit @ centers.T).min(1)).sum(dtype=np.float64)

    def with_faiss():
        model = faiss.Kmeans(x.shape[1], k, nredo=10, min_points_per_centroid=1, max_points_per_centroid=len(x))
        model.train(unit)
        return model.centroids

    def with_superkmeans():
        options = {"iters": 25, "sampling_fraction": 1.0, "max_points_per_cluster": len(x)}
        return min((SuperKMeans(k, x.shape[1], seed=seed, **options).train(unit) for seed in range(10)), key=inertia)

    peers = {
        "scikit-learn": lambda: KMeans(k, n_init=10, random_state=0).fit(unit).cluster_centers_,
        "faiss": with_faiss,
        "superkmeans": with_superkmeans,
    }
    our_time, probe = timed(lambda: KMeansProbe().fit(x, y), 2)
    for peer, target in targets.items():
        seconds, centers = timed(peers[peer])
        quality = f"inertia {inertia(probe.cluster_centers_) / inertia(centers):.4f}x the peer's"
        yield race(f"k-means, {name} {len(x):,} x {x.shape[1]:,}, k = {k}", our_time, peer, seconds, target, quality)


@benchmark
def kmeans():
    yield from kmeans_race("Flowers", *flowers("train"), {"scikit-learn": "20x", "faiss": "4x"})
    yield from kmeans_race("generated", *generated(30_000, 512, 50), {"faiss": "2x", "superkmeans": "2x"})


@benchmark
def kmeans_small():
    yield from kmeans_race("generated", *generated(600, 384, 10), {"scikit-learn": "", "faiss": ""})


@benchmark
def kmeans_large():
    targets = dict.fromkeys(["scikit-learn", "faiss", "superkmeans"], "2x")
    yield from kmeans_race("generated", *generated(10_000, 2_048, 20), targets)


@benchmark
def kmeans_many_classes(rows=20_000, classes=2_000):
    from replens import KMeansProbe, LinearProbe

    x, y = generated(rows, 256, classes)
    seconds, probe, megabytes = with_private_memory(lambda: KMeansProbe().fit(x, y))
    linear, _ = timed(lambda: LinearProbe().fit(x, y))
    quality = f"{megabytes:,.0f} MB, inertia {probe.inertia_:.1f}"
    yield race(
        f"k-means, generated {rows:,} x 256, k = {classes:,}", seconds, "our linear probe", linear, "1x", quality
    )
