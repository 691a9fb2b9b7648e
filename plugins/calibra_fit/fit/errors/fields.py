"""What a fit stores of its standard errors."""

from typing import Any

import numpy as np

from calibra import Mask, NoiseModel, Pool
from calibra_fit.fit.errors.covariance import covariance
from calibra_fit.fit.errors.information import Information
from calibra_fit.fit.errors.ridges import ridges
from calibra_fit.fit.errors.tuning import TUNING
from calibra_fit.fit.result import Effect, Lack
from calibra_fit.fit.slopes.scales import natural_slopes
from calibra_fit.fit.slopes.tuning import TUNING as SLOPES


def error_fields(information: Information, noise: NoiseModel, runs: Pool, lack: Lack) -> dict[str, Any]:
    """Fields of a `FitResult`. `runs` are in the whole space, and `lack` is the reason if the slopes are unknown."""
    from scipy.special import stdtrit

    space, x, free = information.space, information.x, ~information.held
    names = np.array(space.names)
    no_errors = {"standard_errors": dict.fromkeys(names[free].tolist())}
    if not information.known:
        return no_errors | {"lack": lack}
    found = covariance(information, noise)
    if found is None:
        return no_errors | {"lack": "values"}
    effects = _effects(information)
    undetermined = free & (np.isin(names, list(effects)) | information.on_ridge)
    has_error = free & ~undetermined & ~information.pinned
    sd, slopes = np.sqrt(np.abs(np.diag(found.matrix))), natural_slopes(space, x)
    half = stdtrit(found.dof or 1e12, (1 + TUNING.level) / 2) * sd
    low, high = space.decode(np.clip([x - half, x + half], 0, 1)).tolist()
    matrix = np.where(np.outer(has_error, has_error), found.matrix, 0)
    return {
        "standard_errors": {space.names[j]: sd[j] * slopes[j] if has_error[j] else None for j in np.flatnonzero(free)},
        "intervals": {space.names[j]: (low[j], high[j]) for j in np.flatnonzero(has_error)},
        "dof": found.dof,
        "undetermined": names[undetermined].tolist(),
        "without_effect": effects,
        "ridges": ridges(information, found.matrix, runs),
        "covariance": matrix[np.ix_(free, free)],
    }


def _effects(information: Information) -> dict[str, Effect]:
    """The fitted parameters without an effect of their own, and what steps along them showed."""
    slopes = information.slopes
    still = np.zeros(len(information.x)) if slopes.still is None else slopes.still
    never = still >= SLOPES.far_step / 2
    # A short step changed nothing, although the long one says that it should have: a plateau, or a stair.
    expected = information.effects * still
    not_here: Mask = ~never & (expected > TUNING.clear**2 * slopes.roughness) & (np.diag(information.prior) == 0)
    effects: dict[str, Effect] = {}
    for j in np.flatnonzero((information.idle | not_here) & ~information.held):
        effects[information.space.names[j]] = "never" if never[j] else "not here" if still[j] else "slight"
    return effects
