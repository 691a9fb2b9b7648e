"""The study's table for sensitivity analysis."""

from pydantic import Field, PositiveInt

from calibra.interfaces.settings import Settings


class Sensitivity(Settings):
    """Sobol indices of the outputs, on the likelihood's scale."""

    runs: PositiveInt | None = None
    """The design's size. Without it, runs are added until it is settled which parameters matter."""
    fix_below: float | None = Field(None, gt=0, lt=1)
    """Later stages hold a parameter if its total index is surely below this on every observed output."""
