"""Ridge regression for every penalty, with exact held-out outputs, from one eigendecomposition."""

import numpy as np
import torch
from torch import Tensor

from replens.compute.blocks import row_blocks
from replens.compute.cosines import gram
from replens.compute.prepared import Prepared


class Ridge:
    """Minimises `|x @ slopes + intercept - y|^2 + alpha * |slopes|^2`. The columns of `x` and `y` have mean zero.

    With H the matrix that turns targets into fitted values, a group's residuals when it is left out are its ordinary
    ones, solved with its own block of I - H. Here I - H is `basis @ diag(gains) @ basis.T`, plus the centring matrix
    if `x` is tall. Outputs are held out for `rows`, which must be whole `groups`.
    """

    def __init__(self, x: Prepared, y: Tensor, rows: np.ndarray, groups: np.ndarray) -> None:
        self._x, self._count = x, x.shape[0]
        self._tall = x.shape[0] > x.shape[1] + 1
        self._y = y[rows]
        if self._tall:
            covariance, crossed = 0, 0
            for span, block in row_blocks(x, x.device):
                covariance += gram(block.T).double()
                crossed += block.T @ y[span]
            values, vectors = torch.linalg.eigh(covariance)
            self._values, self._vectors = values.float().clamp_min(0), vectors.float()
            self._basis = x[rows] @ self._vectors
            self._projected = self._vectors.T @ crossed
        else:
            # Lowering every product makes the constant vector, which is the intercept's, the first eigenvector.
            products = gram(x[:]).double()
            values, vectors = torch.linalg.eigh(products - products.trace() / self._count**2)
            self._values, self._vectors = values[1:].float().clamp_min(0), vectors[:, 1:].float()
            self._basis = self._vectors[rows]
            self._projected = self._vectors.T @ y
        self._members = _members_by_size(groups[rows])

    def slopes(self, alpha: float) -> Tensor:
        """A row for each column of `y`."""
        solution = self._vectors @ (self._projected / (self._values + alpha)[:, None])
        return solution.T if self._tall else solution.T @ self._x[:]

    def held_out(self, alpha: float) -> Tensor:
        """Each of `rows` as predicted by a fit without its group."""
        gains = (-1 if self._tall else alpha) / (self._values + alpha)
        residuals = self._basis @ (gains[:, None] * self._projected)
        if self._tall:
            residuals += self._y
        for members in self._members:
            basis = self._basis[members]
            blocks = (basis * gains) @ basis.mT
            if self._tall:
                blocks += torch.eye(members.shape[1], device=blocks.device) - 1 / self._count
            residuals[members] = torch.linalg.solve(blocks, residuals[members])
        return self._y - residuals


def _members_by_size(groups: np.ndarray) -> list[Tensor]:
    """For each size of group, a matrix whose rows are the positions of one group's members."""
    order = np.argsort(groups, kind="stable")
    sizes = np.bincount(groups)[groups[order]]
    return [torch.from_numpy(order[sizes == size].reshape(-1, size)) for size in np.unique(sizes)]
