"""Exponential time stepping: diffusion and decay exactly, and the rest by Krogstad's fourth-order scheme.

In the eigenvectors of the mesh's Laplacian each field is a set of independent modes, each with one decay rate.
"""

import math
from functools import lru_cache

import numpy as np

from calibra import Array
from calibra_fibrosis.mesh import Mesh
from calibra_fibrosis.model import CHEMOTAXIS, DECAY, DIFFUSION, reactions


def _phi(z: Array) -> tuple[Array, Array, Array]:
    """φ1 to φ3, where φk(z) is the sum over j of z^j / (j + k)!, for z < 0."""
    first = np.expm1(z) / z
    small = z > -0.03
    series = np.polyval([1 / math.factorial(j) for j in range(9, 2, -1)], z * small)
    third = np.where(small, series, ((first - 1) / z - 0.5) / z)
    return first, np.where(small, 0.5 + z * third, (first - 1) / z), third


class Stepper:
    """Advances the ten fields (10, n, n) on one mesh."""

    def __init__(self, mesh: Mesh) -> None:
        root = np.sqrt(mesh.weights)
        eigenvalues, vectors = np.linalg.eigh(mesh.stiffness / np.outer(root, root))
        eigenvalues[0] = 0  # A constant, which rounding must not make grow or shrink.
        self._to_nodes, self._to_modes = vectors / root[:, None], np.ascontiguousarray(vectors.T * root)
        self._to_nodes_t, self._to_modes_t = self._to_nodes.T.copy(), self._to_modes.T.copy()
        self._decay = DECAY[:, None, None] + DIFFUSION[:, None, None] * np.add.outer(eigenvalues, eigenvalues)
        difference = np.diff(np.eye(len(root)), axis=0)
        self._gradient, self._between = difference / np.diff(mesh.nodes)[:, None], np.abs(difference) / 2
        self._inflow = CHEMOTAXIS * difference.T / mesh.weights[:, None]
        self._lesion = mesh.lesion
        self._weights = lru_cache(maxsize=32)(self._step_weights)

    def _step_weights(self, step: float) -> tuple[Array, ...]:
        z = -step * self._decay
        half1, half2, _ = (step * each for each in _phi(z / 2))
        phi1, phi2, phi3 = (step * each for each in _phi(z))
        return np.exp(z / 2), half1 / 2, half2, np.exp(z), phi1, 2 * phi2, 2 * phi2 - 4 * phi3, 4 * phi3 - phi2

    def _forcing(self, modes: Array, rates: tuple[float, ...]) -> Array:
        u = self._to_nodes @ modes @ self._to_nodes_t
        change = np.array(reactions(u, self._lesion, rates))
        drift = self._inflow @ ((self._between @ u[1]) * (self._gradient @ u[2]))
        change[1] += drift + drift.T  # The fields are symmetric about the diagonal.
        return np.asarray(self._to_modes @ change @ self._to_modes_t)

    def advance(self, fields: Array, rates: tuple[float, ...], steps: list[float]) -> Array:
        """The fields after these steps."""
        modes = self._to_modes @ fields @ self._to_modes_t
        for step in steps:
            half_fade, half1, half2, fade, whole1, whole2, middle, last = self._weights(step)
            first = self._forcing(modes, rates)
            halfway = half_fade * modes + half1 * first
            second = self._forcing(halfway, rates) - first
            third = self._forcing(halfway + half2 * second, rates) - first
            modes = fade * modes + whole1 * first
            fourth = self._forcing(modes + whole2 * third, rates) - first
            modes += middle * (second + third) + last * fourth
        return np.asarray(self._to_nodes @ modes @ self._to_nodes_t)


stepper_for = lru_cache(maxsize=8)(Stepper)
