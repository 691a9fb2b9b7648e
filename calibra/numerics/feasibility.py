"""Where runs fail. No value is ever invented for a failed run: only its place is used."""

from dataclasses import dataclass

import numpy as np

from calibra.core.values import Array, Mask
from calibra.numerics.points import SAME_POINT, gaps, nearest_rows


@dataclass(frozen=True)
class _FeasibilityTuning:
    steepness: int = 4
    """The power in `chance`. At a third of the way from a success to a failure, the chance is still 94%."""
    halvings: int = 10
    """After so many, a retreat is within a thousandth of the way from its goal."""
    neighbours_per_axis: int = 4
    """A plane needs d + 1 points. Four times as many on each side pin it down, and are still near."""
    kept_share: float = 0.75
    """The share of one side's runs that stays, each time that no plane parts the two sides."""
    constraint_weight: float = 1e4
    """The weight that makes a least-squares row all but a constraint."""
    edge_neighbours_per_axis: int = 8
    """Farther runs are the longer lever on an edge's tilt, so more of them count."""
    fewest_in_edge: int = 2
    """One failed run may be chance."""
    bend: float = 0.3
    """Times its distance squared: how far a run may lie on the wrong side of a plane, since edges curve."""
    sharpness: float = 1e-8
    """As a share of the runs' span. It keeps the posterior from narrowing to within rounding."""
    sweeps: int = 20
    damping: float = 0.7
    """All runs update the posterior at once, and would overshoot together."""
    slice_share: float = 1 / 8
    """The share of the runs that count as near a value of one parameter."""
    fewest_in_slice: int = 4
    """With fewer, one failure by chance would condemn a value."""
    usual_share: float = 0.6
    """A slice in which runs succeed less than this share as often as elsewhere has more than bad luck."""


_TUNING = _FeasibilityTuning()


@dataclass(frozen=True, eq=False)
class HalfSpace:
    """The points x with normal · x ≤ level. The normal (d,) has length 1."""

    normal: Array
    level: float

    def excess(self, x: Array) -> Array:
        """(...,) how far each of x (..., d) lies outside; negative inside."""
        return np.asarray(x @ self.normal - self.level)


@dataclass(frozen=True, eq=False)
class Feasibility:
    """A run is expected to end as the nearest run did.

    Give the runs (n, d), and every x, in coordinates in which distance means the same in each direction.
    """

    succeeded: Array
    failed: Array

    def margin(self, x: Array) -> Array:
        """(k,) 1 at a successful run, -1 at a failed one, and 0 where the two are equally near."""
        if not len(self.failed):
            return np.ones(len(x))
        if not len(self.succeeded):
            return -np.ones(len(x))
        to_success, to_failure = gaps(x, self.succeeded), gaps(x, self.failed)
        return np.asarray((to_failure - to_success) / np.maximum(to_failure + to_success, SAME_POINT))

    def chance(self, x: Array) -> Array:
        """(k,) a rough chance of success: 1 at a successful run, and 0 wherever the margin is not positive."""
        margin = np.maximum(self.margin(x), 0)
        ratio_of_distances = (1 - margin) / (1 + margin)
        return np.asarray(1 - ratio_of_distances**_TUNING.steepness)

    def retreat(self, x: Array, goal: Array) -> Array:
        """(k, d) each of x, moved half way to the goal (d,) for as long as its nearest run is a failed one."""
        for _ in range(_TUNING.halvings):
            doomed = self.margin(x) < 0
            if not doomed.any():
                break
            x = np.where(doomed[:, None], (x + goal) / 2, x)
        return x

    def safe_axes(self, point: Array) -> Mask:
        """(d,) whether runs succeed about as often as elsewhere when that one parameter is near its value here."""
        x = np.vstack([self.succeeded, self.failed])
        succeeded = np.arange(len(x)) < len(self.succeeded)
        count = max(int(_TUNING.slice_share * len(x)), _TUNING.fewest_in_slice)
        distance = np.abs(x - point)
        # All the runs that tie for the last place count, as they do along an integer's axis.
        in_slice = distance <= np.sort(distance, axis=0)[:count][-1]
        rate = (succeeded @ in_slice.astype(float)) / in_slice.sum(axis=0)
        return np.asarray(rate > _TUNING.usual_share * succeeded.mean())

    def boundary_near(self, point: Array, reach: float) -> HalfSpace | None:
        """The side of a plane on which runs near the point (d,) succeed; None if no failure is within reach.

        It is the plane of widest margin between as many of the nearest runs as a plane can part.
        """
        return self._parted(point, reach, _TUNING.neighbours_per_axis)[0]

    def edge_near(self, point: Array, reach: float) -> "Edge | None":
        """All the planes that could part the runs near the successful point (d,); None if too few have failed."""
        side, inside, outside = self._parted(point, reach, _TUNING.edge_neighbours_per_axis)
        return None if side is None or len(outside) < _TUNING.fewest_in_edge else Edge.between(point, inside, outside)

    def _parted(self, point: Array, reach: float, per_axis: int) -> tuple[HalfSpace | None, Array, Array]:
        """A plane, and the nearest successes and failures that it parts."""
        count = per_axis * (len(point) + 1)
        inside = self.succeeded[nearest_rows(point, self.succeeded, count)]
        outside = self.failed[nearest_rows(point, self.failed, count)]
        outside = outside[np.linalg.norm(outside - point, axis=1) <= reach]
        if not len(outside) or not len(inside):
            return None, inside, outside
        while (side := _separate(inside, outside)) is None and len(inside) + len(outside) > 2:
            inside_is_wider = np.linalg.norm(inside[-1] - point) > np.linalg.norm(outside[-1] - point)
            if len(inside) > 1 and (inside_is_wider or len(outside) == 1):
                inside = inside[: int(_TUNING.kept_share * len(inside))]
            else:
                outside = outside[: int(_TUNING.kept_share * len(outside))]
        return side, inside, outside


@dataclass(frozen=True, eq=False)
class Edge:
    """A normal distribution of the weights w (d + 1,), for runs that fail where w · (x − origin, 1) > 0."""

    origin: Array
    mean: Array
    root: Array
    """(d + 1, d + 1) times its transpose is the covariance."""

    @classmethod
    def between(cls, origin: Array, inside: Array, outside: Array) -> "Edge":
        """The posterior of a probit classifier of these successes and failures."""
        offsets = np.vstack([inside, outside]) - origin
        signs = np.r_[-np.ones(len(inside)), np.ones(len(outside))]
        squares = (offsets**2).sum(axis=1)
        slack = _TUNING.bend * squares + _TUNING.sharpness * np.sqrt(squares.max())
        prior_sds = np.r_[np.ones(len(origin)), np.sqrt(squares[len(inside) :].min())]
        rows = signs[:, None] * np.c_[offsets, np.ones(len(offsets))]
        return cls(origin, *_positive_margins(rows, slack, prior_sds))

    def draws(self, rng: np.random.Generator, count: int) -> list[HalfSpace]:
        """Plausible sides on which runs succeed. Each holds the origin."""
        weights = self.mean + rng.standard_normal((count, len(self.mean))) @ self.root.T
        weights /= np.linalg.norm(weights[:, :-1], axis=1, keepdims=True)
        return [HalfSpace(each[:-1], float(each[:-1] @ self.origin + max(-each[-1], 0))) for each in weights]

    def pull_back(self, x: Array, sds: float) -> Array:
        """(k, d) each of x, moved straight back until it lies inside by so many sds of the edge's place there."""
        rows, normal = np.c_[x - self.origin, np.ones(len(x))], self.mean[:-1]
        excess = rows @ self.mean + sds * np.linalg.norm(rows @ self.root, axis=1)
        return np.asarray(x - np.outer(np.maximum(excess, 0), normal / (normal @ normal)))


def _positive_margins(rows: Array, slack: Array, prior_sds: Array) -> tuple[Array, Array]:
    """The mean and covariance root of normal weights w, given that rows · w, with noise of sd `slack`, is positive.

    This is expectation propagation: each row's condition stands in the posterior as a normal factor.
    """
    from scipy.special import erfcx

    precisions, shifts = np.zeros(len(rows)), np.zeros(len(rows))
    for _ in range(_TUNING.sweeps):
        factors = np.vstack([np.diag(1 / prior_sds), np.sqrt(precisions)[:, None] * rows])
        root = np.linalg.inv(np.linalg.qr(factors, "r"))
        mean = root @ (shifts @ rows @ root)
        # The cavity is what all the other rows say of a row's margin.
        variances = ((rows @ root) ** 2).sum(axis=1)
        cavity_variances = variances / np.maximum(1 - precisions * variances, 1e-9)
        cavity_means = cavity_variances * (rows @ mean / variances - shifts)
        sds = np.sqrt(cavity_variances + slack**2)
        hazards = np.sqrt(2 / np.pi) / erfcx(-cavity_means / sds / np.sqrt(2))
        slopes = hazards / sds
        bends = np.clip(hazards * (hazards + cavity_means / sds), 0, 1 - 1e-9) / sds**2
        matched = bends / (1 - bends * cavity_variances)
        shifts += _TUNING.damping * (matched * (cavity_means + cavity_variances * slopes) + slopes - shifts)
        precisions += _TUNING.damping * (matched - precisions)
    return mean, root


def _separate(inside: Array, outside: Array) -> HalfSpace | None:
    """The plane midway between the convex hulls of two sets of points, or None if they overlap."""
    from scipy.optimize import nnls

    origin, heavy = inside[0], _TUNING.constraint_weight
    is_inside = np.arange(len(inside) + len(outside)) < len(inside)
    # The nearest points of the hulls: weights that are never negative, and sum to 1 on each side.
    signed = np.vstack([origin - inside, outside - origin]).T
    signed /= np.abs(signed).max() or 1.0
    system = np.vstack([signed, heavy * is_inside, heavy * ~is_inside])
    weights, _ = nnls(system, np.r_[np.zeros(len(origin)), heavy, heavy], maxiter=100 * len(is_inside))
    normal = signed @ (weights / np.where(is_inside, weights @ is_inside, weights @ ~is_inside))
    length = float(np.linalg.norm(normal))
    last_inside, first_outside = (inside @ normal).max(), (outside @ normal).min()
    hulls_touch = length <= 1e-9 or last_inside >= first_outside
    return None if hulls_touch else HalfSpace(normal / length, float(last_inside + first_outside) / (2 * length))
