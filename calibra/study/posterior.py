"""The study's table for the posterior."""

from typing import Literal

from pydantic import PositiveInt

from calibra.interfaces.settings import Settings


class Posterior(Settings):
    """The posterior distribution of the parameters."""

    method: Literal["emulated", "exact", "hierarchical"] = "emulated"
    """How it is found."""
    max_runs: PositiveInt | None = None
    """The budget of the emulated methods."""
