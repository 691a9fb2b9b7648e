"""What stored runs say, before any step, of how large a step should be."""

from dataclasses import dataclass

import numpy as np

from calibra import Array, Indices, Loss, Pool, Space
from calibra_fit.fit.slopes.tuning import TUNING


@dataclass(frozen=True, eq=False)
class Slopes:
    jacobian: Array
    """(m, d) dy/dx."""
    error: Array
    """(d, d) the response to a step v is wrong by about the root of v · error · v."""
    lengths: Array
    roughness: float = 0.0
    """The response by which runs scatter about a smooth model."""
    still: Array | None = None
    """(d,) the longest step along each axis that changed no output, or 0."""
    nearest: Array | None = None
    """(m, d) dy/dx with more weight on short steps. It shows where a curved ridge points, but not how flat it is."""
    scatter: Array | None = None
    """(d, d) for a stochastic simulator, the covariance of the loss's gradient from run to run."""
    leverage: float = 0.0
    """The share of that which is left in its emulated mean."""


@dataclass(frozen=True, eq=False)
class Scales:
    root_weights: Array
    """(m,) they turn a change of y into sds of the data's noise."""
    size: float
    longest: Array
    """(d,) the most that a length can be."""

    @classmethod
    def of(cls, space: Space, loss: Loss, x: Array, y: Array, runs: Pool) -> "Scales":
        root_weights = np.sqrt(loss.slope(y, loss.profile(y))[1])
        # The outputs' range is blind to an offset, and their own size to runs that explode.
        with np.errstate(over="ignore"):
            sizes = np.linalg.norm(np.vstack([y, runs.y - y]) * root_weights, axis=1)
        size = min((each for each in (sizes[0], sizes[1:].max(initial=0)) if each > 0), default=1.0)
        # A positive quantity tends to act through its logarithm, however wide its bounds are.
        e_fold = np.abs(space.decode(x) / natural_slopes(space, x))
        is_positive = (space.low >= 0) & (x > 0) & ~space.integer
        return cls(root_weights, max(float(size), 1.0), np.where(is_positive, np.clip(e_fold, 0.01, 1), 1))

    def responses(self, changes: Array) -> Array:
        """(k,) of changes (k, m) in y."""
        with np.errstate(over="ignore"):
            return np.asarray(np.linalg.norm(changes * self.root_weights, axis=-1))

    def lengths(self, jacobian: Array) -> Array:
        """(d,)"""
        return np.asarray(self.size / np.maximum(self.responses(jacobian.T), self.size / self.longest))

    def guess(self, x: Array, y: Array, runs: Pool) -> Array:
        """(m, d) rough slopes, from the runs that are nearest in their outputs, which needs no metric for x."""
        response = self.responses(runs.y - y)
        rows = _least_but_zero(response, TUNING.neighbours * (len(x) + 1))
        offsets, changes = (runs.x[rows] - x) / response[rows, None], (runs.y[rows] - y) / response[rows, None]
        spread = np.linalg.norm(offsets, axis=0)
        spread[spread == 0] = 1
        return np.asarray(np.linalg.lstsq(offsets / spread, changes, rcond=1e-4)[0].T / spread)

    def first_lengths(self, x: Array, y: Array, runs: Pool) -> Array:
        """(d,) the shorter of two guesses, since a run at another optimum has near outputs and flattens `guess`."""
        rows = _least_but_zero(np.linalg.norm(runs.x - x, axis=1), TUNING.close_neighbours * len(x))
        close = np.asarray(np.linalg.lstsq(runs.x[rows] - x, runs.y[rows] - y, rcond=1e-2)[0].T)
        return np.minimum(self.lengths(self.guess(x, y, runs)), self.lengths(close))

    def jitter(self, x: Array, y: Array, runs: Pool) -> float:
        """The response by which the nearest runs scatter about their plane, if bending cannot explain it; or else 0."""
        response = self.responses(runs.y - y)
        rows = _least_but_zero(response, len(x) + TUNING.noise_runs)
        if len(rows) <= len(x):
            return 0.0
        jacobian = self.guess(x, y, runs)
        offsets = (runs.x[rows] - x) / self.lengths(jacobian)
        # Sums of runs whose offsets cancel, so that only noise and bending are left.
        contrasts = np.linalg.svd(offsets)[0][:, len(x) :].T
        misses = contrasts @ (runs.y[rows] - y) * self.root_weights
        # Most bending is within the plane, and most noise is not.
        plane = np.linalg.qr(self.root_weights[:, None] * jacobian)[0]
        miss = np.median(np.linalg.norm(misses - misses @ plane @ plane.T, axis=1))
        bending = np.median(np.abs(contrasts) @ (response[rows] * np.linalg.norm(offsets, axis=1)))
        return float(miss) if miss > bending else 0.0


def _least_but_zero(values: Array, count: int) -> Indices:
    rows = np.argsort(values, kind="stable")
    return rows[values[rows] > 0][:count]


def natural_slopes(space: Space, x: Array) -> Array:
    """(d,) the derivative of each value in its x."""
    low, high = space.low - space.integer / 2, space.high + space.integer / 2
    ratio = np.divide(high, low, out=np.ones_like(low), where=space.log)
    return np.asarray(np.where(space.log, space.decode(x) * np.log(ratio), high - low))


def rounding(loss: Loss, y: Array, runs: Pool) -> Array:
    """(m,) the sd of y's rounding, for a program that prints few digits; 0 where none shows."""
    seen = loss.observations
    if loss.cells != seen.cells:
        return np.zeros(len(y))
    nearest = np.argsort(np.abs(runs.y - y).sum(1), kind="stable")[: TUNING.printed_runs]
    outputs = np.empty((len(nearest) + 1, len(y)))
    outputs[:, seen.index] = loss.fitted(np.vstack([y, runs.y[nearest]]), loss.profile(y))
    with np.errstate(all="ignore"):
        first = 10 ** np.floor(np.log10(np.abs(outputs)))
        last = np.where(outputs == 0, np.inf, 0)
        for digits in range(TUNING.most_printed_digits, 0, -1):
            units = outputs / first * 10 ** (digits - 1)
            last = np.where(np.abs(units - np.rint(units)) < 1e-13 * 10**digits, first / 10 ** (digits - 1), last)
        # An output that no run changes, such as a stated first value, is round but not rounded.
        quantum = np.where((runs.y != y).any(0), last.min(0), 0)
        step = np.abs(loss.transform(outputs[0] + quantum) - loss.transform(outputs[0]))
    return np.asarray(np.where(np.isfinite(step), step, 0) / np.sqrt(12))
