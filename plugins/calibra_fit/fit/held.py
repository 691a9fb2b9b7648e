"""Second thoughts about screening: a parameter that matters little over the box may matter at the fit."""

import numpy as np

from calibra import Array, FitContext, FittedEmulator, Objective, StageContext
from calibra_fit.fit.best import Best
from calibra_fit.fit.tuning import TUNING


def whole_point(context: StageContext, best: Best) -> Array:
    """The best fit in the unit cube of all the parameters."""
    whole, values = context.whole_space, context.held | context.space.name(best.values)
    return whole.encode(np.array([values[name] for name in whole.names], dtype=float))


def screening_emulator(context: StageContext) -> FittedEmulator:
    """Of all the runs, in all the parameters."""
    pool = context.pool(held=False).usable
    return context.emulator.fit(pool.x, pool.y, FitContext(seed=context.seed("held"), noisy=context.noisy))


def worth_freeing(context: StageContext, best: Best, *, reuse: bool) -> list[str]:
    """The held parameters that, moved across their range on the emulator or in a stored run, improve the fit."""
    if not context.held:
        return []
    whole, model = context.whole_space, screening_emulator(context)
    objective, at_best = Objective(whole, context.loss), whole_point(context, best)[None]
    # Screening's runs span the whole box, where the emulator's error may exceed the gain. Only its changes count.
    offset = best.y - model.mean(at_best)
    now = objective.value(at_best, best.y[None])[0]
    names = []
    for name in context.held:
        moved = np.repeat(at_best, TUNING.grid_points, axis=0)
        moved[:, whole.names.index(name)] = np.linspace(0, 1, TUNING.grid_points)
        moved = whole.snap(moved)
        if (objective.value(moved, model.mean(moved) + offset) < now - TUNING.worthwhile_gain).any():
            names.append(name)
    if names or context.noisy or not reuse:
        return names
    # Together they may gain what none does alone, which a real run shows.
    runs = context.pool(held=False).usable
    value = objective.value(runs.x, runs.y)
    if not (value < now - TUNING.worthwhile_gain).any():
        return []
    values = whole.name(runs.values[np.nanargmin(value)])
    return [name for name in context.held if values[name] != context.held[name]]
