"""Euclidean k-means with greedy k-means++ seeding, all starts together, and its mini-batch form."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from replens.compute.blocks import Transformed, spans
from replens.compute.memory import block_bytes, cached_values, resident_bytes
from replens.compute.products import gram, product

BATCH_SIZE = 16_384
_MAX_STEPS = 300
_SEEDS_APART = 128  # one more seed is drawn at a time for this many still to come, so that two seldom share a cluster
# Steps on a Gram matrix are cheap, and go on until nothing moves. Other starts are compared once a step gains less
# than the first share of their inertia, and the best runs on to the second.
_SETTLED = 1e-3
_FINISHED = 1e-5


class Clusters(NamedTuple):
    """Centres, each row's cluster, and the sum of squared distances. A cluster that stays empty is dropped."""

    centers: Tensor
    labels: Tensor
    inertia: float


def closeness(block: Tensor, centers: Tensor) -> Tensor:
    """`|row|^2 - |row - centre|^2` for each row and centre: the largest is the nearest."""
    return product(block, 2 * centers).sub_(centers.square().sum(1))


def kmeans(x: Tensor, k: int, n_init: int, seed: int) -> Clusters:
    """The best of `n_init` runs of Lloyd's algorithm."""
    rng = np.random.default_rng(seed)
    mean = x.mean(0)
    space = _Space(x - mean, k * n_init)
    together = max(1, resident_bytes(x.device) // (4 * len(x) * k))
    runs = (
        _Lloyd(space, _starts(space, k, min(together, n_init - done), rng), k).best()
        for done in range(0, n_init, together)
    )
    inertia, labels = min(runs, key=lambda run: run[0])
    return Clusters(_centers(space.x, labels) + mean, labels.unique(return_inverse=True)[1], inertia)


def minibatch_kmeans(x: Transformed, k: int, n_init: int, seed: int, batch_size: int = BATCH_SIZE) -> Clusters:
    """`kmeans` on a sample, then passes over all rows in random batches, with the centres updated after each.

    A row that changes cluster leaves its old centre, so early mistakes fade and the fixed points are Lloyd's.
    """
    rng, count = np.random.default_rng(seed), x.shape[0]
    sample = np.sort(rng.permutation(count)[: max(min(3 * batch_size, BATCH_SIZE), 3 * k)])
    centers, first, _ = kmeans(x[sample], k, n_init, seed)
    labels = torch.full((count,), -1, device=x.device)
    labels[sample] = first
    counts = first.bincount()
    sums = centers.double() * counts[:, None]
    for done in range(_MAX_STEPS):
        gain, inertia = sums.new_zeros(2)
        for batch in np.array_split(rng.permutation(count), math.ceil(count / batch_size)):
            batch.sort()
            block, old = x[batch], labels[batch]
            scores = closeness(block, centers)
            best, new = scores.max(1)
            inertia += _spread(block, best)
            gain += (best - scores.gather(1, old.clamp_min(0)[:, None])[:, 0]).sum()
            labels[batch] = new
            moved = (new != old).nonzero()[:, 0]
            changed, change = _transfer(block, moved, old[moved], new[moved], counts)
            sums[changed] += change
            centers = torch.where(counts[:, None] > 0, sums / counts[:, None], centers).float()
        if done and gain <= _SETTLED * inertia:
            break
    return _assigned(x, centers[counts > 0])


def _assigned(x: Transformed, centers: Tensor) -> Clusters:
    labels, inertia = torch.empty(x.shape[0], dtype=torch.int64, device=x.device), centers.new_zeros(()).double()
    for span in spans(x.shape[0], BATCH_SIZE // 4):
        block = x[span]
        best, labels[span] = closeness(block, centers).max(1)
        inertia += _spread(block, best)
    return Clusters(centers, labels, float(inertia))


def _spread(block: Tensor, best: Tensor) -> Tensor:
    return (block.norm(dim=1).square() - best).clamp_min(0).sum()


class _Space:
    """Inner products with all rows of `x`: of a row, or of a sum of rows, `finish(table[row])`.

    With few rows `table` is their Gram matrix, so that after one product the number of columns costs nothing.
    """

    def __init__(self, x: Tensor, centers: int) -> None:
        self.x, self.norms = x, x.norm(dim=1).square()
        count, columns = x.shape
        self.is_gram = 4 * count**2 <= resident_bytes(x.device) and count <= min(15 * centers, 40 * columns)
        self.table = gram(x) if self.is_gram else x

    def finish(self, rows: Tensor) -> Tensor:
        return rows if self.is_gram else product(rows, self.x)


def _starts(space: _Space, k: int, starts: int, rng: np.random.Generator) -> Tensor:
    """Each start's first labels. With many rows, the seeding and the costly early steps use a sample."""
    size = max(4_096, 40 * k)
    if space.is_gram or len(space.x) < 2 * size:
        return _seed(space, k, starts, rng)
    sample = _Space(space.x[rng.permutation(len(space.x))[:size]], k * starts)
    settled = _Lloyd(sample, _seed(sample, k, starts, rng), k).settled()
    return torch.stack([closeness(space.x, _centers(sample.x, labels)).max(1).indices for labels in settled])


def _seed(space: _Space, k: int, starts: int, rng: np.random.Generator) -> Tensor:
    """For each start, each row's nearest of k seeds. A seed is the best of a few rows drawn by squared distance."""
    norms, trials = space.norms, 2 + int(math.log(k))
    draws = torch.as_tensor(rng.random((k, starts, trials)), dtype=torch.float32, device=norms.device).transpose(0, 1)
    nearest = norms.new_full((starts, len(norms)), torch.inf)
    labels = torch.zeros_like(nearest, dtype=torch.int64)
    each = torch.arange(starts, device=norms.device)[:, None]
    done = 0
    while done < k:
        seeds = min(1 + done // 8, math.ceil((k - done) / _SEEDS_APART))
        if done:
            mass = nearest.cumsum(1)
            drawn = draws[:, done : done + seeds].flatten(1) * mass[:, -1:]
            candidates = torch.searchsorted(mass, drawn.contiguous())
        else:
            candidates = (draws[:, 0, :1] * len(norms)).long()
        candidates = candidates.clamp_max_(len(norms) - 1).view(starts, seeds, -1)
        products = space.finish(space.table.index_select(0, candidates.flatten())).view(*candidates.shape, -1)
        distances = torch.add(norms, products, alpha=-2, out=products).add_(norms[candidates][..., None])
        torch.minimum(distances, nearest[:, None, None], out=distances)
        winners = distances[each, torch.arange(seeds, device=norms.device), distances.sum(3).argmin(2)].clamp_min_(0)
        for chosen in winners.unbind(1):
            labels.masked_fill_(chosen < nearest, done)
            nearest = nearest.minimum(chosen)
            done += 1
    return labels


class _Lloyd:
    """Several starts' clusters, kept as each cluster's sum dotted with every row. A step costs only what moved."""

    def __init__(self, space: _Space, labels: Tensor, k: int) -> None:
        self._space, self._k, self._labels = space, k, labels
        starts, count = labels.shape
        self._dots = space.x.new_zeros(starts * k, count)
        self._counts = labels.new_zeros(starts * k)
        self._inertia = space.x.new_zeros(starts)
        self._noise = 1e-5 * space.norms.mean().item()
        clusters = (labels + k * torch.arange(starts, device=labels.device)[:, None]).flatten()
        self._move(torch.arange(count, device=labels.device).repeat(starts), torch.full_like(clusters, -1), clusters)

    def settled(self) -> Tensor:
        self._run(torch.arange(len(self._labels), device=self._labels.device), 0 if self._space.is_gram else _SETTLED)
        return self._labels

    def best(self) -> tuple[float, Tensor]:
        self.settled()
        start = self._inertia.argmin()
        if not self._space.is_gram:
            self._run(start[None], _FINISHED)
        return self._inertia[start].item(), self._labels[start]

    def _run(self, starts: Tensor, tolerance: float) -> None:
        together = max(1, cached_values(starts.device) // (self._k * self._labels.shape[1]))
        for _ in range(_MAX_STEPS):
            old = self._labels[starts]
            new = torch.cat([self._reassigned(some, tolerance) for some in starts.split(together)])
            which, rows = (new != old).nonzero(as_tuple=True)
            if not len(rows):
                return
            self._labels[starts], offsets = new, self._k * starts[which]
            self._move(rows, old[which, rows] + offsets, new[which, rows] + offsets)
            starts = starts[which.unique_consecutive()]

    def _move(self, rows: Tensor, old: Tensor, new: Tensor) -> None:
        changed, change = _transfer(self._space.table, rows, old, new, self._counts)
        for some in spans(len(changed), max(64, block_bytes(change.device) // (16 * self._dots.shape[1]))):
            self._dots.index_add_(0, changed[some], self._space.finish(change[some]))

    def _reassigned(self, starts: Tensor, tolerance: float) -> Tensor:
        """The next labels of these starts, unchanged for one that has settled. Records the present inertia."""
        labels, counts = self._labels[starts], self._counts.view(-1, self._k)[starts]
        dots = self._dots.view(len(self._labels), self._k, -1).index_select(0, starts)
        inverse = 1 / counts.clamp_min(1)
        lengths = torch.zeros_like(inverse).scatter_add_(1, labels, dots.gather(1, labels[:, None])[:, 0])
        lengths.mul_(inverse.square()).masked_fill_(counts == 0, torch.inf)
        scores = torch.addcmul(lengths[..., None], dots, inverse[..., None], value=-2, out=dots)
        own = scores.gather(1, labels[:, None])[:, 0]
        gains, distances = own - scores.amin(1), (own + self._space.norms).clamp_min_(0)
        self._inertia[starts] = inertia = distances.sum(1)
        which, rows = ((gains > self._noise) & (gains.sum(1) > tolerance * inertia)[:, None]).nonzero(as_tuple=True)
        labels[which, rows] = scores[which, :, rows].argmin(1)
        # As in scikit-learn, an empty cluster restarts from the row that is furthest from its centre.
        for i in (counts == 0).any(1).nonzero()[:, 0]:
            empty = (counts[i] == 0).nonzero()[:, 0]
            furthest, rows = distances[i].topk(len(empty))
            apart = furthest > self._noise + 1e-10
            labels[i, rows[apart]] = empty[apart]
        return labels


def _transfer(table: Tensor, rows: Tensor, old: Tensor, new: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """Move rows between clusters (from -1: from none). Updates `counts`; returns the changes as `_sums` does."""
    left = old >= 0
    clusters = torch.cat([new, old[left]])
    signs = torch.cat([torch.ones_like(new), -torch.ones_like(old[left])])
    counts.index_add_(0, clusters, signs)
    return _sums(table, torch.cat([rows, rows[left]]), clusters, signs.float())


def _centers(x: Tensor, labels: Tensor) -> Tensor:
    """The mean of each cluster that has rows."""
    clusters, sums = _sums(x, torch.arange(len(x), device=x.device), labels, x.new_ones(len(x)))
    return sums / labels.bincount()[clusters, None]


def _sums(table: Tensor, rows: Tensor, clusters: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct clusters and the weighted sum of each one's rows, without copying the rows."""
    clusters, order = clusters.sort(stable=True)
    distinct, sizes = clusters.unique_consecutive(return_counts=True)
    return distinct, torch.nn.functional.embedding_bag(
        rows[order], table, sizes.cumsum(0) - sizes, mode="sum", per_sample_weights=weights[order]
    )
