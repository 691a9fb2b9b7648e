"""Profile likelihoods through the emulator: the least loss that each value of one parameter allows."""

from functools import partial
from typing import Any

import numpy as np

from calibra import Array, Space
from calibra_fit.profiles.curves import Profiles, least_loss
from calibra_posterior.mode_model import EmulatedPosterior, ModeModel

_POINTS = 33
"""For each mode: about four to an sd."""


def _quadratics(model: ModeModel, x: Array) -> tuple[Array, Array, Array]:
    target = model.target
    y, jacobian, root = model.fitted.mean(x), model.fitted.jacobian(x), model.root(x)
    # A loss can profile its own parameters only if nothing else shares the misfit with them.
    alone = root is None and target.discrepancy is None
    u = target.profile(y, model.mode.u) if alone else np.tile(model.mode.u, (len(x), 1))
    loss = target.marginalise(y, u, root)
    value = np.where(model.trusts(x) & np.isfinite(loss.value), loss.value, np.inf)
    gradient = (target.slope(loss)[:, None] @ jacobian)[:, 0]
    return value, np.nan_to_num(gradient), np.nan_to_num(target.curvature(loss, jacobian))


def _grid(space: Space, groups: list[Array]) -> Array:
    """(d, points) values that span each mode's draws, and half as much again, since a profile may be the wider."""
    grids = []
    for draws in groups:
        low, high = np.quantile(draws, [0.002, 0.998], axis=0)
        margin = (high - low) / 4 + space.integer / (space.high - space.low + 1)
        grids.append(np.linspace(np.maximum(low - margin, 0), np.minimum(high + margin, 1), _POINTS))
    grid = np.sort(np.vstack(grids), axis=0)
    on_bound = (grid <= 0) | (grid >= 1)
    return np.where(on_bound, grid, space.snap(grid)).T


def profile(posterior: EmulatedPosterior, z: Array) -> dict[str, Any]:
    """The fields of `Profiled`, about the posterior draws z (k, d + p)."""
    space, draws = posterior.target.space, posterior.target.snap(z)
    owner = posterior.owner(draws)
    shares = [(posterior.models[j], draws[owner == j]) for j in np.unique(owner)]
    grid = _grid(space, [own for _, own in shares])
    losses = [least_loss(partial(_quadratics, model), space, model.mode.scale, own, grid) for model, own in shares]
    least = np.min(losses, axis=0)
    return Profiles(grid, np.where(np.isfinite(least), least - least.min(), np.nan)).fields(space)
