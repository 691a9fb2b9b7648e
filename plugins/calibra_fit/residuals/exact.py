"""Data without noise, such as a model's own output. Their residuals are rounding, which follows no noise model."""

import numpy as np

from calibra import Array, Mask
from calibra_fit.residuals.scores import Scores
from calibra_fit.residuals.tuning import TUNING

_MOST_DIGITS = 8
"""Finer rounding is far below `TUNING.exact`."""


def without_noise(scores: Scores) -> Mask:
    """(n,) the observations of each output that the fit meets to within rounding, or the search's tolerance."""
    seen, is_exact = scores.layout.seen, np.zeros(len(scores.layout.seen), dtype=bool)
    residual, score = np.full(len(seen), np.nan), scores.score
    # A search stops short of the optimum, and what a further step would gain is no misfit.
    left = np.linalg.norm(score - scores.basis @ (scores.basis.T @ score)) / (np.linalg.norm(score) or 1)
    residual[scores.rows] = np.abs(seen.value[scores.rows] - scores.level) * (left if scores.dof > 1 else 1)
    for rows in scores.layout.outputs.values():
        own = rows[np.isfinite(residual[rows]) & (seen.censored[rows] == 0)]
        if len(own):
            is_exact[rows] = _is_met(seen.value[own], residual[own])
    return is_exact


def _is_met(value: Array, residual: Array) -> bool:
    extent, size = np.ptp(value) or np.abs(value).max(), np.sqrt(np.mean(residual**2))
    if size <= TUNING.exact * extent:
        return True
    if residual.max() > TUNING.coarsest_rounding * extent:
        return False
    # Rounding moves a value by half a digit, and the fit to such values moves a little too.
    return bool((residual <= 0.75 * _last_digit(value)).all())


def _last_digit(value: Array) -> Array:
    """What the last digit of each is worth, if all have a fixed number of decimals or of significant digits."""
    size = np.abs(value)
    leading = 10 ** np.floor(np.log10(np.where(size > 0, size, size[size > 0].min())))

    def unit(first: Array) -> Array:
        for digits in range(_MOST_DIGITS):
            steps = value / (last := first / 10**digits)
            if np.allclose(steps, steps.round(), rtol=0, atol=1e-6):
                return np.asarray(last)
        return np.zeros_like(first)

    return np.maximum(unit(leading), unit(np.full_like(leading, leading.max())))
