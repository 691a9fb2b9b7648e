"""The polynomial about which a process varies."""

import numpy as np

from calibra import Array

DEGREES = {"constant": 0, "linear": 1, "quadratic": 2}


class Trend:
    """A basis of q polynomials, of the highest degree up to `degree` that leaves the runs x (n, d) to spare."""

    def __init__(self, x: Array, degree: int) -> None:
        count, dimensions = x.shape
        sizes = (1, 1 + dimensions, (1 + dimensions) * (2 + dimensions) // 2)
        while degree and count < sizes[degree] + max(3, sizes[degree] // 3):
            degree -= 1
        self.degree = degree
        self._mixing = np.ones((1, 1))
        if degree:
            # Runs that lie in a plane, or at a few whole values, cannot tell every monomial from the others.
            _, strengths, directions = np.linalg.svd(self._monomials(x), full_matrices=False)
            kept = strengths > 1e-9 * strengths[0]
            self._mixing = directions[kept].T / strengths[kept]

    def _monomials(self, x: Array) -> Array:
        terms = np.ones((len(x), 1 + x.shape[1] * (self.degree > 0)))
        if self.degree:
            terms[:, 1:] = x
        if self.degree == 2:
            left, right = np.triu_indices(x.shape[1])
            return np.hstack([terms, x[:, left] * x[:, right]])
        return terms

    def basis(self, x: Array) -> Array:
        """(k, q) the polynomials at x (k, d)."""
        return self._monomials(x) @ self._mixing

    def of_monomials(self, coefficients: Array) -> Array:
        """The monomials' coefficients, from those of the basis (q, m)."""
        return self._mixing @ coefficients

    def jacobian(self, x: Array, plain: Array) -> Array:
        """What broadcasts to (k, d, m): the derivatives of the monomials times their coefficients."""
        dimensions = x.shape[1]
        if self.degree < 2:
            return plain[1:] if self.degree else np.zeros(1)
        hessian = np.zeros((dimensions, dimensions, plain.shape[1]))
        hessian[np.triu_indices(dimensions)] = plain[1 + dimensions :]
        return plain[1 : 1 + dimensions] + np.tensordot(x, hessian + hessian.swapaxes(0, 1), 1)
