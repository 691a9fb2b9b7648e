"""Runs of other stages that beat the fit."""

import numpy as np

from calibra import Objective, Pool, StageContext
from calibra.numerics import nearest_rows
from calibra_fit.fit.result import FitResult
from calibra_fit.fit.tuning import TUNING


def is_beaten(context: StageContext, fit: FitResult) -> bool:
    """Whether a run that the fit did not know is noticeably better, in any parameters, held or not."""
    whole, runs = context.whole_space, context.pool(held=False).usable
    objective = Objective(whole, context.loss)
    is_later = ~runs.own & (runs.run > np.max(runs.run[runs.own], initial=-1))
    later = runs.where(is_later if fit.run is None else is_later & ~np.isin(runs.run, fit.run))
    value = objective.value(later.x, later.y)
    if not np.isfinite(value).any():
        return False
    if fit.y is None:
        return True
    values = fit.held | fit.parameters
    x = whole.encode(np.array([[values[name] for name in whole.names]], dtype=float))
    own = objective.value(x, fit.y[None])[0]
    if not context.noisy:
        # Held parameters move the fit by a little, as screening allowed.
        return bool(np.nanmin(value) < own - (TUNING.worthwhile_gain if fit.held else TUNING.overtaking_gain))
    # The best run is a lucky one. Its neighbours were not chosen for their luck, so they stand for the mean there.
    near = runs.where(nearest_rows(later.x[np.nanargmin(value)], runs.x, TUNING.witnesses + 1)[1:])
    if len(near) < TUNING.witnesses:
        return False
    mean = objective.value(near.x.mean(0)[None], near.y.mean(0)[None])[0]
    fresh = runs.where(np.isin(runs.run, fit.best_runs))
    luck = max(float(np.std(objective.value(each.x, each.y))) for each in (near, fresh) if len(each))
    return bool(mean < own - TUNING.noisy_overtaking_gain - TUNING.luck_sds * luck)


def overtaking_run(context: StageContext, runs: Pool) -> tuple[str, int] | None:
    """The stage and the id of the best run by another stage that beat all the runs up to the fit's last before it."""
    value = Objective(context.whole_space, context.loss).value(runs.x, runs.y)
    is_fit = runs.stage == context.stage
    last_own = np.maximum.accumulate(np.where(is_fit & runs.own, np.arange(len(runs)), -1))
    gain = np.fmin.accumulate(value)[last_own] - value
    rows = np.flatnonzero(~is_fit & (last_own >= 0) & (gain > TUNING.overtaking_gain))
    if not len(rows):
        return None
    row = rows[value[rows].argmin()]
    return str(runs.stage[row]), int(runs.run[row])
