"""The solvers on a GPU against plain torch: `python -m benchmarks gpu-solvers`.

Both sides start from arrays on the host. The peers keep torch's default, exact float32; our sweep and k-means use TF32.
Without CUDA, a tiny version runs on the CPU to show that all of it works.
"""

import contextlib
import itertools

import numpy as np
import torch
from torch.nn import functional

from benchmarks.harness import benchmark, race, timed

STRENGTHS = (1e-4, 1e-3, 1e-2)


def features(rows, columns, classes, device, seed):
    """Overlapping classes behind a ReLU, with a power-law spectrum over a floor of noise."""
    torch.manual_seed(0)
    mixing = torch.randn(256, columns, device=device) / torch.arange(1, 257, device=device)[:, None] ** 0.5
    centers = 0.65 * torch.randn(classes, 256, device=device)
    torch.manual_seed(seed)
    y = torch.randint(classes, (rows,), device=device)
    hidden = centers[y] + torch.randn(rows, 256, device=device)
    x = torch.rand(rows, columns, device=device).sub_(0.5).addmm_(hidden, mixing, beta=2).relu_()
    return x.cpu().numpy(), y.cpu().numpy()


def unit(x, device):
    return functional.normalize(torch.from_numpy(x).to(device))


def search(x, y, queries, device):
    import replens

    def peer():
        gallery, asked = unit(x, device), unit(queries, device)
        return torch.cat([(some @ gallery.T).topk(20).indices for some in asked.split(2048)]).cpu().numpy()

    ours, (_, found) = timed(lambda: replens.nearest_neighbors(queries, x, 20, device=device))
    theirs, expected = timed(peer)
    same = (found[:, :, None] == expected[:, None]).any(2).mean()
    return f"Exact k-NN, {len(queries):,} queries", ours, "product and topk", theirs, "2x", f"{same:.3%} the same"


def sweep(x, y, queries, device):
    from replens.compute.design import DesignMatrix
    from replens.compute.logistic import Logistic

    def standardised():
        z = torch.from_numpy(x).to(device)
        return (z - z.mean(0)).div_(z.std(0, correction=0)), torch.from_numpy(y).to(device)

    def objective(z, labels, slopes, intercept, C):
        loss = functional.cross_entropy(functional.linear(z, slopes, intercept), labels)
        return loss + slopes.square().sum() / (2 * C * len(z))

    def ours():
        return [each[0].cpu() for each in Logistic(DesignMatrix(x, device), y).path(STRENGTHS)]

    def peer(goals):
        """Warm starts, and each fit stops within 0.1% of our objective, or after 200 passes."""
        z, labels = standardised()
        slopes = torch.zeros(int(y.max()) + 1, x.shape[1], device=device, requires_grad=True)
        intercept = torch.zeros(len(slopes), device=device, requires_grad=True)
        reached = []
        for C, goal in zip(STRENGTHS, goals, strict=True):
            optimizer = torch.optim.LBFGS(
                [slopes, intercept], max_iter=200, max_eval=200, history_size=10, line_search_fn="strong_wolfe"
            )
            values = []

            def closure(C=C, goal=goal, optimizer=optimizer, values=values):
                optimizer.zero_grad()
                value = objective(z, labels, slopes, intercept, C)
                values.append(value.item())
                if values[-1] <= 1.001 * goal:
                    raise StopIteration
                value.backward()
                return value

            with contextlib.suppress(StopIteration):
                optimizer.step(closure)
            reached.append(min(values))
        return reached

    our_time, path = timed(ours)
    data = standardised()
    goals = [
        objective(*data, each[:, :-1].to(device), each[:, -1].to(device), C).item()
        for C, each in zip(STRENGTHS, path, strict=True)
    ]
    del data
    theirs, reached = timed(lambda: peer(goals))
    quality = f"worst objective {max(np.divide(goals, reached)):.3f}x the peer's"
    return f"Linear probe, {len(STRENGTHS)} values of C", our_time, "torch's L-BFGS", theirs, "3x", quality


def clustering(x, y, queries, device):
    import replens

    k, starts = int(y.max()) + 1, 3

    def lloyd(rows):
        centers = rows[torch.randperm(len(rows), device=device)[:k]]
        for _ in range(25):
            distances, labels = torch.addmm(centers.square().sum(1), rows, centers.T, alpha=-2).min(1)
            sums = torch.zeros_like(centers).index_add_(0, labels, rows)
            centers = sums / labels.bincount(minlength=k).clamp_min(1)[:, None]
        return (distances + 1).sum().item()

    def peer():
        rows = unit(x, device)
        return min(lloyd(rows) for _ in range(starts))

    ours, probe = timed(lambda: replens.KMeansProbe(n_init=starts, device=device).fit(x, y))
    theirs, inertia = timed(peer)
    quality = f"inertia {probe.inertia_ / inertia:.4f}x the peer's"
    return f"k-means, {starts} starts", ours, "25 of Lloyd's steps in torch", theirs, "2x", quality


def alignment(x, y, queries, device):
    from replens.measures.cka import cka_pairs

    xs, pairs = np.split(x, 5), list(itertools.combinations(range(5), 2))

    def one_pair(i, j):
        a, b = (torch.from_numpy(xs[each]).to(device) for each in (i, j))
        a, b = a - a.mean(0), b - b.mean(0)
        return ((a.T @ b).square().sum() / ((a.T @ a).norm() * (b.T @ b).norm())).item()

    ours, values = timed(lambda: cka_pairs(xs, pairs, debiased=False, device=device))
    theirs, expected = timed(lambda: [one_pair(*pair) for pair in pairs])
    quality = f"differs by {np.abs(np.subtract(values, expected)).max():.0e}"
    return "CKA, all pairs of its five fifths", ours, "torch, pair by pair", theirs, "2x", quality


@benchmark
def gpu_solvers(tiny=False):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    tiny = tiny or device == "cpu"
    rows, asked, columns, classes = (3_000, 600, 64, 10) if tiny else (640_000, 50_000, 2_048, 1_000)
    (x, y), (queries, _) = features(rows, columns, classes, device, 1), features(asked, columns, classes, device, 2)
    for contest in (search, sweep, clustering, alignment):
        contest(x[:3_000], y[:3_000] % 10, queries[:600], device)  # loads the kernels
        work, *outcome = contest(x, y, queries, device)
        yield race(f"{work}, {rows:,} x {columns:,}, {classes:,} classes, on {device}", *outcome)
