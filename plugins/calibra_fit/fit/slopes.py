"""How the outputs change with the parameters at the best fit."""

import numpy as np

from calibra import Array, FitContext, StageContext
from calibra.numerics import LocalEmulator, nearest_rows
from calibra_fit.fit.best import Best


def slopes(context: StageContext, best: Best) -> Array:
    """(m, d) dy/dx."""
    runs, d = context.pool().usable, len(best.x)
    if len(runs) < 2:
        return np.zeros((len(best.y), d))
    near = runs.where(nearest_rows(best.x, runs.x, 3 * (d + 1)))
    fitting = FitContext(noisy=context.noisy, quick=True, trend="linear")
    return np.asarray(LocalEmulator(context.emulator, near.x, near.y, fitting, centre=best.x).jacobian(best.x[None])[0])
