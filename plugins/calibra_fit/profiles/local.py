"""A fit's own profiles, from the runs that it has made.

| symbol | shape | meaning |
|---|---|---|
| w | (k, d) | offsets from the best fit, whitened so that lengths count standard errors |
| H | (d, d) | the Gauss-Newton matrix of what the fit minimised |
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from calibra import Array, FitContext, Indices, Mask, Objective, StageContext
from calibra.numerics import UNIFORM_PRECISION, Feasibility, LocalEmulator, damped_solve, farthest_rows, root_of
from calibra_fit.profiles.intervals import profile_fields
from calibra_fit.profiles.result import THRESHOLD
from calibra_fit.profiles.surface import Expansion, Surface
from calibra_fit.profiles.tracing import trace


@dataclass(frozen=True)
class _LocalTuning:
    most_parameters: int = 60
    """The work grows as the fourth power of their number."""
    near: float = 40.0
    """In standard errors. Farther runs serve only while there are too few beyond one standard error."""
    fewest_runs: int = 2
    most_runs: int = 8
    """Both for each term of a plane."""
    apart: float = 0.05
    """In standard errors. A run that is nearer to the best tells no more than the slopes do."""
    reach: float = 2.0
    """The most that an offset may be, as a combination of the runs' offsets."""
    draws: int = 12
    """Plausible simulators. They give the error of a profile to about a fifth."""
    most_error: float = 0.15
    """In the rise. At the threshold it is 4% of the interval's half-width."""
    refit_damping: float = 0.05
    """In standard errors⁻², so that a flat direction cannot absorb an error by going far away."""
    flat_precision: float = 1e-3
    """Too slight to turn a profile's direction, but enough to leave a flat direction at rest."""


_TUNING = _LocalTuning()


def _stretch(objective: Objective, x: Array, y: Array, jacobian: Array, sd: Array, dof: float | None) -> Array:
    """(d,) the factors at which a linear model's profiles give the intervals of the standard errors; NaN for none.

    With stated noise that is the ratio of variances (Chandler and Bate's adjustment, for one parameter at a time).
    With estimated noise the loss flattens away from the fit, so the match is made at the ends of the t interval.
    """
    from scipy.special import stdtrit

    d = len(x)
    value, _, matrix = objective.quadratic(x, y, jacobian)
    # Each profile's direction, for a unit move of its parameter.
    ridge = _TUNING.flat_precision * np.eye(d)
    moves = np.eye(d) - damped_solve(matrix + ridge, matrix[..., None], ~np.eye(d, dtype=bool))[..., 0]
    moves *= (np.sqrt(2 * THRESHOLD) if dof is None else stdtrit(dof, 0.975)) * sd[:, None]
    rise = np.einsum("ij,jk,ik->i", moves, matrix, moves) / 2
    if dof is not None:
        data = objective.loss.profiled_curvature(y, objective.loss.profile(y), jacobian)
        for j, move in enumerate(moves):
            sides = objective.value(np.array([x, x]), y + np.outer([-1, 1], jacobian @ move))
            rise[j] += np.nan_to_num(sides.mean() - value - move @ data @ move / 2)
    return THRESHOLD / np.where((sd > 0) & (rise > 0), rise, np.nan)


class _FitSurface(Surface):
    """The fit's objective on the tangent plane at the best fit, plus an emulator of how the runs depart from that."""

    def __init__(self, context: StageContext, x: Array, y: Array, jacobian: Array, stretch: Array) -> None:
        self._x, self._y, self._jacobian, self._loss = x, y, jacobian, context.loss
        d, loss = len(x), context.loss
        self._nuisance = loss.profile(y)
        matrix = Objective(context.space, loss).quadratic(x, y, jacobian)[2] * np.median(stretch)
        self._whitening = root_of(matrix + UNIFORM_PRECISION * np.eye(d))
        scale = np.linalg.norm(np.linalg.inv(self._whitening), axis=0)
        super().__init__(context.space, scale, len(loss.observations))
        self.stretch = stretch

        pool = context.pool()
        runs = pool.where(self._neighbours(pool.x, ~pool.failed))
        w = self._whiten(runs.x)
        self._spread = np.linalg.inv(root_of(w.T @ w + _TUNING.apart**2 * np.eye(d))).T
        self._feasibility = Feasibility(self._whiten(pool.x[~pool.failed]), self._whiten(pool.x[pool.failed]))
        departures = runs.y - self._plane(runs.x)
        # Points close by on the plane tell the emulator that the slopes are known.
        steps = _TUNING.apart * np.linalg.inv(self._whitening)
        known = x[None] if context.noisy else np.vstack([x, x + steps])
        self._model = LocalEmulator(
            context.emulator,
            np.vstack([known, runs.x]),
            np.vstack([np.zeros((len(known), len(y))), departures]),
            FitContext(context.seed("profiles"), context.noisy, quick=True, trend="quadratic"),
            centre=x,
            metric=self._whitening,
            precision=np.sqrt(loss.slope(y, self._nuisance)[1]),
        )
        self._draws = self._model.draws(context.rng("profiles"), _TUNING.draws)
        # A stochastic simulator's mean is uncertain at the best fit too, which the standard errors allow for.
        self._errors_at_best = self._draws(x[None]) - self._model.mean(x[None])

    def _whiten(self, x: Array) -> Array:
        return np.asarray((x - self._x) @ self._whitening)

    def _neighbours(self, x: Array, usable: Mask) -> Indices:
        w, terms = self._whiten(x), x.shape[1] + 1
        distance = np.linalg.norm(w, axis=1)
        rows = np.flatnonzero(usable & (distance > _TUNING.apart))
        close, near = (np.count_nonzero(distance[rows] < each) for each in (1, _TUNING.near))
        count = max(near, close + _TUNING.fewest_runs * terms)
        rows = rows[np.argsort(distance[rows], kind="stable")[:count]]
        return rows[farthest_rows(w[rows], np.zeros_like(w[:1]), _TUNING.most_runs * terms)]

    def _plane(self, x: Array) -> Array:
        return np.asarray(self._y + (x - self._x) @ self._jacobian.T)

    def expand(self, z: Array) -> Expansion:
        loss, own = self._loss, self._loss.nuisance
        y, jacobian = self._plane(z) + self._model.mean(z), self._jacobian + self._model.jacobian(z)
        nuisance = loss.profile_from(y, self._nuisance)
        value = loss.value(y, nuisance) - own.log_priors(own.encode(nuisance)).sum(1) - self.space.log_priors(z).sum(1)
        gradient = (loss.slope(y, nuisance)[0][:, None] @ jacobian)[:, 0]
        matrix = loss.profiled_curvature(y, nuisance, jacobian)
        slope, curvature = self.space.prior_slopes(z)
        return value, gradient + slope, matrix + curvature[..., None] * np.eye(z.shape[1])

    def doubt(self, x: Array) -> Array:
        return np.asarray(np.linalg.norm(self._whiten(x) @ self._spread, axis=1) / _TUNING.reach)

    def believes(self, z: Array, axis: Indices) -> Mask:
        """Whether the profile would be the same for other plausible simulators, once the rest had been refitted."""
        loss, d = self._loss, z.shape[1]
        departures = self._model.mean(z)
        y, jacobian = self._plane(z) + departures, np.broadcast_to(self._jacobian, (len(z), *self._jacobian.shape))
        errors = (self._draws(z) - departures[:, None] - self._errors_at_best).mT
        nuisance = loss.profile_from(y, self._nuisance)
        matrix = loss.profiled_curvature(y, nuisance, np.concatenate([jacobian, errors], axis=2))
        free = (np.arange(d) != axis[:, None]) & (z > 0) & (z < 1)
        absorbed = damped_solve(
            matrix[:, :d, :d] + np.diag(_TUNING.refit_damping / self.scale**2), matrix[:, :d, d:], free
        )
        second = np.diagonal(matrix[:, d:, d:], 0, 1, 2) - (absorbed * matrix[:, :d, d:]).sum(1)
        change = (loss.slope(y, nuisance)[0][:, None] @ errors)[:, 0] + second / 2
        error = self.stretch[axis] * np.sqrt(np.mean(change**2, axis=1))
        return np.asarray((error < _TUNING.most_error) & (self._feasibility.margin(self._whiten(z)) > 0))


def fit_profiles(
    context: StageContext, x: Array, y: Array, jacobian: Array, covariance: Array | None, dof: float | None
) -> dict[str, Any]:
    """The fields of `FitProfiles`, about the best fit x (d,), with its y (m,) and dy/dx (m, d). It makes no runs.

    `covariance` (d, d) is in the unit cube, with 0 for a parameter that has no standard error, and has `dof`.
    """
    if covariance is None or len(x) > _TUNING.most_parameters:
        return {}
    objective = Objective(context.space, context.loss)
    stretch = _stretch(objective, x, y, jacobian, np.sqrt(np.diag(covariance)), dof)
    if np.isnan(stretch).any():
        # Standard errors leave out a ridge, which the profiles follow. That must not narrow them.
        stretch = np.where(np.isnan(stretch), np.fmin.reduce(np.append(stretch, 1)), np.minimum(stretch, 1))
    with np.errstate(all="ignore"):  # An emulator may predict outputs that overflow.
        traced = trace(_FitSurface(context, x, y, jacobian, stretch), x[None], np.empty((0, len(x))))
    return profile_fields([traced], "profile_intervals")
