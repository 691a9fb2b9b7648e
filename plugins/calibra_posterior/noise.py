"""The noise model under which the posterior is drawn."""

from typing import Any

from calibra import Array, Loss, StageContext
from calibra_posterior.settings import PosteriorSettings


def settle_noise(
    context: StageContext, settings: PosteriorSettings, optima: Array, budget: int, batch: int
) -> tuple[Loss, Array, dict[str, Any]]:
    """The loss that the residuals support, the optima (k, d) under it, and what the residuals show."""
    return context.loss, optima, {}
