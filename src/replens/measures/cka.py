"""Linear centred kernel alignment."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.special import stdtrit
from torch import Tensor

from replens.compute.alignment import Pairs, alignments, alignments_without, centred
from replens.compute.blocks import Matrix, Transformed, spans
from replens.compute.checks import check_values
from replens.compute.memory import Device, backing_off, cached_values, solver_device
from replens.core import registry
from replens.core.errors import InputError
from replens.core.features import Rows
from replens.measures.inputs import aligned, codes

# Debiasing subtracts nearly equal sums when a few rows dwarf the rest. These are the smallest shares of the sum that
# may be left for the answer to be trusted.
_TRUSTED = {torch.float32: 1e-2, torch.float64: 1e-12}
_JACKKNIFE_PARTS = 40


@registry.measures.register(
    "cka", kind="pair", bounds=(-1, 1), symmetric=True, identity=1, invariant=("rotation", "scale", "shift")
)
def cka(x: Matrix, y: Matrix, debiased: bool = True, *, device: Device = None) -> float:
    """Linear centred kernel alignment: how alike two representations of the same images are.

    It is HSIC(K, L) / sqrt(HSIC(K, K) HSIC(L, L)) for the Gram matrices K and L (Kornblith et al. 2019), and is 1 when
    they differ only by rotation, scale and shift. The debiased estimator leaves out the diagonals: it is near 0, and
    may be just below, for unrelated features. The plain one lies in [0, 1], but nears 1 when columns outnumber rows.

    Args:
        x, y: Features of the same images, of any widths.
        debiased: Which estimator to use.
        device: Where to compute. None is CUDA where there is one.

    Returns:
        A number from -1 to 1.

    Example:
        >>> round(cka([[0], [1], [2], [5]], [[0], [2], [4], [10]]), 3)
        1.0
    """
    xs = aligned([x, y], "xy", _fewest(debiased))
    (value,) = _ckas(xs, "xy", [(0, 1)], debiased, solver_device(device))
    if isinstance(value, InputError):
        raise value
    return value


def cka_pairs(
    xs: Sequence[Rows], pairs: Pairs, *, debiased: bool = True, device: Device = None
) -> list[float | InputError]:
    """The CKA of each pair of positions in `xs`. A representation that cannot be measured spoils only its own pairs."""
    if bad := [pair for pair in pairs if not all(0 <= i < len(xs) for i in pair)]:
        raise InputError(f"The pair {bad[0]} is not among the {len(xs)} representations, which are numbered from 0.")
    names = ["A representation"] * len(xs)
    matrices = aligned(xs, [f"representation {i}" for i in range(len(xs))], fewest=0)
    if matrices and (count := matrices[0].shape[0]) < _fewest(debiased):
        return [InputError(f"CKA needs at least {_fewest(debiased)} images, but there are {count}.")] * len(pairs)
    return _ckas(matrices, names, pairs, debiased, solver_device(device))


@backing_off
def cka_interval(
    x: Matrix, y: Matrix, *, debiased: bool = True, groups: ArrayLike | None = None, device: Device = None
) -> tuple[float, float, float]:
    """CKA with the bounds of its 95% interval, which is the whole range where there are too few rows to tell.

    The images, or their `groups`, are dealt into at most 40 parts, and a jackknife leaves out one part at a time. It
    works on the scale of atanh(CKA), where the error is nearly symmetric. A bootstrap would repeat rows, and the
    debiased estimator reads repeats as agreement.
    """
    xs = aligned([x, y], "xy", _fewest(debiased))
    units = np.arange(xs[0].shape[0]) if groups is None else codes(groups, "groups", xs[0].shape[0])
    parts = torch.from_numpy(np.random.default_rng(0).permutation(units.max() + 1)[units] % _JACKKNIFE_PARTS)
    for values, name in zip(xs, "xy", strict=True):
        check_values(values, name)
    floor = -1.0 if debiased else 0.0
    for dtype, trusted in _TRUSTED.items():
        hsic, sums = _hsic_without([centred(values, solver_device(device), dtype) for values in xs], parts, debiased)
        if (hsic[1:] > trusted * sums[1:]).all():
            break
    else:
        return cka(x, y, debiased, device=device), floor, 1.0
    values = (hsic[0] / (hsic[1] * hsic[2]).sqrt()).clamp(floor, 1).cpu().numpy()
    stretched = np.arctanh(values.clip(-1 + 1e-7, 1 - 1e-7))
    freedom = len(values) - 2
    margin = stdtrit(freedom, 0.975) * np.sqrt(freedom * stretched[:-1].var())
    value, (low, high) = values[-1], np.tanh(stretched[-1] + np.array([-margin, margin]))
    return float(value), float(np.clip(low, floor, value)), float(max(high, value))


def _fewest(debiased: bool) -> int:
    return 4 if debiased else 2


@backing_off
def _ckas(
    xs: Sequence[Rows], names: Sequence[str], pairs: Pairs, debiased: bool, device: torch.device
) -> list[float | InputError]:
    faults: dict[int, InputError] = {}
    for i in {i for pair in pairs for i in pair}:
        try:
            check_values(xs[i], names[i])
        except InputError as error:
            faults[i] = error
    found: dict[tuple[int, int], float] = {}
    doubtful: set[int] = set()
    for dtype, trusted in _TRUSTED.items():
        wanted = {(min(pair), max(pair)) for pair in pairs if faults.keys().isdisjoint(pair)} - found.keys()
        if not wanted:
            break
        used = sorted({i for pair in wanted for i in pair})
        needed = sorted(wanted | {(i, i) for i in used})
        matrices = [centred(xs[i], device, dtype) for i in used]
        values, sums = _hsic_of_all(matrices, [(used.index(i), used.index(j)) for i, j in needed], debiased)
        hsic = dict(zip(needed, values.tolist(), strict=True))
        clear = dict(zip(needed, (values > trusted * sums).tolist(), strict=True))
        doubtful = {i for i in used if not clear[i, i]}
        for i, j in wanted:
            if doubtful.isdisjoint((i, j)):
                value = hsic[i, j] / (hsic[i, i] * hsic[j, j]) ** 0.5
                found[i, j] = min(max(value, -1.0 if debiased else 0.0), 1.0)
    for i in doubtful:
        faults[i] = InputError(
            f"{names[i]} has no structure for debiased CKA to compare: its rows are all equally far apart, or all "
            "but one are the same. Use more images, or debiased=False."
        )
    return [faults.get(i) or faults.get(j) or found[min(i, j), max(i, j)] for i, j in pairs]


def _hsic_of_all(xs: Sequence[Transformed], pairs: Pairs, debiased: bool) -> tuple[Tensor, Tensor]:
    """HSIC for each pair, and the sum of K * L that its rounding error is proportional to."""
    sums, rounded, diagonals = alignments(xs, pairs)
    first, second = torch.tensor(pairs).T
    diagonal = (diagonals @ diagonals.T)[first, second]
    if not debiased:
        return sums + diagonal, sums + diagonal
    # The rows of a centred Gram matrix sum to 0, so without the diagonal they sum to minus the diagonal.
    traces = diagonals.sum(1)
    return _hsic(sums, diagonal, traces[first] * traces[second], xs[0].shape[0], True), rounded


def _hsic_without(xs: Sequence[Transformed], parts: Tensor, debiased: bool) -> tuple[Tensor, Tensor]:
    """The same for (x, y), (x, x) and (y, y), with each part left out and then with none; 0 for too few rows."""
    pairs = [(0, 1), (0, 0), (1, 1)]
    sums = alignments_without(xs, pairs, parts)
    kept = (parts[:, None] != torch.arange(sums.shape[1])).to(sums)
    diagonals, row_sums = [], []
    for x in xs:
        blocks = spans(len(kept), max(128, cached_values(x.device) // x.shape[1]))
        totals = sum(x[rows].double().T @ kept[rows] for rows in blocks)
        diagonal, products = kept.new_empty(len(kept), 1), torch.empty_like(kept)
        for rows in blocks:
            block = x[rows].double()
            diagonal[rows, 0], products[rows] = block.square().sum(1), block @ totals
        diagonals.append(diagonal[:, 0])
        row_sums.append(kept * (products - diagonal if debiased else products))
    n = kept.sum(0)
    hsic = [
        _hsic(
            total - (diagonals[i] * diagonals[j]) @ kept if debiased else total,
            (row_sums[i] * row_sums[j]).sum(0),
            row_sums[i].sum(0) * row_sums[j].sum(0),
            n,
            debiased,
        )
        for total, (i, j) in zip(sums, pairs, strict=True)
    ]
    return torch.stack(hsic).where(n >= _fewest(debiased), 0), sums.amax(1, keepdim=True)


def _hsic(entries: Tensor, rows: Tensor, totals: Tensor, n: Tensor | int, debiased: bool) -> Tensor:
    """HSIC up to a factor, from the products of two Gram matrices' entries, row sums and totals."""
    if debiased:
        return entries - 2 * rows / (n - 2) + totals / ((n - 1) * (n - 2))
    return entries - 2 * rows / n + totals / n**2
