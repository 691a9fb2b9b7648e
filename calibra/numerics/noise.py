"""A stochastic simulator's own noise, from runs repeated at the same point: the pure error of an experiment.

| symbol | shape | meaning |
|---|---|---|
| x | (n, d) | the runs' points |
| y | (n, m) | their outputs, all finite |
| root | (m, r) | the noise is root @ e, with e standard normal |
"""

from dataclasses import dataclass

import numpy as np

from calibra.core.values import Array, Indices

ROUNDING = 1e-9
"""Threads that add in another order change a value by less than this share, which is no noise to speak of."""
_NEAR_ZERO = 1e-3
"""A value that passes through zero is rounded as one of this share of the run's typical size would be."""
_MOST_LOG_AMPLITUDE = 2.0
"""Far from the repeats, the noise is taken to differ from theirs by a factor of e² at most."""
_CLEAR_SLOPE = 3.0
"""In standard errors. Among many parameters, a lower bar would often let one pass by chance."""


@dataclass(frozen=True, eq=False)
class Replicates:
    """Runs y (n, m), grouped by their distinct points x (g, d)."""

    x: Array
    mean: Array
    """(g, m)"""
    count: Indices
    """(g,)"""
    member: Indices
    """(n,) each run's group."""
    y: Array

    @classmethod
    def of(cls, x: Array, y: Array) -> "Replicates":
        points, member, count = np.unique(x, axis=0, return_inverse=True, return_counts=True)
        sums = np.zeros((len(points), y.shape[1]))
        np.add.at(sums, member, y)
        return cls(points, sums / count[:, None], count, member, y)

    def among(self, groups: Indices) -> "Replicates":
        """The runs of some of the groups."""
        runs = np.isin(self.member, groups)
        return Replicates.of(self.x[self.member[runs]], self.y[runs])

    @property
    def noise(self) -> "Noise":
        repeated = self.count[self.member] > 1
        member = self.member[repeated]
        residuals = self.y[repeated] - self.mean[member]
        size = np.abs(self.mean[member])
        size += _NEAR_ZERO * size.sum(1, keepdims=True) / max(size.shape[1], 1)
        residuals[np.abs(residuals) <= ROUNDING * size] = 0
        return Noise(self.x[member], residuals, self.count[member], int((self.count - 1).sum()))


@dataclass(frozen=True, eq=False)
class Noise:
    """What the k runs that share their point with another say of the noise."""

    x: Array
    """(k, d)"""
    residuals: Array
    """(k, m) each run less the mean at its point; 0 where that is only rounding."""
    count: Indices
    """(k,) the runs at each one's point."""
    dof: int
    """The degrees of freedom: 0 if no run has been repeated, and so nothing is known."""

    @classmethod
    def of(cls, x: Array, y: Array) -> "Noise":
        _, member, count = np.unique(x, axis=0, return_inverse=True, return_counts=True)
        repeated = count[member] > 1
        return Replicates.of(x[repeated], y[repeated]).noise

    @property
    def shown(self) -> bool:
        """Whether any repeat differs by more than rounding."""
        return bool(self.residuals.any())

    @property
    def sd(self) -> Array:
        """(m,) pooled over the points; 0 without repeats."""
        # Unlike a sum of squares, hypot keeps outputs near 1e-200 or 1e200 in range.
        return np.asarray(np.hypot.reduce(self.residuals, axis=0, initial=0) / np.sqrt(max(self.dof, 1)))

    def _limit(self, chance: float) -> Array:
        """The sd under which normal noise would give repeats that differ more than these with this chance."""
        from scipy.special import chdtri

        return np.asarray(self.sd * np.sqrt(self.dof / chdtri(self.dof, chance)))

    def smallest_sd(self, confidence: float = 0.99) -> Array:
        """(m,) the lower confidence limit of the sd; 0 without repeats."""
        return self._limit(1 - confidence) if self.dof else self.sd

    def largest_sd(self, confidence: float = 0.99) -> Array:
        """(m,) the upper confidence limit of the sd; infinite without repeats."""
        return self._limit(confidence) if self.dof else self.sd + np.inf

    def covariance(self) -> "NoiseCovariance | None":
        """How the outputs' noise is correlated, and how its size varies with x; None if no noise has shown."""
        if not self.shown:
            return None
        centre = self.x.mean(0)
        offsets = self.x - centre
        slope = _amplitude_slope(offsets, self.residuals, self.count)
        root = covariance_root(self.residuals / _amplitude(offsets, slope)[:, None], self.dof)
        return NoiseCovariance(root, self.dof, centre, slope)


@dataclass(frozen=True, eq=False)
class NoiseCovariance:
    """The noise at x is root @ e × exp(slope · (x − centre))."""

    root: Array
    dof: int
    centre: Array
    slope: Array

    def at(self, x: Array) -> Array:
        """(k, m, r) the root at each of x (k, d)."""
        return _amplitude(x - self.centre, self.slope)[:, None, None] * self.root

    def draw(self, x: Array, rng: np.random.Generator) -> Array:
        """(k, m) the noise of one run at each of x (k, d)."""
        normals = rng.normal(size=(len(x), self.root.shape[1]))
        return _amplitude(x - self.centre, self.slope)[:, None] * (normals @ self.root.T)


def neighbour_sd(x: Array, y: Array) -> Array:
    """(m,) the sd that each run's difference from its nearest shows. It needs no repeats, but includes some signal."""
    from scipy.spatial import KDTree

    first, second = KDTree(x).query(x, k=2)[1].T
    nearest = np.where(first == np.arange(len(x)), second, first)  # A repeat may come before the run itself.
    return np.asarray(np.sqrt(np.mean((y - y[nearest]) ** 2, axis=0) / 2))


def _amplitude(offsets: Array, slope: Array) -> Array:
    return np.exp(np.clip(offsets @ slope, -_MOST_LOG_AMPLITUDE, _MOST_LOG_AMPLITUDE))


def _amplitude_slope(offsets: Array, residuals: Array, count: Indices) -> Array:
    """Regress the log size of the residuals on x, and keep the coefficients that are clearly not zero."""
    slope = np.zeros(offsets.shape[1])
    keep = np.ptp(offsets, axis=0) > 0
    if len(np.unique(offsets, axis=0)) < 2 * keep.sum() + 4:
        return slope
    sizes = np.sqrt((residuals**2).mean(0))
    squares = ((residuals[:, sizes > 0] / sizes[sizes > 0]) ** 2).mean(1) * count / (count - 1)
    logs = np.log(squares + 1e-3) / 2  # Counts can repeat exactly.
    dependence = np.sqrt(1 + 1 / (count.mean() - 1))  # The residuals at one point sum to zero.
    for _ in range(2):  # The second pass refits those that the first has kept.
        inverse = np.linalg.pinv(offsets[:, keep])
        slope = np.zeros(len(slope))
        slope[keep] = inverse @ logs
        errors = np.std(logs - offsets @ slope) * np.linalg.norm(inverse, axis=1) * dependence
        keep[keep] = np.abs(slope[keep]) > _CLEAR_SLOPE * errors
    return np.asarray(slope * keep)


def covariance_root(residuals: Array, dof: float) -> Array:
    """(m, r) a root of the covariance, with correlations shrunk as far as they are uncertain (Schäfer and Strimmer)."""
    sd = np.sqrt((residuals**2).sum(0) / dof)
    scores = residuals / np.where(sd > 0, sd * np.sqrt(dof), np.inf)
    correlations = scores.T @ scores
    off_diagonal = correlations[(np.outer(sd, sd) > 0) & ~np.eye(len(sd), dtype=bool)]
    sampling_variance = ((1 - off_diagonal**2) ** 2).sum() / dof
    shrinkage = min(sampling_variance / ((off_diagonal**2).sum() + 1e-300), 1.0)
    shrunk = (1 - shrinkage) * correlations + shrinkage * np.diag(np.diag(correlations))
    eigenvalues, axes = np.linalg.eigh(shrunk)
    real = eigenvalues > 1e-10
    return np.asarray(sd[:, None] * axes[:, real] * np.sqrt(eigenvalues[real]))
