"""What the residuals of a best fit say of the model and its noise."""

from typing import Any

import numpy as np

from calibra import Array, Check, NoiseModel, StageContext, StageResult, StudyRecord, number

_POOR_FIT = 3.0
"""How many standard errors above 1 the mean squared residual, in stated sds, may lie."""


class Examined(StageResult):
    """A result whose residuals have been tested."""

    noise_model: str | None = None
    """In words: the noise on which its intervals rest."""


def examine(context: StageContext, x: Array, y: Array, jacobian: Array, noise: NoiseModel) -> dict[str, Any]:
    """The fields of `Examined`, for the best fit x (d,) under the study's loss, its y (m,) and dy/dx (m, d)."""
    stated = context.likelihood.describe()
    return {"noise_model": noise.text or (stated.text if stated else type(context.likelihood).__name__)}


def residual_checks(fit: Any, study: StudyRecord) -> list[Check]:
    """The test of misfit, where the noise is normal with a stated sd."""
    seen = study.observations
    if getattr(fit, "residual", None) is None or seen is None or not study.normal_noise:
        return []
    scaled = (fit.residual / seen.sd)[seen.censored == 0]
    scaled = scaled[np.isfinite(scaled)]
    if (freedom := len(scaled) - len(fit.parameters)) <= 0:
        return []
    ratio = float(np.sum(scaled**2)) / freedom
    found = f"The data scatter about the fit {number(ratio**0.5, 2)} times as widely as their stated sd"
    # The cube root of a chi-square is nearly normal (Wilson and Hilferty).
    variance = 2 / (9 * freedom)
    if ratio ** (1 / 3) > 1 - variance + _POOR_FIT * variance**0.5:
        return [Check("chi-square", False, f"{found}, which chance does not explain. Check the model and the sd.")]
    return [Check("chi-square", True, f"{found}, which is no sign of misfit.")]
