"""The objective near one point, as an emulator of the outputs predicts it."""

import numpy as np

from calibra import Array, Emulator, FitContext, Problem
from calibra_bayesopt.trust_region.runs import Runs

_MOST_RUNS = 160


class Surrogate:
    """An emulator of the runs nearest a centre, and the objective that follows from it."""

    def __init__(self, problem: Problem, emulator: Emulator, runs: Runs, centre: Array, start: Array | None) -> None:
        self._objective = problem.objective
        d = len(centre)
        count = 4 * d + 4 if self._objective else (d + 2) * (d + 3) // 2 + d
        rows = runs.nearest(centre, 300 if problem.noisy else min(count, _MOST_RUNS))
        self.x, y = runs.x[rows], runs.y(rows)
        self._centre = centre
        self._size = 2 * float(np.abs(self.x - centre).max()) or 1.0
        slope = np.ones(1)
        if self._objective:
            loss = self._objective.loss
            slope, _ = loss.slope(y[0], loss.profile(y[0]))
        y = y - (origin := y[0])
        # The last column is the value's change to first order. Its sd allows for errors that outputs share.
        context = FitContext(noisy=problem.noisy, quick=True, start=start, trend="linear")
        self.fitted = emulator.fit(self._inputs(self.x), np.c_[y, y @ slope], context)
        self._origin = origin if problem.noisy else origin - self.fitted.mean(self._inputs(self.x[:1]))[0, :-1]

    def _inputs(self, x: Array) -> Array:
        return 0.5 + (x - self._centre) / self._size

    def outputs(self, x: Array) -> Array:
        """(k, m) the predicted outputs at x (k, d)."""
        return self._origin + self.fitted.mean(self._inputs(x))[:, :-1]

    def value(self, x: Array) -> Array:
        """(k,) the predicted objective; infinite where the predicted outputs are not valid."""
        y = self.outputs(x)
        value = self._objective.value(x, y) if self._objective else y[:, 0]
        return np.where(np.isnan(value), np.inf, value)

    def doubt(self, x: Array) -> Array:
        """(k,) the sd of `value`."""
        return self.fitted.predict(self._inputs(x)).sd[:, -1]

    def quadratic(self, x: Array) -> tuple[float, Array, Array]:
        """The value, gradient (d,) and a positive semi-definite curvature (d, d) at one x."""
        y = self.outputs(x[None])[0]
        if self._objective:
            jacobian = self.fitted.jacobian(self._inputs(x[None]))[0, :-1] / self._size
            with np.errstate(all="ignore"):
                return self._objective.quadratic(x, y, jacobian)
        step = 1e-3
        offsets = step * np.vstack([np.zeros(len(x)), np.eye(len(x))])
        slopes = self.fitted.jacobian(self._inputs(x) + offsets)[:, 0] / self._size
        change = (slopes[1:] - slopes[0]) / (step * self._size)
        curvatures, axes = np.linalg.eigh((change + change.T) / 2)
        return float(y[0]), slopes[0], (axes * np.maximum(curvatures, 0)) @ axes.T
