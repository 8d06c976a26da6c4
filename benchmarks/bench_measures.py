"""CKA, uniformity and exact search against their fastest peers."""

import itertools
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from threadpoolctl import threadpool_info

from benchmarks.harness import SHARED, Row, benchmark, peak_megabytes, race, timed


def realistic(count, seed):
    """Generated rows with the mean and the whole covariance spectrum of real ResNet-50 features, in 102 classes.

    Each is a real class's mean plus Gaussian noise with the real within-class covariance, so no row is a near copy
    of another.
    """
    with np.load(SHARED / "flowers102-resnet50.npz") as file:
        real, labels = file["test_features"].astype(np.float32), file["test_labels"]
    classes, labels = np.unique(labels, return_inverse=True)
    means = np.stack([real[labels == label].mean(0) for label in range(len(classes))])
    noise = real - means[labels]
    root = np.linalg.cholesky((noise.T @ noise / len(noise)).astype(np.float64) + 1e-6 * np.eye(2048))
    rng = np.random.default_rng(seed)
    rows = rng.standard_normal((count, 2048), np.float32) @ root.T.astype(np.float32)
    rows += means[np.sort(rng.integers(len(classes), size=count))]
    return rows


def related(count, rows=10_000):
    rng = np.random.default_rng(0)
    common = rng.standard_normal((rows, 2048), np.float32)
    return [common + rng.standard_normal(common.shape, np.float32) for _ in range(count)]


@benchmark
def cka():
    import torch
    from ckatorch import cka_base

    import replens
    from replens.measures.cka import cka_pairs

    xs = related(7)
    ours, value = timed(lambda: replens.cka(xs[0], xs[1]), repeats=2)
    peer, expected = timed(lambda: float(cka_base(*map(torch.from_numpy, xs[:2]), unbiased=True)))
    yield race("CKA, 10,000 x 2,048", ours, "ckatorch", peer, "10x", f"differs by {abs(value - expected):.0e}")
    pairs = list(itertools.combinations(range(7), 2))
    ours, values = timed(lambda: cka_pairs(xs, pairs))
    name, quality = "ckatorch (21 times its one pair)", f"first pair differs by {abs(values[0] - expected):.0e}"
    yield race("CKA, all pairs of 7 models, 10,000 x 2,048", ours, name, peer * len(pairs), "20x", quality)


def measure_uniformity(rows):
    import torch

    import replens

    x = np.random.default_rng(0).standard_normal((rows, 2048), np.float32)
    replens.uniformity(x[:8])
    before = peak_megabytes()
    seconds, value = timed(lambda: replens.uniformity(x))
    extra = peak_megabytes() - before
    block = torch.from_numpy(x[:4096])
    product, _ = timed(lambda: block @ block.T, repeats=3)
    return seconds, product * (rows / len(block)) ** 2 / 2, extra, value


@benchmark
def uniformity(rows=50_000):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:  # so that the peak memory is its own
        seconds, ideal, extra, value = fresh.submit(measure_uniformity, rows).result()
    yield Row(
        f"Uniformity, {rows:,} x 2,048",
        f"{seconds:.3g} s, {extra:.0f} MB beyond the input",
        f"the matrix product alone on half the pairs, {ideal:.3g} s",
        f"{ideal / seconds:.0%} of its rate",
        "80%, under 1 GB",
        f"{value:.5f}; theory gives {-4 + 8 / 2048:.5f}",
    )


def search_race(work, queries, gallery, k, target, graph=False):
    import faiss

    import replens
    from replens.measures.neighbor_overlap import neighbor_graph

    def flat_index():
        asked, held = queries.copy(), gallery.copy()
        faiss.normalize_L2(asked)
        faiss.normalize_L2(held)
        return faiss.knn(asked, held, k + graph, faiss.METRIC_INNER_PRODUCT)[1][:, graph:]

    def search():
        return neighbor_graph(gallery, k) if graph else replens.nearest_neighbors(queries, gallery, k)[1]

    repeats = 3 if queries.size * len(gallery) < 5e10 else 1
    (ours, found), (peer, expected) = timed(search, repeats), timed(flat_index, repeats)
    same = (found[:, :, None] == expected[:, None]).any(2).mean()
    size = f"{len(queries):,} in {len(gallery):,} x {gallery.shape[1]:,}"
    # faiss's OpenBLAS does not know newer processors. OPENBLAS_CORETYPE=SkylakeX gives it AVX-512.
    kernels = [
        pool["architecture"] for pool in threadpool_info() if "faiss" in pool["filepath"] and "architecture" in pool
    ]
    return race(
        f"{work}, {size}, k = {k}",
        ours,
        f"faiss flat {'/'.join(kernels)}",
        peer,
        target,
        f"{same:.3%} the same neighbours",
    )


@benchmark
def exact_search():
    rows = realistic(35_000, 0)
    queries, gallery = rows[::7].copy(), np.delete(rows, np.s_[::7], 0)
    for k in (5, 20):
        yield search_race("Exact k-NN, generated with a real spectrum", queries, gallery, k, "2x")
    with np.load(SHARED / "flowers102-resnet50.npz") as file:
        train, test = (file[f"{split}_features"].astype(np.float32) for split in ("train", "test"))
    yield search_race("Exact k-NN, Flowers-102", train, test, 20, "2x")
    yield search_race("Neighbour graph, Flowers-102", test, test, 5, "1x", graph=True)
    rng = np.random.default_rng(0)
    for asked, count, width, k in ((2000, 30_000, 2048, 20), (2000, 30_000, 384, 200), (10, 30_000, 2048, 5)):
        queries, gallery = (rng.standard_normal((n, width), np.float32) for n in (asked, count))
        yield search_race("Exact k-NN, random", queries, gallery, k, "1x")


@benchmark
def exact_search_real(data=SHARED / "cifar10"):
    import replens

    x = np.asarray(replens.extract("resnet18.tv_in1k", data, image_size=32))
    asked, few = len(x) // 5, min(400, len(x) // 2)
    yield search_race("Exact k-NN, ResNet-18 on CIFAR-10", x[:asked], x[asked:], 20, "2x")
    yield search_race("Exact k-NN, 96 of its columns", x[:asked, :96].copy(), x[asked:, :96].copy(), 10, "1x")
    yield search_race("Exact k-NN, few of its rows", x[:few], x[few : 2 * few], 5, "1x")


@benchmark
def exact_search_small():
    rng = np.random.default_rng(0)
    for asked, count, width, k in ((400, 400, 384, 5), (2000, 30_000, 128, 10), (200, 1000, 25_088, 20)):
        queries, gallery = (rng.standard_normal((n, width), np.float32) for n in (asked, count))
        yield search_race("Exact k-NN, random", queries, gallery, k, "1x")
