"""Ridge regression for every penalty, with exact held-out outputs, from one eigendecomposition."""

import numpy as np
import torch
from torch import Tensor

from replens.compute.blocks import Prepared, spans
from replens.compute.memory import cached_values
from replens.compute.products import eigh, gram, product


class Ridge:
    """Minimises `|x @ slopes + intercept - y|^2 + alpha * |slopes|^2`. The columns of `x` and `y` have mean zero.

    Let H turn targets into fitted values. A group's residuals when it is left out are its ordinary ones, solved with
    its own block of I - H. That matrix is `basis @ diag(gains) @ basis.T`, plus I - 1/n if `x` is tall. Outputs are
    held out for `rows`, which must be whole `groups`.
    """

    def __init__(self, x: Prepared, y: Tensor, rows: np.ndarray, groups: np.ndarray) -> None:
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
        self._values = values.clamp_min(0)
        self._groups = [self._prepared(members) for members in _members_by_size(groups[rows])]

    def slopes(self, alpha: float) -> Tensor:
        """A row for each column of `y`."""
        solution = self._vectors @ (self._projected / (self._values + alpha)[:, None])
        return solution.T if self._tall else solution.T @ self._x[:]

    def held_out(self, alpha: float) -> Tensor:
        """Each of `rows` as predicted by a fit without its group."""
        gains = (-1 if self._tall else alpha) / (self._values + alpha)
        residuals = product(self._projected.T.contiguous() * gains, self._basis).T
        if self._tall:
            residuals += self._y
            gains = torch.nn.functional.pad(gains, (0, 1), value=-1 / self._x.shape[0])
        identity = int(self._tall)
        for members, basis, squares in self._groups:
            own = residuals[members]
            if members.shape[1] == 1:
                own /= (squares @ gains + identity)[..., None]
            elif members.shape[1] <= len(gains):
                blocks = (basis * gains) @ basis.mT
                blocks.diagonal(dim1=1, dim2=2).add_(identity)
                own = torch.linalg.solve_ex(blocks, own).result
            else:  # Woodbury's identity
                own -= basis @ torch.linalg.solve_ex(squares + torch.diag(1 / gains), basis.mT @ own).result
            residuals[members] = own
        return self._y - residuals

    def _prepared(self, members: np.ndarray) -> tuple[np.ndarray, Tensor, Tensor]:
        """Groups of one size, their rows of the basis, and the products of those that every penalty needs."""
        basis = self._basis[members]
        if self._tall:
            basis = torch.nn.functional.pad(basis, (0, 1), value=1)  # for the intercept
        if members.shape[1] > basis.shape[2]:
            return members, basis, basis.mT @ basis
        return members, basis, basis.square_() if members.shape[1] == 1 else basis


def _members_by_size(groups: np.ndarray) -> list[np.ndarray]:
    """For each size of group, a matrix whose rows are the positions of one group's members."""
    order = np.argsort(groups, kind="stable")
    sizes = np.bincount(groups)[groups[order]]
    return [order[sizes == size].reshape(-1, size) for size in np.unique(sizes)]
