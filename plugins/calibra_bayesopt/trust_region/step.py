"""Minimisation of a surrogate inside a ball, the unit cube and, where runs fail, a wall."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import nnls

from calibra import Array, Mask, Space
from calibra_bayesopt.trust_region.surrogate import Surrogate

_ITERATIONS = 12
_FRACTIONS = np.array([1.0, 0.5, 0.25, 0.1, 0.02, 0.003])[:, None]


@dataclass(frozen=True, eq=False)
class Wall:
    """The half-space normal · x <= level."""

    normal: Array
    level: float

    @classmethod
    def between(cls, inside: Array, outside: Array) -> "Wall | None":
        """The plane midway between the convex hulls of two sets of points, or None if they overlap."""
        origin = inside[0]
        size = np.linalg.norm(outside - origin, axis=1).max()
        is_inside = np.arange(len(inside) + len(outside)) < len(inside)
        # The nearest points of the hulls: weights that are never negative, and sum to 1 on each side.
        signed = np.vstack([origin - inside, outside - origin]).T / size
        system = np.vstack([signed, 100.0 * is_inside, 100.0 * ~is_inside])
        target = np.r_[np.zeros(len(origin)), 100.0, 100.0]
        normal = signed @ nnls(system, target, maxiter=100 * len(is_inside))[0]
        last, first = (inside @ normal).max(), (outside @ normal).min()
        length = float(np.linalg.norm(normal))
        return cls(normal / length, float(last + first) / (2 * length)) if last < first and length > 1e-9 else None


@dataclass(frozen=True, eq=False)
class Region:
    """Where a step may go."""

    centre: Array
    radius: float
    wall: Wall | None = None


def _in_ball(gradient: Array, matrix: Array, radius: float) -> Array:
    """The u within the radius that minimises gradient · u + u · matrix · u / 2."""
    curvatures, axes = np.linalg.eigh(matrix)
    slopes = gradient @ axes
    curvatures = np.maximum(curvatures, 0)
    # No component may exceed the radius, which bounds the damping from below; Newton's method rises from there.
    damping = max(float((np.abs(slopes) / radius - curvatures).max()), 1e-15 * curvatures[-1], 1e-150)
    for _ in range(20):
        u = -slopes / (curvatures + damping)
        length = float(np.sqrt(u @ u))
        if length <= 1.01 * radius:
            break
        damping += (length / radius - 1) * length**2 / float(u @ (u / (curvatures + damping)))
    return np.asarray(axes @ u)


def _in_cube(x: Array, gradient: Array, matrix: Array, region: Region, held: Mask) -> Array:
    """The minimum in the ball and the cube of the quadratic about x, with the held coordinates unmoved."""
    free = ~(held | ((x <= 0) & (gradient > 0)) | ((x >= 1) & (gradient < 0)))
    at = x.copy()
    while free.any():
        goal = np.where(free, region.centre, at)
        room = region.radius**2 - float(np.sum((goal - region.centre) ** 2))
        if room <= 0:
            break
        goal[free] += _in_ball((gradient + matrix @ (goal - x))[free], matrix[free][:, free], np.sqrt(room))
        inside = np.clip(goal, 0, 1)
        out = np.flatnonzero(inside != goal)
        if not len(out):
            return goal
        shares = (inside - at)[out] / (goal - at)[out]
        at = np.clip(at + shares.min() * (goal - at), 0, 1)
        first = out[shares <= shares.min()]
        at[first], free[first] = inside[first], False
    return at


def newton_point(x: Array, gradient: Array, matrix: Array, region: Region, held: Mask) -> Array:
    """The minimum in the region of the quadratic about x."""
    goal = _in_cube(x, gradient, matrix, region, held)
    wall = region.wall
    if wall is None or goal @ wall.normal <= wall.level:
        return goal
    # A stiff spring holds the step on the wall, and leaves it free to slide.
    spring = 1e4 * (np.trace(matrix) + np.linalg.norm(gradient) / region.radius)
    pull = spring * (x @ wall.normal - wall.level) * wall.normal
    return _in_cube(x, gradient + pull, matrix + spring * np.outer(wall.normal, wall.normal), region, held)


def _descend(surrogate: Surrogate, x: Array, region: Region, held: Mask, precision: float) -> Array:
    start = None
    for _ in range(_ITERATIONS):
        value, gradient, matrix = surrogate.quadratic(x)
        if not np.isfinite(value + gradient.sum() + matrix.sum()):
            break
        start = value if start is None else start
        line = x + _FRACTIONS * (newton_point(x, gradient, matrix, region, held) - x)
        values = surrogate.value(line)
        if not values.min() < value:
            break
        x = line[values.argmin()]
        if value - values.min() < max(precision, 1e-3 * (start - value)):
            break
    return x


def minimise(surrogate: Surrogate, space: Space, region: Region, precision: float) -> Array:
    """The surrogate's local minimum in the region, with integers at whole values."""
    x = _descend(surrogate, region.centre, region, np.zeros(len(space), dtype=bool), precision)
    return settle(surrogate, space, x, region, precision) if space.integer.any() else x


def settle(surrogate: Surrogate, space: Space, x: Array, region: Region, precision: float) -> Array:
    """x with its integers rounded, and the other parameters refitted to them."""
    x = space.snap(x)
    around = replace(region, centre=np.where(space.integer, x, region.centre))
    return x if space.integer.all() else _descend(surrogate, x, around, space.integer, precision)
