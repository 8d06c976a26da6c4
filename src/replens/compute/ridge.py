"""Ridge regression for every penalty, with exact held-out outputs, from one eigendecomposition."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from replens.compute.blocks import Transformed, as_tensor, spans
from replens.compute.memory import cached_values
from replens.compute.products import eigh, gram, product


class Ridge:
    """Minimises `|x @ slopes + intercept - y|^2 + alpha * |slopes|^2`. The columns of `x` and `y` have mean zero.

    Let H turn targets into fitted values. A group's residuals when it is left out are its ordinary ones, solved with
    its own block of I - H. That matrix is `basis @ diag(gains) @ basis.T`, plus I - 1/n if `x` is tall. Outputs are
    held out for `rows`, which must be whole `groups`.
    """

    def __init__(self, x: Transformed, y: Tensor, rows: np.ndarray, groups: np.ndarray) -> None:
        self._x, self._y = x, y[rows]
        count, columns = x.shape
        some = rows if len(rows) < count else slice(None)
        self._tall = count > columns + 1
        if self._tall:
            covariance, crossed = y.new_zeros(columns, columns), y.new_zeros(columns, y.shape[1])
            for span in spans(count, max(2048, cached_values(x.device) // columns)):
                transposed = x[span].T.contiguous()
                covariance += gram(transposed)
                crossed += transposed @ y[span]
            values, self._vectors = eigh(covariance)
            self._basis, self._projected = product(x[some], self._vectors.T), self._vectors.T @ crossed
        else:
            # Lowering every product makes the constant vector, which is the intercept's, the first eigenvector.
            products = gram(x[:])
            values, vectors = eigh(products.sub_(products.trace() / count**2))
            values, self._vectors = values[1:], vectors[:, 1:]
            self._basis, self._projected = self._vectors[some], self._vectors.T @ y
        self._values, self._groups = values.clamp_min(0), _members_by_size(groups[rows])

    def slopes(self, alpha: float) -> Tensor:
        """A row for each column of `y`."""
        solution = self._vectors @ (self._projected / (self._values + alpha)[:, None])
        return solution.T if self._tall else solution.T @ self._x[:]

    def held_out(self, alphas: Sequence[float]) -> Tensor:
        """For each penalty, each of `rows` as predicted by a fit without its group: alphas x rows x outputs."""
        penalties = as_tensor(alphas, self._x.device)[:, None]
        gains = (-1 if self._tall else penalties) / (self._values + penalties)
        scaled = self._projected.T * gains[:, None]
        residuals = product(scaled.flatten(0, 1), self._basis).view(*scaled.shape[:2], -1).mT
        if self._tall:
            residuals += self._y
            gains = pad(gains, (0, 1), value=-1 / self._x.shape[0])  # for the intercept
        for members in self._groups:
            for few in spans(len(members), cached_values(gains.device) // (members.shape[1] * gains.shape[1])):
                basis = pad(self._basis[members[few]], (0, int(self._tall)), value=1)
                residuals[:, members[few]] = self._without_own(basis, gains, residuals[:, members[few]])
        return self._y - residuals

    def _without_own(self, basis: Tensor, gains: Tensor, residuals: Tensor) -> Tensor:
        """Solve for groups of one size. `basis` is groups x members x values; the others begin with the alphas."""
        size, width = basis.shape[1:]
        if size == 1:
            return residuals / (product(gains, basis[:, 0].square()) + self._tall)[..., None, None]
        squares = basis.mT @ basis if size > width else None
        for own, gain in zip(residuals, gains, strict=True):
            if squares is None:
                blocks = (basis * gain) @ basis.mT
                blocks.diagonal(dim1=1, dim2=2).add_(self._tall)
                own[:] = torch.linalg.solve_ex(blocks, own).result
            else:  # Woodbury's identity
                own -= basis @ torch.linalg.solve_ex(squares + torch.diag(1 / gain), basis.mT @ own).result
        return residuals


def _members_by_size(groups: np.ndarray) -> list[np.ndarray]:
    """For each size of group, a matrix whose rows are the positions of one group's members."""
    order = np.argsort(groups, kind="stable")
    sizes = np.bincount(groups)[groups[order]]
    return [order[sizes == size].reshape(-1, size) for size in np.unique(sizes)]
