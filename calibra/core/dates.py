"""Dates: as a store holds them, and as the numbers along which a study's series run."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from calibra.core.values import Array

Dates: TypeAlias = NDArray[np.datetime64]
TimeUnit: TypeAlias = Literal["seconds", "minutes", "hours", "days", "weeks", "years"]

DATE = np.dtype("datetime64[us]")
DATES = {"units": "microseconds since 1970-01-01"}
"""The attributes of a stored output whose values are dates."""
SECONDS: dict[TimeUnit, float] = {
    "seconds": 1,
    "minutes": 60,
    "hours": 3600,
    "days": 86400,
    "weeks": 7 * 86400,
    "years": 365.25 * 86400,
}
ASK_FOR_ORIGIN = "set origin, the date at which the simulator's time is 0, and time_unit under [data]"


def date_numbers(dates: Dates) -> Array:
    """Dates as an output's values, with NaN for NaT. Raises rather than round one."""
    numbers = np.where(np.isnat(dates), np.nan, dates.astype(DATE).astype(np.int64))
    if not np.array_equal(numbers.astype(DATE), dates, equal_nan=True):
        raise ValueError("a date is finer than a store can hold. Round the dates to milliseconds")
    return numbers


def in_iso(dates: Dates) -> NDArray[np.str_]:
    """With no more of the time of day than any of them needs. NaT is blank."""
    known = dates[~np.isnat(dates)]
    unit: Any = next((each for each in ("D", "m", "s") if (known.astype(f"M8[{each}]") == known).all()), "us")
    return np.where(np.isnat(dates), "", np.datetime_as_string(dates, unit))


@dataclass(frozen=True)
class Calendar:
    """Which date a time is: it counts `unit`s from the `origin`, an ISO date."""

    origin: str = "1970-01-01"
    unit: TimeUnit = "days"
    is_stated: bool = False
    """Whether the simulator counts time in this way. If not, it takes dates and must return dates."""

    def times(self, dates: Dates) -> Array:
        """NaN for NaT."""
        since = dates.astype(DATE) - np.datetime64(self.origin, "us")
        return np.asarray(since / np.timedelta64(1, "s") / SECONDS[self.unit])

    def dates(self, times: ArrayLike) -> Dates:
        """To the millisecond, which is all that a time in days since 1970 surely holds. NaT if it is not finite."""
        milliseconds = np.rint(np.asarray(times, dtype=float) * SECONDS[self.unit] * 1000)
        since: NDArray[Any] = np.where(np.abs(milliseconds) < 1e15, milliseconds, np.nan).astype("m8[ms]")
        return np.asarray(np.datetime64(self.origin, "us") + since)

    def words(self, times: ArrayLike) -> NDArray[np.str_]:
        """The times as ISO dates."""
        return in_iso(self.dates(times))


def time_in_words(time: float, calendar: Calendar | None) -> str:
    """A date if there is a calendar, and otherwise the number."""
    return str(calendar.words([time])[0]) if calendar else f"{time:.10g}"


def plain_times(times: NDArray[Any]) -> list[float] | list[str]:
    """Numbers as they are, and dates in ISO."""
    return list((in_iso(times) if times.dtype.kind == "M" else times).tolist())
