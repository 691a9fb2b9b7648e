"""One axis of the tissue, from its centre to its edge. By symmetry, the model is solved on that axis squared."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.polynomial import legendre

from calibra import Array

HALF_WIDTH = 0.5


@dataclass(frozen=True, eq=False)
class Mesh:
    """n nodes. The second derivative, with no flux at either end, is -stiffness @ u / weights."""

    nodes: Array
    weights: Array
    """The length that each node stands for."""
    injured: Array
    """The share of that length inside the lesion."""
    stiffness: Array

    @property
    def lesion(self) -> Array:
        """(n, n) each node's share of the lesion."""
        return np.outer(self.injured, self.injured)

    def mean(self, fields: Array) -> Array:
        """(...,) the mean over the tissue of fields (..., n, n)."""
        return fields @ self.weights @ self.weights / HALF_WIDTH**2


@lru_cache(maxsize=16)
def uniform(side: float, cells: int) -> Mesh:
    """Equal cells, which give the five-point Laplacian."""
    h = HALF_WIDTH / cells
    difference = np.diff(np.eye(cells), axis=0)
    injured = np.clip(side / 2 / h - np.arange(cells), 0, 1)
    return Mesh((np.arange(cells) + 0.5) * h, np.full(cells, h), injured, difference.T @ difference / h)


@lru_cache(maxsize=16)
def fitted(side: float, density: float = 1.0) -> Mesh:
    """Two spectral elements that meet at the lesion's edge, where TGF-β falls away within 0.01 cm.

    Their nodes crowd at that edge, so far fewer are needed than of equal cells.
    """
    edge = side / 2 if 0 < side < 1 else HALF_WIDTH / 2
    pieces = [(0.0, edge, side > 0), (edge, HALF_WIDTH - edge, side >= 1)]
    degrees = [round(density * (3 + 10 * length**0.5)) for _, length, _ in pieces]
    count = sum(degrees) + 1
    nodes, weights, injured, stiffness = np.zeros(count), np.zeros(count), np.zeros(count), np.zeros((count, count))
    for (start, length, inside), degree, first in zip(pieces, degrees, (0, degrees[0]), strict=True):
        x, w, derivative = _lobatto(degree)
        own = slice(first, first + degree + 1)
        nodes[own] = start + length * (x + 1) / 2
        weights[own] += w * length / 2
        injured[own] += inside * w * length / 2
        stiffness[own, own] += derivative.T * w @ derivative * 2 / length
    return Mesh(nodes, weights, injured / weights, stiffness)


def _lobatto(degree: int) -> tuple[Array, Array, Array]:
    """The Gauss-Lobatto nodes on [-1, 1], their weights, and the matrix that differentiates there."""
    polynomial = legendre.Legendre.basis(degree)
    x = np.concatenate([[-1], polynomial.deriv().roots().real, [1]])
    values = polynomial(x)
    derivative = values[:, None] / values / (x[:, None] - x + np.eye(degree + 1))
    derivative -= np.diag(derivative.sum(1))
    return x, 2 / (degree * (degree + 1) * values**2), derivative
