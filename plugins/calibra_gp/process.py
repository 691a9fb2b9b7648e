"""One Student-t process with given hyper-parameters, for m outputs that share them.

| symbol | shape | meaning |
|---|---|---|
| R = L Lᵀ | (n, n) | the runs' correlations, with the nugget on the diagonal |
| H | (n, q) | the trend's basis at the runs, and L⁻¹H = Q U |
| P | (n, n) | L⁻ᵀ (I − Q Qᵀ) L⁻¹ |
| alpha, beta | (n, m), (q, m) | P y, and the trend's coefficients |
| variance | (m,) | yᵀ P y / (n − q) |
"""

from copy import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import blas, lapack

from calibra import Array
from calibra_gp import kernels
from calibra_gp.trend import Trend


@dataclass(frozen=True, eq=False)
class Hyperparameters:
    """A kernel, its length-scales (d,) and the nugget."""

    kernel: kernels.Kernel
    lengths: Array
    nugget: float


def least_nugget(count: int) -> float:
    """Enough to cover the rounding errors in the correlations of this many runs."""
    return 1e-14 * (10 + count)


def solve_lower(factor: Array, right: Array, *, transposed: bool = False) -> Array:
    """L⁻¹ right, or L⁻ᵀ right. scipy's own wrapper costs more than a small solve."""
    solved: Array = blas.dtrsm(1.0, factor, right, lower=1, trans_a=transposed)
    return solved


def _factorise(correlations: Array, nugget: float) -> tuple[Array, float]:
    """The Cholesky factor from the upper triangle, and the jitter that it needed beyond the nugget."""
    count = len(correlations)
    jitter = max(least_nugget(count) - nugget, 0)
    while jitter < 1:
        matrix = correlations.copy()
        matrix.flat[:: count + 1] += nugget + jitter
        factor, failed = lapack.dpotrf(matrix.T, lower=1, overwrite_a=1, clean=0)
        if not failed:
            return factor, jitter
        jitter = 10 * (nugget + jitter)
    raise FloatingPointError("the correlations of the runs are not finite")


class Process:
    """The process given y (n, m) at x (n, d)."""

    def __init__(self, x: Array, y: Array, trend: Trend, hyper: Hyperparameters) -> None:
        self.trend, self.hyper = trend, hyper
        self.rates = hyper.kernel.rate / hyper.lengths
        self._place(x)
        self.factor, self.jitter = _factorise(self._own_correlations(), hyper.nugget)
        self._whiten_trend()
        self.dof = max(len(x) - self.q.shape[1], 1)
        self.whitened, self.alpha, self.beta = self.solve(y)
        self.variance: Array = np.einsum("ij,ij->j", self.whitened, self.whitened) / self.dof

    def _place(self, x: Array) -> None:
        self.x, self.runs = x, np.ascontiguousarray((x * self.rates).T)

    def _own_correlations(self) -> Array:
        upper = np.zeros((len(self.x), len(self.x)))
        kernels.correlate(self.x * self.rates, self.runs, self.hyper.kernel.c, True, upper)
        return upper

    def _whiten_trend(self) -> None:
        packed, reflectors, _, _ = lapack.dgeqrf(solve_lower(self.factor, self.trend.basis(self.x)))
        self.u_transposed = packed[: packed.shape[1]].T.copy(order="F")
        self.q: Array = lapack.dorgqr(packed, reflectors)[0]

    def solve(self, y: Array) -> tuple[Array, Array, Array]:
        """The whitened residuals, alpha and beta for any y (n, m)."""
        whitened = solve_lower(self.factor, y)
        along = self.q.T @ whitened
        whitened -= self.q @ along
        alpha = solve_lower(self.factor, whitened, transposed=True)
        return whitened, alpha, solve_lower(self.u_transposed, along, transposed=True)

    def correlations(self, x: Array) -> Array:
        """(k, n) between x (k, d) and the runs."""
        out = np.empty((len(x), len(self.x)))
        kernels.correlate(x * self.rates, self.runs, self.hyper.kernel.c, False, out)
        return out

    def mean(self, x: Array, correlations: Array) -> Array:
        """(k, m) at x (k, d)."""
        return correlations @ self.alpha + self.trend.basis(x) @ self.beta

    def spread(self, x: Array, correlations: Array) -> Array:
        """(k,) the squared scale at x, without the nugget, as a share of `variance`."""
        known = solve_lower(self.factor, correlations.T)
        unknown = solve_lower(self.u_transposed, self.trend.basis(x).T) - self.q.T @ known
        share = 1 - np.einsum("ij,ij->j", known, known) + np.einsum("ij,ij->j", unknown, unknown)
        return np.asarray(np.maximum(share, 1e-16))

    def jacobian(self, x: Array) -> Array:
        """(k, d, m) the mean's derivatives."""
        slopes = np.empty((*x.shape, len(self.x)))
        kernels.slopes(x * self.rates, self.runs, self.hyper.kernel.c, self.correlations(x), slopes)
        slopes *= self.rates[:, None]
        jacobian = (slopes.reshape(-1, len(self.x)) @ self.alpha).reshape(*x.shape, self.alpha.shape[1])
        jacobian += self.trend.jacobian(x, self._coefficients)
        return jacobian

    @cached_property
    def _coefficients(self) -> Array:
        return self.trend.of_monomials(self.beta)

    def leave_one_out(self) -> tuple[Array, Array]:
        """Each run's error (n, m) when predicted from the others, and its squared scale (n,) as for `spread`."""
        inverse = lapack.dtrtri(self.factor, lower=1)[0]
        inverse -= self.q @ (self.q.T @ inverse)
        # A run that alone fixes a term of the trend cannot be predicted: its precision is zero.
        precision = np.maximum(np.einsum("ij,ij->j", inverse, inverse), 1e-12)
        return self.alpha / precision[:, None], np.maximum(1 / precision - self.hyper.nugget, 1e-16)

    def extended(self, x: Array) -> "Process":
        """The process after further runs at x (k, d) that gave its mean. The factor grows by k rows."""
        count, scaled = len(self.x), x * self.rates
        known = solve_lower(self.factor, self.correlations(x).T)
        among = np.empty((len(x), len(x)))
        kernels.correlate(scaled, np.ascontiguousarray(scaled.T), self.hyper.kernel.c, False, among)
        corner, _ = _factorise(np.triu(among - known.T @ known), self.hyper.nugget + self.jitter)
        grown = copy(self)
        grown._place(np.vstack([self.x, x]))
        grown.factor = np.zeros((len(grown.x),) * 2, order="F")
        grown.factor[:count, :count] = self.factor
        grown.factor[count:, :count], grown.factor[count:, count:] = known.T, corner
        grown.alpha = np.vstack([self.alpha, np.zeros((len(x), self.alpha.shape[1]))])
        grown._whiten_trend()
        return grown


class Evidence(Process):
    """A process that also gives its marginal likelihood, averaged over outputs by `weights` (m,) that sum to 1."""

    def _own_correlations(self) -> Array:
        self._upper = super()._own_correlations()
        return self._upper

    def value(self, weights: Array) -> float:
        """Minus its logarithm, up to a constant."""
        determinants = np.log(self.factor.diagonal()).sum() + np.log(np.abs(self.u_transposed.diagonal())).sum()
        return float(determinants + self.dof / 2 * weights @ np.log(self.variance))

    def gradient(self, weights: Array) -> Array:
        """(d + 1,) the derivatives of `value` in the log length-scales and the log nugget. It spends the factor."""
        trend = solve_lower(self.factor, self.q, transposed=True)
        columns = np.hstack([trend, self.alpha * np.sqrt(weights / self.variance)])
        inverse = lapack.dpotri(self.factor, lower=1, overwrite_c=1)[0]
        pairs = blas.dsyrk(-1.0, columns, beta=1.0, c=inverse, lower=1, overwrite_c=1).T
        gradient = np.zeros(len(self.rates) + 1)
        kernels.length_scale_gradient(self.runs, self.hyper.kernel.c, self._upper, pairs, gradient)
        gradient[-1] = self.hyper.nugget * pairs.trace() / 2
        return gradient
