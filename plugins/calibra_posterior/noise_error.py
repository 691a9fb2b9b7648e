"""How far a posterior's means may err because a simulator's noise is known only from so many runs.

Fresh runs cannot show this: they are fewer than those that it was estimated from.
"""

import numpy as np

from calibra import Array
from calibra.numerics import Noise, NoiseCovariance, in_blocks
from calibra_posterior.mode_model import ModeModel

_IMITATIONS = 20
"""They give a standard error to about a sixth."""


def noise_error(model: ModeModel, z: Array, rng: np.random.Generator) -> float:
    """The largest standard error of a mean of the draws z, in their sds, by a parametric bootstrap of the runs."""
    target, noise = model.target, model.whole_noise
    if noise is None:
        return 0.0
    x, at_runs = target.snap(z), model.runs.x[model.runs.member]
    mean, width = model.mean(x), target.width(len(noise.root))

    def log_likelihood(y: Array, estimate: NoiseCovariance) -> Array:
        return in_blocks(
            lambda y, u, x: target.log_likelihood(y, u, estimate.at(x)), y, z[:, target.d :], x, width=width
        )

    reference = log_likelihood(mean, noise)
    standardised = (x - x.mean(0)) / (x.std(0) + 1e-12)
    shifts = []
    for _ in range(_IMITATIONS):
        scatter = noise.draw(at_runs, rng)
        again = Noise.of(at_runs, scatter).covariance() or noise
        logs = np.nan_to_num(log_likelihood(mean + scatter.mean(0), again) - reference, nan=-1e3, posinf=-1e3)
        weights = np.exp(logs - logs.max())
        shifts.append(weights @ standardised / weights.sum())
    # The emulator of a very long design learns from only some of the repeats that the noise was estimated from.
    imitated = min(max(len(at_runs) - len(model.runs.x), 1) / noise.dof, 1)
    return float(np.sqrt(imitated * np.mean(np.square(shifts), axis=0)).max())
