"""An axis's limits, and as many of matplotlib's round values as have room for their labels.

Left to itself, matplotlib counts on labels three letters wide, and moves a common offset to where the title is.
"""

import numpy as np
from matplotlib.ticker import LogLocator, MaxNLocator
from numpy.typing import ArrayLike

from calibra.core.dates import Calendar, in_iso
from calibra.core.values import Array
from calibra.kinds.charts.numerals import numerals
from calibra.report.figures.style import LINE, PAD, SMALL, width

_SPACING_ALONG, _SPACING_ACROSS = 0.38, 0.25
"""The least distance between ticks, by how their labels are written."""
_FEWEST, _MOST = 3, 7
"""Intervals to ask for. Ticks are the dearest part of a figure."""
_LOG_RANGE = 6
"""Below this ratio of its ends, a log axis has too few of 1, 2 and 5, and takes evenly spaced values."""
_DATE_STEPS = [
    *((unit, step) for unit in "sm" for step in (1, 2, 5, 15, 30)),
    *(("h", step) for step in (1, 3, 6, 12)),
    *(("D", step) for step in (1, 2, 7, 14)),
    *(("M", step) for step in (1, 2, 3, 6)),
    *(("Y", step) for step in (1, 2, 5, 10, 20, 50, 100, 200, 500)),
]
"""From fine to coarse, in numpy's units."""
_RESOLUTION = 1e-12
"""Values that differ by a smaller share are drawn as one."""


def extent(values: ArrayLike, *, log: bool = False, margin: float = 0.05) -> tuple[float, float]:
    """Limits that show these values, and are never equal. Their difference is finite."""
    shown = np.asarray(values, dtype=float)
    shown = shown[np.isfinite(shown)].clip(-1e300, 1e300)
    if log:
        shown = np.log(shown[shown > 0].clip(1e-250, 1e250))
    low, high = (shown.min(), shown.max()) if len(shown) else (0.0, 0.0)
    size = max(abs(low), abs(high))
    if high - low > max(_RESOLUTION * (max(size, 1) if log else size), 1e-280):
        room = margin * (high - low)
    elif log:
        room = 0.5
    else:
        room = 0.1 * size if size > 1e-280 else 1.0
    ends = np.array([low - room, high + room])
    low, high = np.exp(ends) if log else ends
    return float(low), float(high)


def share(values: Array, limits: tuple[float, float], *, log: bool) -> Array:
    """How far along the axis these values lie, from 0 to 1."""
    on_scale = np.log if log else np.asarray
    return np.asarray(np.interp(on_scale(values), on_scale(limits), [0, 1]))


def _round_values(limits: tuple[float, float], count: int, *, log: bool) -> Array:
    low, high = limits
    slack = 1e-9 * (min(low, high - low) if log else high - low)
    locators: list[LogLocator | MaxNLocator] = [MaxNLocator(count, steps=[1, 2, 5, 10])]
    if log and high > _LOG_RANGE * low:
        decades = np.log10(high) - np.log10(low)
        finest = next((subs for subs in ([1, 2, 5], [1, 3]) if decades * len(subs) <= count + 1), [1])
        # It drops all but whole decades if it is allowed fewer ticks than this.
        locators.insert(0, LogLocator(subs=finest, numticks=count + 1 if finest == [1] else 4 * count))
    for locator in locators:
        values = np.asarray(locator.tick_values(low, high))
        values = values[(values >= low - slack) & (values <= high + slack)]
        if len(values) > 1:
            break
    return values


def ticks(
    limits: tuple[float, float], inches: float, *, log: bool, along: bool = True, overhang: float = 0.14
) -> tuple[Array, list[str]]:
    """Round values with labels that fit on an axis this long, written along it or across it."""
    usual = min(max(round(inches / (_SPACING_ALONG if along else _SPACING_ACROSS)), _FEWEST), _MOST)
    lone = np.empty(0), list[str]()
    # If no coarser grid leaves two ticks, the outermost two of a finer one may fit.
    for count in (*range(usual, 1, -1), 6, 12):
        values = _round_values(limits, count, log=log)
        labels = numerals(values)
        place = inches * share(values, limits, log=log)
        size = np.array([width(label, SMALL) if along else LINE - PAD for label in labels])
        # A long label at an end would reach into the next panel.
        inside = np.flatnonzero(np.minimum(place, inches - place) + overhang >= size / 2)
        outermost = inside[:: max(len(inside) - 1, 1)]
        for kept in (inside, inside[::2], outermost):
            if len(kept) > 1 and (np.diff(place[kept]) > size[kept].max() + PAD).all():
                return values[kept], [labels[i] for i in kept]
        if len(values) and not lone[1]:
            middle = np.abs(place - inches / 2).argmin()
            lone = values[[middle]], [labels[middle]]
    return lone


def date_ticks(
    calendar: Calendar, limits: tuple[float, float], only: float | None, inches: float, overhang: float = 0.14
) -> tuple[Array, list[str]]:
    """The times of round dates whose labels fit along an axis this long, or of the `only` one that it shows."""
    first, last = calendar.dates(limits)
    for unit, step in _DATE_STEPS if only is None and not np.isnat([first, last]).any() else ():
        low, high = (int(each.astype(f"M8[{unit}]").astype(np.int64)) for each in (first, last))
        if (high - low) / step > 2 * _MOST:
            continue
        shift = 1970 if unit == "Y" else 0  # So that decades are round.
        counts = np.arange(-((low + shift) // -step) * step - shift, high + 1, step)
        dates = counts.astype(f"M8[{unit}]")
        labels = (np.datetime_as_string(dates) if unit in "YM" else in_iso(dates)).tolist()
        values = calendar.times(dates)
        place = inches * (values - limits[0]) / (limits[1] - limits[0])
        size = max((width(each, SMALL) for each in labels), default=0)
        kept = np.flatnonzero(np.minimum(place, inches - place) + min(overhang - size / 2, 0) >= 0)
        if len(kept) and (np.diff(place[kept]) > size + 2 * PAD).all():
            return values[kept], [labels[i].replace("T", " ") for i in kept]
    middle = np.array([np.mean(limits) if only is None else only])
    return middle, [each.replace("T", " ") for each in calendar.words(middle).tolist()]
