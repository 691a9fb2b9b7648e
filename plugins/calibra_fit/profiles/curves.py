"""Descents on a grid, and the intervals that they give."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from calibra import Array, Space
from calibra.numerics import levenberg_marquardt
from calibra_fit.profiles.result import THRESHOLD

_TOLERANCE = 0.005
"""In log-likelihood. It moves the end of an interval by a few thousandths of an sd."""
_INTEGER_STARTS = 3
"""A descent cannot change an integer, so it starts from several draws."""


@dataclass(frozen=True, eq=False)
class Profiles:
    """(d, points) values in the unit cube and the rise of the loss there; NaN beyond the emulator's region."""

    grid: Array
    rise: Array

    def interval(self, j: int) -> list[tuple[float, str]]:
        """Each end of the 95% interval, and what limits it: the data, a bound, or the explored region."""
        grid, rise = self.grid[j], self.rise[j]
        within = np.flatnonzero(rise <= max(THRESHOLD, np.nanmin(rise)))
        ends = []
        for last, beyond in ((within[0], within[0] - 1), (within[-1], within[-1] + 1)):
            if 0 <= beyond < len(grid) and np.isfinite(rise[beyond]):
                # The square root of a rise is nearly linear.
                heights = np.sqrt([rise[last], THRESHOLD, rise[beyond]])
                share = max((heights[1] - heights[0]) / (heights[2] - heights[0]), 0)
                ends.append((float(grid[last] + share * (grid[beyond] - grid[last])), "data"))
            else:
                ends.append((float(grid[last]), "bound" if grid[last] in (0, 1) else "explored"))
        return ends

    def fields(self, space: Space) -> dict[str, Any]:
        """Those of `Profiled`."""
        intervals = {}
        for j in np.flatnonzero(np.isfinite(self.rise).any(axis=1)).tolist():
            (low, low_limit), (high, high_limit) = self.interval(j)
            low, high = space.decode(np.outer([low, high], np.ones(len(space))))[:, j].tolist()
            intervals[space.names[j]] = {"low": low, "high": high, "low_limit": low_limit, "high_limit": high_limit}
        return {
            "intervals": intervals,
            "profile_parameter": np.array(space.names),
            "profile_grid": space.decode(self.grid.T).T,
            "profile_rise": self.rise,
        }


def least_loss(
    quadratics: Callable[[Array], tuple[Array, Array, Array]], space: Space, scale: Array, draws: Array, grid: Array
) -> Array:
    """(d, points) in one mode, by descents from the draws (k, d) nearest to each value of the grid."""
    rows, value = np.arange(grid.size), grid.ravel()
    axis = rows // grid.shape[1]
    free = (np.arange(len(space)) != axis[:, None]) & ~space.integer
    nearest = np.argsort(np.abs(draws.T[axis] - value[:, None]), axis=1, kind="stable")
    # Moving along the draws' regression line keeps a start on the ridge.
    covariance = np.atleast_2d(np.cov(draws.T))
    slopes = (covariance / (np.diag(covariance)[:, None] + 1e-300))[axis]
    descend = partial(levenberg_marquardt, quadratics, free=free, scale=scale)
    least = np.full(grid.size, np.inf)
    for starts in nearest.T[: _INTEGER_STARTS if space.integer.any() else 1]:
        x = draws[starts]
        x = np.clip(x + free * slopes * (value - x[rows, axis])[:, None], 0, 1)
        x[rows, axis] = value
        least = np.minimum(least, descend(space.snap(x), tolerance=_TOLERANCE, iterations=30)[1])
    return least.reshape(grid.shape)
