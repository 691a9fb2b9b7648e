"""Restricted likelihood: how well a form of noise explains the residuals, once the simulator's parameters have moved.

The simulator is taken to first order about the fit, and its parameters are integrated out by Laplace's method.
Plain likelihood would miss much of a slow drift, of which the fit has absorbed a part.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from calibra import Array
from calibra.numerics import UNIFORM_PRECISION, damped_solve, levenberg_marquardt
from calibra_likelihoods.parts import Part
from calibra_likelihoods.profiling import minimise, natural_scale, quadratics
from calibra_likelihoods.scatter import ScatterLoss


@dataclass(frozen=True)
class _RestrictedTuning:
    rounds: int = 8
    """The noise and the parameters are nearly independent, so fitting them in turn mostly takes two."""
    tolerance: float = 0.02
    """In log-likelihood: small beside the penalty on a further parameter."""
    largest_log_change: float = 5.0
    """An exponential extrapolation stops there, lest it overflow."""
    draws: int = 128
    """Of the noise's parameters, over which a covariance is averaged to a few per cent."""
    widening: float = 1.5
    """Of their normal approximation, since a correlation length has a long upper tail."""
    well_known: float = 0.1
    """If no sd of theirs is above this share, averaging would change nothing."""
    block: int = 2**20


_TUNING = _RestrictedTuning()


@dataclass(frozen=True, eq=False)
class Tangent:
    """The outputs y (m,) at the fit, and dy/dx (m, d)."""

    y: Array
    jacobian: Array
    exponential: bool = False
    """Whether the outputs' logarithms are taken to be linear, as those of decays and growths are."""

    def of(self, part: Part) -> "Tangent":
        return replace(self, y=self.y[part.cells], jacobian=self.jacobian[part.cells])

    def at(self, shift: Array) -> tuple[Array, Array]:
        """y and dy/dx, at the fit's x plus `shift` (d,)."""
        change = self.jacobian @ shift
        if not self.exponential:
            return self.y + change, self.jacobian
        log_change = np.divide(change, self.y, out=np.zeros_like(change), where=self.y != 0)
        factor = np.exp(np.minimum(log_change, _TUNING.largest_log_change))
        return self.y * factor, self.jacobian * factor[:, None]


@dataclass(frozen=True, eq=False)
class Quadratic:
    """A cost of the shift: gradient · shift + ½ shift · matrix · shift."""

    gradient: Array
    matrix: Array

    def __add__(self, other: "Quadratic") -> "Quadratic":
        return Quadratic(self.gradient + other.gradient, self.matrix + other.matrix)

    def value(self, shift: Array) -> float:
        return float((self.gradient + self.matrix @ shift / 2) @ shift)


def _log_volume(matrix: Array) -> Array:
    """Half the log determinant. The diagonal is raised by more than rounding can take from an eigenvalue."""
    return np.asarray(np.linalg.slogdet(matrix * (1 + 1e-12 * np.eye(matrix.shape[-1])))[1] / 2)


@dataclass(frozen=True, eq=False)
class NoiseFit:
    """One part's noise, with the parameters' shift (d,) from the least-squares fit."""

    part: Part
    tangent: Tangent
    """Of the part's cells."""
    nuisance: Array
    shift: Array
    cost: float = np.inf
    """The negative log of the restricted likelihood."""

    @property
    def loss(self) -> ScatterLoss:
        return self.part.loss

    @property
    def quadratic(self) -> Quadratic:
        """What this part says of the shift."""
        y, jacobian = self.tangent.at(self.shift)
        matrix = self.loss.curvature(y, self.nuisance, jacobian)
        return Quadratic(self.loss.slope(y, self.nuisance)[0] @ jacobian - matrix @ self.shift, matrix)

    def _restricted(self, others: Quadratic, y: Array, nuisance: Array) -> Array:
        matrix = self.loss.curvature(y, nuisance, self.tangent.at(self.shift)[1]) + others.matrix
        return self.loss.value(y, nuisance) + _log_volume(matrix) + others.value(self.shift)

    def _with_best_shift(self, others: Quadratic) -> "NoiseFit":
        def at(points: Array) -> tuple[Array, Array, Array]:
            shift = 2 * points[0] - 1
            value = self.loss.value(self.tangent.at(shift)[0], self.nuisance) + others.value(shift)
            whole = replace(self, shift=shift).quadratic + others
            return value[None], 2 * (whole.gradient + whole.matrix @ shift)[None], 4 * whole.matrix[None]

        found = levenberg_marquardt(at, (self.shift[None] + 1) / 2, scale=10.0, tolerance=_TUNING.tolerance)[0]
        return replace(self, shift=2 * found[0] - 1)

    def _with_best_noise(self, others: Quadratic) -> "NoiseFit":
        y, space, nuisance = self.tangent.at(self.shift)[0], self.loss.nuisance, self.nuisance
        if len(space):
            nuisance = minimise(partial(self._restricted, others), space, y, nuisance, _TUNING.tolerance / 4)
        cost = float(self._restricted(others, y, nuisance) - space.log_priors(space.encode(nuisance)).sum())
        return replace(self, nuisance=nuisance, cost=cost if np.isfinite(cost) else np.inf)

    def optimised(self, others: Quadratic) -> "NoiseFit":
        """Given what the `others`, which include the prior, say of the shift."""
        fit = self._with_best_noise(others)
        for _ in range(_TUNING.rounds):
            before, fit = fit.cost, fit._with_best_shift(others)._with_best_noise(others)
            if not fit.cost < before - _TUNING.tolerance:
                break
        return fit

    def _plausible_noise(self, others: Quadratic) -> tuple[Array, Array]:
        """(k, p) nuisance parameters and their weights: an importance sample of the restricted likelihood."""
        space, y = self.loss.nuisance, self.tangent.at(self.shift)[0]
        if not self.loss.form.has_shape:
            return self.nuisance[None], np.ones(1)
        centre = space.encode(self.nuisance)
        matrix = quadratics(partial(self._restricted, others), space, centre[None], y[None])[2][0]
        root = np.linalg.cholesky(np.linalg.inv(matrix + UNIFORM_PRECISION * np.eye(len(space))))
        if (np.linalg.norm(root, axis=1) < _TUNING.well_known * natural_scale(space)).all():
            return self.nuisance[None], np.ones(1)
        # In pairs, and always the same ones, so that a standard error is a function of the data alone.
        normals = np.random.default_rng(0).standard_normal((_TUNING.draws // 2, len(space)))
        normals = np.vstack([np.zeros(len(space)), normals, -normals])
        points = centre + _TUNING.widening * normals @ root.T
        inside = ((points >= 0) & (points <= 1)).all(1)
        points, normals = points[inside], normals[inside]
        costs = np.concatenate([self._restricted(others, y, space.decode(each)) for each in self._blocks(points)])
        log_weights = np.nan_to_num(space.log_densities(points).sum(1) - costs + (normals**2).sum(1) / 2, nan=-np.inf)
        weights = np.exp(log_weights - log_weights.max())
        return space.decode(points), weights / weights.sum()

    def _blocks(self, rows: Array) -> list[Array]:
        return np.array_split(rows, min(len(rows) * self.tangent.jacobian.size // _TUNING.block + 1, len(rows)))

    def covariances(self, influence: Array, others: Quadratic) -> tuple[Array, Array, float]:
        """(k, d, d) of `influence` (d, n) times the noise, for k plausible noises; their weights; and the dof."""
        own = self.quadratic.matrix
        absorbed = np.trace(damped_solve(own + others.matrix, own, np.ones(len(own), dtype=bool)))
        dof = max(float(self.loss.exact.sum() - absorbed), 1.0)
        nuisance, weights = self._plausible_noise(others)
        y = self.tangent.at(self.shift)[0]
        found = [self.loss.covariance(y, each, influence, dof) for each in self._blocks(nuisance)]
        return np.concatenate(found), weights, dof
