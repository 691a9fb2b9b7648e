"""What a stage stores of its profiles."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeAlias

from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from calibra import Along, Array, StageResult, number

THRESHOLD = 1.92
"""Half the 95% point of a chi-square with one degree of freedom."""
Limit: TypeAlias = Literal["data", "bound", "explored"]
"""What ends a profile interval: the data, a bound, or the edge of what the runs cover."""
_LIMITS = {"data": "", "bound": " (bound)", "explored": " (or beyond)"}


class ProfileInterval(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    low: float
    high: float
    low_limit: Limit
    high_limit: Limit

    def words(self, digits: int) -> str:
        """For a table, with this many significant digits."""
        if self.low_limit == self.high_limit == "bound":
            return "bound to bound"
        ends = (self.low, self.low_limit), (self.high, self.high_limit)
        return " to ".join(number(end, digits) + _LIMITS[limit] for end, limit in ends)


class Profiled(StageResult):
    """A result with profiles. Values are in natural units."""

    intervals: dict[str, ProfileInterval] = {}
    """At 95%."""
    profile_parameter: Annotated[NDArray[Any] | None, Along("profile_parameter")] = None
    profile_grid: Annotated[Array | None, Along("profile_parameter", "profile_point")] = None
    profile_rise: Annotated[Array | None, Along("profile_parameter", "profile_point")] = None
    """The rise of the loss; NaN where the runs do not reach."""


def flat_profiles(fields: Mapping[str, Any]) -> list[str]:
    """The parameters whose profile runs from bound to bound, given the fields of a `Profiled`."""
    intervals = fields.get("intervals", {})
    return [name for name, ends in intervals.items() if ends["low_limit"] == ends["high_limit"] == "bound"]
