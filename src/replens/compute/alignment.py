"""Inner products between the Gram matrices of several representations, none of which is ever held whole.

With K = XX' and L = YY', the sum of K * L equals the squared norm of X'Y. The first form costs rows squared for each
representation; the second costs columns squared for each pair. Whichever is cheaper is used.
"""

from collections.abc import Iterator, Sequence
from itertools import chain, combinations_with_replacement

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from replens.compute.blocks import Positions, Transformed, as_floats, cached_spans, spans, uploaded
from replens.compute.memory import BLOCK_BYTES, block_bytes, cached_values
from replens.compute.products import gram, product
from replens.core.features import Rows

Pairs = Sequence[tuple[int, int]]
TILE = 1024


def centred(x: Rows, device: torch.device, dtype: torch.dtype) -> Transformed:
    """`x` less its column means, and scaled to entries of about 1.

    The first row is subtracted before anything is summed or rounded, so a large offset costs no precision.
    """
    x = uploaded(x, device)
    first = as_floats(x[:1], device)
    origin = first.to(torch.promote_types(first.dtype, dtype), copy=True)
    total, reach = torch.zeros(x.shape[1], dtype=torch.float64, device=device), origin.new_zeros(())
    for rows in cached_spans(x, device):
        block = as_floats(x[rows], device) - origin
        total += block.sum(0)
        reach = torch.maximum(reach, block.abs_().amax())
    scale = 1 / max(float(reach), torch.finfo(origin.dtype).tiny)
    shift = (total * (-scale / x.shape[0])).to(origin.dtype)

    def transform(values: ArrayLike, device: torch.device) -> Tensor:
        block = as_floats(values, device) - origin
        return torch.add(shift, block, alpha=scale, out=block).to(dtype)

    return Transformed(x, device, transform, dtype)


def alignments(xs: Sequence[Transformed], pairs: Pairs) -> tuple[Tensor, Tensor, Tensor]:
    """For each pair, the sum of K * L off the diagonal and the size of the sum that was rounded to get it; and each
    representation's diagonal. All in float64.
    """
    diagonals = torch.zeros(len(xs), xs[0].shape[0], dtype=torch.float64, device=xs[0].device)
    first, second = torch.tensor(pairs).T
    if _by_rows(xs, pairs):
        sums = diagonals.new_zeros(len(xs), len(xs))
        for rows, columns, tiles in _gram_tiles(xs):
            if rows == columns:
                diagonals[:, rows] = tiles.diagonal(dim1=1, dim2=2)
                tiles.diagonal(dim1=1, dim2=2).zero_()
            for piece in tiles.flatten(1).split(max(1024, cached_values(sums.device) // len(xs)), dim=1):
                piece = piece.double()
                sums.addmm_(piece, piece.T, alpha=1 if rows == columns else 2)
        return sums[first, second], sums[first, second], diagonals
    sums = diagonals.new_zeros(len(pairs))
    largest = max(xs[i].shape[1] * xs[j].shape[1] for i, j in pairs)
    for batch in spans(len(pairs), block_bytes(sums.device) // largest):
        products = _covariances(xs, pairs[batch], _row_spans(xs), diagonals)
        sums[batch] = torch.stack([_squares(each) for each in products])
    return sums - (diagonals @ diagonals.T)[first, second], sums, diagonals


def alignments_without(xs: Sequence[Transformed], pairs: Pairs, parts: Tensor) -> Tensor:
    """For each pair, the sum of K * L, diagonal included, over the rows outside each part and then over all rows.

    `parts` numbers each row's part from 0, and is on the CPU.
    """
    count = int(parts.max()) + 1
    sums = torch.zeros(len(pairs), count + 1, dtype=torch.float64, device=xs[0].device)
    if _by_rows(xs, [*pairs, *pairs]):  # the other form goes through the rows twice
        kept = (parts[:, None] != torch.arange(count + 1)).to(sums)
        for rows, columns, tiles in _gram_tiles(xs):
            for total, (i, j) in zip(sums, pairs, strict=True):
                entries = (tiles[i] * tiles[j]).double()
                total += (kept[rows] * (entries @ kept[columns])).sum(0) * (1 if rows == columns else 2)
        return sums
    whole = _covariances(xs, pairs, _row_spans(xs))
    sums[:, count] = torch.stack([_squares(each) for each in whole])
    for part in range(count):
        members = (parts == part).nonzero()[:, 0].numpy()
        own = _covariances(xs, pairs, [members[rows] for rows in _row_spans(xs) if rows.start < len(members)])
        sums[:, part] = torch.stack([_squares(some.sub_(all_)) for some, all_ in zip(own, whole, strict=True)])
    return sums


def _by_rows(xs: Sequence[Transformed], pairs: Pairs) -> bool:
    widths = [x.shape[1] for x in xs]
    by_columns = sum(widths[i] * widths[j] * (1 if i == j else 2) for i, j in pairs)
    return xs[0].shape[0] * sum(width + 64 for width in widths) < by_columns  # 64: a pass over a tile, in products


def _gram_tiles(xs: Sequence[Transformed]) -> Iterator[tuple[slice, slice, Tensor]]:
    """The same tile of every Gram matrix, for each tile on or above the diagonal."""
    blocks = spans(xs[0].shape[0], min(TILE, int((BLOCK_BYTES / len(xs)) ** 0.5)))
    for rows, columns in combinations_with_replacement(blocks, 2):
        tiles = [gram(x[rows]) if rows == columns else product(x[rows], x[columns]) for x in xs]
        yield rows, columns, torch.stack(tiles)


def _row_spans(xs: Sequence[Transformed]) -> list[slice]:
    values = block_bytes(xs[0].device) // 8
    return spans(xs[0].shape[0], max(512, min(1 << 14, values // sum(x.shape[1] for x in xs))))


def _covariances(
    xs: Sequence[Transformed], pairs: Pairs, blocks: Sequence[Positions], diagonals: Tensor | None = None
) -> list[Tensor]:
    """For each pair, X'Y over these blocks of rows. Fills in the Gram `diagonals`."""
    products = [torch.zeros(xs[i].shape[1], xs[j].shape[1], dtype=xs[i].dtype, device=xs[i].device) for i, j in pairs]
    for rows in blocks:
        columns = {}
        for i in set(chain(*pairs)):
            block = xs[i][rows]
            columns[i] = block.T.contiguous()
            if diagonals is not None:
                diagonals[i, rows] = torch.linalg.vector_norm(block, dim=1).double() ** 2
        for (i, j), total in zip(pairs, products, strict=True):
            total += gram(columns[i]) if i == j else product(columns[i], columns[j])
    return products


def _squares(matrix: Tensor) -> Tensor:
    return matrix.square().sum(1).sum(dtype=torch.float64)
