"""Slopes from an emulator: for a stochastic simulator, or where no runs are left for finite differences."""

from collections.abc import Sequence

import numpy as np

from calibra import Array, FitContext, Pool, StageContext
from calibra.numerics import LocalEmulator, nearest_rows
from calibra_fit.fit.slopes.differences import least_squares
from calibra_fit.fit.slopes.scales import Scales, Slopes
from calibra_fit.fit.slopes.tuning import TUNING
from calibra_fit.fit.tuning import TUNING as FIT


def emulated_slopes(
    context: StageContext, x: Array, y: Array, runs: Pool, scales: Scales, steps: Sequence[int] = ()
) -> Slopes:
    """At x, from the usable runs nearest to it, and from these long `steps`, however many runs are nearer."""
    noisy, d = context.noisy, len(x)
    lengths = scales.longest if noisy else scales.first_lengths(x, y, runs)
    count = (FIT.neighbours if noisy else TUNING.emulated_neighbours) * (d + 1)
    rows = nearest_rows(x / lengths, runs.x / lengths, count)
    near = runs.where(np.append(rows, np.setdiff1d(np.flatnonzero(np.isin(runs.run, steps)), rows)))
    if len(near) < d + 3:
        return Slopes(scales.guess(x, y, runs), least_squares(np.empty((0, d)), lengths, scales.size)[1], lengths)
    # Rounding and jitter are noise to an emulator, whose slopes would otherwise follow them.
    fitting = FitContext(seed=context.seed("slopes"), noisy=noisy or None)

    def emulate(some: Pool) -> LocalEmulator:
        metric, precision = 1 / lengths, scales.root_weights
        return LocalEmulator(context.emulator, some.x, some.y, fitting, centre=x, metric=metric, precision=precision)

    model = emulate(near)
    jacobian = model.jacobian(x[None])[0]
    misses = near.y - model.cross_validate().mean
    # The median, since the outermost runs are predicted far worse than anything at the centre.
    roughness = max(float(np.median(scales.responses(misses))), TUNING.least_noise * scales.size)
    error = least_squares((near.x - near.x.mean(0)) / roughness, lengths, scales.size)[1]
    if not noisy:
        # An emulator's lack of fit does not average out as noise does. Each half of the runs has its own.
        odd, even = (emulate(near.where(np.arange(first, len(near), 2))).jacobian(x[None])[0] for first in (0, 1))
        apart = scales.root_weights[:, None] * (odd - even) / 2
        return Slopes(jacobian, error + apart.T @ apart, scales.lengths(jacobian), roughness)
    # The noise may change with x, so the nearer half of the runs stand for it.
    inner = misses[: max(len(near) // 2, d + 3)]
    pulls = (inner * scales.root_weights**2) @ jacobian
    away = x - near.x.mean(0)
    leverage = (d + 1) / len(near) + away @ error @ away / roughness**2
    scatter = pulls.T @ pulls / len(pulls)
    return Slopes(jacobian, error, scales.lengths(jacobian), roughness, scatter=scatter, leverage=min(leverage, 1))


def noisy_steps(slopes: Slopes, scales: Scales) -> Array:
    """(d, d) along the principal axes, each long enough to stand out from a stochastic simulator's noise."""
    lengths = slopes.lengths
    weighted = scales.root_weights[:, None] * slopes.jacobian * lengths
    curvature, axes = np.linalg.eigh(weighted.T @ weighted)
    wanted = TUNING.noisy_response * max(slopes.roughness, 1)
    reach = wanted / np.maximum(np.sqrt(np.abs(curvature)), wanted / TUNING.longest_noisy_step)
    return np.asarray(reach[:, None] * axes.T * lengths)
