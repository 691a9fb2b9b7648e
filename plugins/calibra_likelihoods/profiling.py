"""The best values of a few nuisance parameters that have no closed form, by Newton's method on differences."""

from collections.abc import Callable, Mapping
from itertools import combinations

import numpy as np

from calibra import Array, InputError, Loss, Parameter, Prior, Space, suggest
from calibra.numerics import levenberg_marquardt

Cost = Callable[[Array, Array], Array]
"""y (k, 1, m) and nuisance parameters (k, s, p) to (k, s)."""

_STEP = 1e-3
"""As a share of a parameter on a log scale, and otherwise of its range."""
_TOLERANCE = 1e-6
"""In log-likelihood: far below what a search resolves."""
_BLOCK = 2**20
"""Numbers in one array, which keeps memory low and the processor's cache warm."""


def with_priors(space: Space, priors: Mapping[str, Prior]) -> Space:
    """The space with those of the priors that name its parameters."""
    parameters = dict(space.parameters)
    for name in priors.keys() & parameters.keys():
        low, high = parameters[name].bounds
        if priors[name].kind == "beta":
            if low >= 1:
                raise InputError(f"likelihood.priors.{name}: a beta prior ends at 1, but {name} starts at {low:g}.")
            high = min(high, 1)
        parameters[name] = Parameter(bounds=(low, high), scale=parameters[name].scale, prior=priors[name])
    return Space(parameters)


def check_priors(space: Space, priors: Mapping[str, Prior]) -> None:
    for name in sorted(priors.keys() - set(space.names)):
        remedy = suggest(name, space.names) if len(space) else "It estimates none. Remove the prior, or what is stated."
        raise InputError(f"likelihood.priors.{name}: the likelihood has no such parameter. {remedy}")


def natural_scale(space: Space) -> Array:
    """(p,) in the unit cube: a factor of e on a log scale, and otherwise the whole range."""
    return np.where(space.log, 1 / np.log(space.high / np.where(space.log, space.low, space.high / 2)), 1.0)


def quadratics(cost: Cost, space: Space, u: Array, y: Array) -> tuple[Array, Array, Array]:
    """The cost less the log priors at u (k, p) in the unit cube, its gradient, and its curvature made positive."""
    p, step = len(space), _STEP * natural_scale(space)
    first, second = np.array(list(combinations(range(p), 2)), dtype=np.intp).reshape(-1, 2).T
    axes = np.eye(p)
    moves = np.vstack([np.zeros(p), axes, -axes, axes[first] + axes[second]])
    centre = np.clip(u, step, 1 - step)
    points = centre[:, None] + step * moves
    values = cost(y[:, None], space.decode(points)) - space.log_priors(points).sum(-1)
    at, above, below, across = np.split(values, [1, 1 + p, 1 + 2 * p], axis=1)
    gradient, matrix = (above - below) / 2, (above + below - 2 * at)[..., None] * axes
    matrix[:, first, second] = matrix[:, second, first] = across - above[:, first] - above[:, second] + at
    matrix = np.nan_to_num(matrix, posinf=0, neginf=0)

    outward = (u - centre) / step
    bend = (matrix @ outward[..., None])[..., 0]
    value = at[:, 0] + ((gradient + bend / 2) * outward).sum(1)
    sizes, directions = np.linalg.eigh(matrix)
    matrix = (directions * np.abs(sizes)[:, None]) @ directions.mT
    return value, (gradient + bend) / step, matrix / np.outer(step, step)


def minimise(cost: Cost, space: Space, y: Array, start: Array, tolerance: float = _TOLERANCE) -> Array:
    """(..., p) the parameters with the least cost less log priors, for each y (..., m), from `start` (..., p)."""
    p, m = len(space), y.shape[-1]
    outputs, u = y.reshape(-1, m), space.encode(np.clip(start, space.low, space.high)).reshape(-1, p)
    rows = max(_BLOCK // (m * (p + 1) * (p + 2) // 2), 1)
    with np.errstate(all="ignore"):
        for block in (slice(first, first + rows) for first in range(0, len(u), rows)):
            u[block] = levenberg_marquardt(
                lambda points, own: quadratics(cost, space, points, own),
                u[block],
                scale=3 * natural_scale(space),
                tolerance=tolerance,
                given=[outputs[block]],
            )[0]
    return space.decode(u).reshape(*y.shape[:-1], p)


def under_priors(loss: Loss, y: Array, likeliest: Array) -> Array:
    """(..., p) the best parameters under their stated priors, given the best without any."""
    if not any(each.prior for each in loss.nuisance.parameters.values()):
        return likeliest
    return minimise(loss.value, loss.nuisance, y, likeliest)
