"""All of the solver that does not depend on the equations, for a grid of unit step and a precision of 1.

Conditioning on one reading after another is an LDLᵀ factorisation of the readings' banded covariance.

| symbol | shape | meaning |
|---|---|---|
| N, m | | knots; earlier knots that are correlated with each |
| L | (N, m) | the factor's band: entry (n, k) belongs to knot n - m + k |
| d | padded | each innovation's variance |
| z | (padded, C) | each innovation over its variance |
| c_j(t) | | the covariance of u(t) with innovation j |
| settled | padded | c_j(t) for t well past knot j, where it no longer depends on t |
| prefix | (N + 1, C) | the initial state plus the settled terms before each window |

Padded arrays hold knot j at j + m. The window of a time t holds c_j(t) from the padded place floor(t) on.
Before it c_j(t) has settled, and after it c_j(t) is nothing, which is why a draw takes O(N).
"""

from functools import cached_property, lru_cache

import numpy as np
from scipy.linalg import LinAlgError, cholesky_banded
from scipy.sparse import csr_array, eye_array

from calibra import Array, Indices, InputError
from calibra_probode import loops
from calibra_probode.kernels import Kernel, neighbours

MOST_ENTRIES = 30_000_000


def _check_size(entries: int) -> None:
    if entries > MOST_ENTRIES:
        raise InputError(
            f"the solver would need a table of {entries:,} numbers; the limit is {MOST_ENTRIES:,}. "
            "Use fewer grid_points, fewer output times or a shorter lengthscale."
        )


class Plan:
    """The gains and variances of every step."""

    def __init__(self, kernel: Kernel, predictive: bool, count: int) -> None:
        self.kernel, self.count = kernel, count
        self.m = m = neighbours(kernel)
        _check_size(count * m)
        self.lower = np.zeros((count, m))
        self.d = np.ones(2 * (count + m))
        loops.factorise(kernel.r(np.arange(m + 1.0)), 1.0 + predictive, self.lower, self.d)
        settled = kernel.area / 2 + kernel.a(np.arange(len(self.d), dtype=float) - m)
        loops.substitute(self.lower, np.zeros(1, np.intp), np.zeros_like(settled), settled[None])
        self.settled = settled
        self.knots = np.arange(count, dtype=float)

        first, self.probe_values = self.windows(self.knots, m)
        explained = np.append(0, np.cumsum(settled**2 / self.d))[:count]
        explained += (self.probe_values**2 / self.d[first[:, None] + np.arange(m)]).sum(1)
        self.probe_sd = np.sqrt(np.maximum(2 * kernel.b(self.knots) - explained, 0))

    def windows(self, times: Array, width: int, *, derivative: bool = False) -> tuple[Indices, Array]:
        """Where each time's window starts (T,), and c_j(t) or its derivative in t along it (T, width)."""
        _check_size(len(times) * width)
        first = times.astype(np.intp)
        knots = first[:, None] + np.arange(width, dtype=float) - self.m
        lags = times[:, None] - knots
        values = self.kernel.r(lags) if derivative else self.kernel.a(lags) + self.kernel.a(knots)
        loops.substitute(self.lower, first, np.zeros_like(self.settled) if derivative else self.settled, values)
        return first, values

    @cached_property
    def width(self) -> int:
        """A window's length, up to the last reading that still moves the mean at an earlier time."""
        probes = np.minimum([0.5, 1, 1.5, 2, self.count // 4, self.count // 4 + 0.5], self.count - 1)
        first, values = self.windows(probes, self.count + self.m)
        moves = np.abs(values) > 1e-12 * self.d[first[:, None] + np.arange(values.shape[1])]
        return max(int(np.flatnonzero(moves.any(0)).max(initial=0)) + 1, self.m + 2)

    @cached_property
    def delay_tables(self) -> tuple[Array, Array]:
        """Every knot's whole window, for the state and for its derivative."""
        return self.windows(self.knots, self.width)[1], self.windows(self.knots, self.width, derivative=True)[1]


plan_for = lru_cache(maxsize=16)(Plan)


class Readout:
    """The distribution after the last reading, at rising times (T,) that may lie between knots."""

    def __init__(self, plan: Plan, times: Array) -> None:
        self.plan, self.times = plan, times
        self.first, self.values = plan.windows(times, plan.width)

    @cached_property
    def root(self) -> Array:
        """The banded Cholesky factor (bands, T) of the covariance of the increments from one time to the next."""
        bands, prior = self._increment_covariance()
        # Smooth kernels leave increments so nearly dependent that rounding can make the matrix indefinite.
        floor = np.maximum(prior, self.plan.kernel.b(np.ones(1)))
        for jitter in 10.0 ** np.arange(-15, -4):
            try:
                root: Array = cholesky_banded(np.vstack([bands[0] + jitter * floor, bands[1:]]), lower=True)
            except LinAlgError:
                continue
            root[:, self.times == 0] = 0
            return np.ascontiguousarray(root)
        raise InputError("the solver's covariance is lost in rounding. Use a shorter lengthscale.")

    def _increment_covariance(self) -> tuple[Array, Array]:
        """Its bands (bands, T), and the prior variances (T,). Far-apart increments are independent."""
        plan, ends, count = self.plan, self.times, len(self.times)
        starts = np.append(0, ends[:-1])
        reach = int((np.searchsorted(starts, ends + plan.width) - np.arange(count)).max())
        _check_size(reach * count)
        bands = np.zeros((reach, count))
        b = plan.kernel.b
        for k in range(reach):
            early, late = slice(count - k), slice(k, None)
            crossed = b(ends[late] - starts[early]) + b(starts[late] - ends[early])
            bands[k, early] = crossed - b(ends[late] - ends[early]) - b(starts[late] - starts[early])
        prior = bands[0].copy()
        gains = self._increment_gains()
        explained = gains @ gains.T
        for k in range(reach):
            bands[k, : count - k] -= explained.diagonal(k)
        return bands, prior

    def _increment_gains(self) -> csr_array:
        """(T, padded) the covariances of the increments with the standardised innovations."""
        plan, count = self.plan, len(self.times)
        shape = (count, len(plan.d))
        columns = self.first[:, None] + np.arange(plan.width)
        windows = csr_array((self.values.ravel(), columns.ravel(), np.arange(count + 1) * plan.width), shape)
        last = self.first[-1]
        passed = csr_array((plan.settled[:last], np.arange(last), np.append(0, self.first)), shape)
        return (passed + windows - eye_array(count, k=-1) @ windows).multiply(plan.d**-0.5).tocsr()
