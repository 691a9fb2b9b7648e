"""What a stage stores of its profiles."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeAlias

from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, SerializerFunctionWrapHandler, model_serializer

from calibra import Along, Array, StageResult, number

THRESHOLD = 1.92
"""Half the 95% point of a chi-square with one degree of freedom."""
HIGHEST_RISE = 5
"""A profile is followed and shown up to here, well past the threshold."""
Limit: TypeAlias = Literal["data", "bound", "explored"]
"""What ends a profile interval: the data, a bound of this or another parameter, or the edge of what the runs cover."""
_LIMITS = {"data": "", "bound": " (bound)", "explored": " (or beyond)"}


class ProfileInterval(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    low: float
    high: float
    low_limit: Limit
    high_limit: Limit
    low_bound_of: str | None = None
    high_bound_of: str | None = None
    """The other parameter whose bound closes that end. Without one, the key is left out."""

    @model_serializer(mode="wrap")
    def _without_blanks(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in dump(self).items() if value is not None}

    def words(self, digits: int) -> str:
        """For a table, with this many significant digits."""
        ends = (self.low, self.low_limit, self.low_bound_of), (self.high, self.high_limit, self.high_bound_of)
        remarks = [f" (bound of {other})" if other else _LIMITS[limit] for _, limit, other in ends]
        if self.low_limit == self.high_limit == "bound" and not (self.low_bound_of or self.high_bound_of):
            return "bound to bound"
        return f"{number(self.low, digits)}{remarks[0]} to {number(self.high, digits)}{remarks[1]}"


class Profiled(StageResult):
    """A result with profiles. Values are in natural units."""

    intervals: dict[str, ProfileInterval] = {}
    """At 95%."""
    profile_parameter: Annotated[NDArray[Any] | None, Along("profile_parameter")] = None
    profile_grid: Annotated[Array | None, Along("profile_parameter", "profile_point")] = None
    profile_rise: Annotated[Array | None, Along("profile_parameter", "profile_point")] = None
    """The rise of the loss; NaN where the runs do not reach."""


def flat_profiles(fields: Mapping[str, Any]) -> list[str]:
    """The parameters whose profile only bounds close, their own or others', given the fields of a `Profiled`."""
    intervals = fields.get("intervals", {})
    return [name for name, ends in intervals.items() if ends["low_limit"] == ends["high_limit"] == "bound"]
