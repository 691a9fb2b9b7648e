"""The objective near one point, as an emulator of the outputs predicts it."""

from dataclasses import dataclass, replace

import numpy as np

from calibra import Array, Emulator, FitContext, Problem, StudyError
from calibra.numerics import LocalEmulator, Warp, in_blocks, stiffness_map, straightest_warp
from calibra_search.trust_region.runs import RunHistory
from calibra_search.trust_region.tuning import TUNING

_MOST_KEPT_OUTPUTS = 2000
"""Predictions are kept for the slopes that may follow. Of more outputs, they would fill hundreds of MB."""
Quadratic = tuple[float, Array, Array]
"""A value, its gradient (d,) and a positive semi-definite curvature (d, d)."""


@dataclass(frozen=True, eq=False)
class SearchData:
    """What every surrogate of one search is built from."""

    problem: Problem
    emulator: Emulator
    runs: RunHistory
    fitting: FitContext

    def slope(self, y: Array) -> tuple[Array, Array]:
        """The value's gradient in one run's outputs, and its Gauss-Newton weights."""
        if self.problem.objective is None:
            return np.ones(1), np.zeros(1)
        loss = self.problem.objective.loss
        return loss.slope(y, loss.profile(y))

    @property
    def neighbours(self) -> int:
        """How many runs a surrogate usually learns from."""
        d = len(self.problem.space)
        if self.problem.objective:
            wanted = TUNING.runs_per_axis * (d + 1)
        else:
            quadratic_terms = (d + 1) * (d + 2) // 2
            wanted = int(TUNING.runs_per_term * quadratic_terms) + TUNING.spare_runs
        return TUNING.noisy_runs_factor * wanted if self.problem.noisy else wanted


class Surrogate:
    """An emulator of the runs nearest a centre, and the objective that follows from it."""

    def __init__(self, data: SearchData, centre: Array, start: Array | None = None, count: int = 0) -> None:
        """`start` is the `hyperparameters` of an earlier surrogate, and `count` replaces the usual number of runs."""
        objective, noisy = data.problem.objective, data.problem.noisy
        self._objective = objective
        self._valued: dict[bytes, tuple[Array, Array]] = {}
        """The outputs and nuisance parameters at the points that have been valued, where a quadratic often follows."""
        self._nuisance: Array | None = None
        """Those of the latest quadratic, from which the profiles of the points about it start."""
        rows = data.runs.nearest(centre, min(count or data.neighbours, TUNING.most_runs))
        x, y = data.runs.x[rows], data.runs.y(rows)
        slope, weights = data.slope(y[0])
        if not (np.isfinite(slope).all() and np.isfinite(weights).all()):
            raise StudyError(
                "trust-region: the likelihood has a value but no finite slope at a run. "
                'Check its settings and the units of the data, or use the optimizer "multistart".'
            )
        size = np.abs(y).max(axis=0) + 1e-100
        precision = np.maximum(np.sqrt(weights), TUNING.least_precision / size)

        offsets = x - x[0]
        warp = straightest_warp(offsets, y, precision) if objective and not noisy else Warp()
        changes = (warp.forward(y) - warp.forward(y[0])) * precision * warp.stretch(y[0])
        self._model = LocalEmulator(
            data.emulator,
            x,
            y,
            replace(data.fitting, start=start, trend="linear" if objective else "quadratic"),
            centre=x[0],
            metric=stiffness_map(offsets, changes) if objective else None,
            warp=warp,
            precision=precision,
            anchored=not noisy,
            combination=slope,  # The value's change, to first order.
        )
        self.hyperparameters = self._model.hyperparameters
        self.noise = 0.0
        """The sd by which the value of a run scatters."""
        self.relative_variance = 0.0
        """The mean of the outputs' own variance, over that of their measurements."""
        if noisy:
            self.relative_variance = float(np.mean(weights * self._model.noise**2))
            second_order = np.linalg.norm(weights * self._model.noise**2)
            self.noise = float(np.hypot(self._model.combined_noise, second_order))

    def value(self, x: Array) -> Array:
        """(k,) the predicted objective at x (k, d); infinite where the predicted outputs are not valid."""
        return in_blocks(self._value, x, width=self._model.y.shape[1])

    def _value(self, x: Array) -> Array:
        y = self._model.mean(x)
        value = y[:, 0]
        if self._objective:
            value, nuisance = self._objective.profiled(x, y, self._nuisance)
            for row in np.flatnonzero(np.isfinite(value)).tolist() if y.shape[1] <= _MOST_KEPT_OUTPUTS else ():
                self._valued[x[row].tobytes()] = y[row], nuisance[row]
        return np.where(np.isnan(value), np.inf, value)

    def sd(self, x: Array) -> Array:
        """(k,) the sd of `value`."""
        return self._model.combined_sd(x)

    def jacobian(self, x: Array, y: Array | None = None) -> Array:
        """(m, d) of the outputs at one x. `y` (m,) saves predicting them again."""
        return np.asarray(self._model.jacobian(x[None], y)[0])

    def quadratic(self, x: Array) -> Quadratic:
        """The objective about one x."""
        if self._objective and (known := self._valued.get(x.tobytes())):
            y, self._nuisance = known
            return self._objective.quadratic(x, y, self.jacobian(x, y), self._nuisance)
        y = self._model.mean(x[None])[0]
        if self._objective:
            nuisance = self._objective.loss.profile(y)
            quadratic = self._objective.quadratic(x, y, self.jacobian(x, y), nuisance)
            self._nuisance = nuisance if np.isfinite(quadratic[0]) else None
            return quadratic
        step = TUNING.curvature_step / self._model.map[0, 0]
        slopes = self._model.jacobian(np.vstack([x, x + step * np.eye(len(x))]))[:, 0]
        hessian = (slopes[1:] - slopes[0]) / step
        curvatures, axes = np.linalg.eigh((hessian + hessian.T) / 2)
        return float(y[0]), slopes[0], (axes * np.maximum(curvatures, 0)) @ axes.T

    def plausible_quadratics(self, x: Array, spacing: float, count: int, rng: np.random.Generator) -> list[Quadratic]:
        """The objective about x under `count` simulators that the runs allow, with slopes over this spacing."""
        d = len(x)
        points = x + spacing * np.vstack([np.zeros(d), np.eye(d), -np.eye(d)])
        y = np.swapaxes(self._model.draws(rng, count)(points), 0, 1)
        at, above, below = y[:, 0], y[:, 1 : d + 1], y[:, d + 1 :]
        jacobians = (above - below).mT / (2 * spacing)
        if self._objective:
            return [self._objective.quadratic(x, *each) for each in zip(at, jacobians, strict=True)]
        value, _, matrix = self.quadratic(x)
        return [(value, jacobian[0], matrix) for jacobian in jacobians]
