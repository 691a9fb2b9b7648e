"""Picking the observed cells out of whatever the runs returned."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from calibra.core.dates import ASK_FOR_ORIGIN, DATE, Calendar, time_in_words
from calibra.core.labels import SCALAR, Labels
from calibra.core.observations import Cell
from calibra.core.runs import TIME
from calibra.core.values import Array, Indices, Mask, suggest
from calibra.tables.table import keyword

Side: TypeAlias = Literal["before", "after"]
"""Of an event, at whose time a series has a value from before it and one from after."""

_ROUNDING = 1e-9
"""Times or values this close, relative to their size, are one: solvers locate events about as finely."""


@dataclass(frozen=True)
class Gap:
    """A cell for which a run gives no value, or several."""

    cell: Cell
    reason: str
    certain: bool
    """False if the run may just have ended early, so that others could return the cell."""


class _Place(NamedTuple):
    """A cell is (1 - weight) × the value at `before` + weight × that at `after`."""

    before: int
    after: int
    weight: float = 0.0
    repeats: tuple[range, ...] = ()
    """Stretches of a series that share one time, and must agree for the cell to have a value."""


class _Repeat(NamedTuple):
    """The columns of an output at one time, on which a cell depends."""

    cell: int
    time: float
    columns: Indices


@dataclass(frozen=True)
class _Plan:
    """Each cell's place among the columns; a missing one has weight NaN."""

    before: Indices
    after: Indices
    weight: Array
    gaps: list[Gap]
    repeats: list[_Repeat]


class _Axis:
    """The times of one condition, sorted. Of an event's rows, that from before it comes first."""

    def __init__(self, times: Array) -> None:
        steps = np.diff(times)
        backwards = times[0] > times[-1] and bool((steps <= 0).all())
        self.in_order = backwards or bool((steps >= 0).all())
        self.order = np.arange(len(times))[::-1] if backwards else np.argsort(times, kind="stable")
        self.times: list[float] = times[self.order].tolist()

    def scale(self, time: float) -> float:
        """The size against which a difference from this time is large or small."""
        return min(abs(time), self.span(time))

    def span(self, time: float) -> float:
        return self.times[-1] - self.times[0] or abs(time)

    def rows_at(self, place: int) -> range:
        """The places that have the same time as this one."""
        time = self.times[place]
        margin = _ROUNDING * self.scale(time)
        return range(bisect_left(self.times, time - margin), bisect_right(self.times, time + margin))


class CellReader:
    """Reads m cells from runs whose outputs have a column for each of `labels`.

    Cells that are not observed came from the runs themselves, so their times suit the simulator's either way.
    """

    def __init__(
        self,
        cells: Sequence[Cell],
        labels: Labels,
        *,
        interpolate: bool,
        at_event: Side | None = None,
        calendar: Calendar | None = None,
        are_observed: bool = True,
    ) -> None:
        self._calendar = calendar
        self._wants_dates = calendar is not None and not calendar.is_stated and are_observed
        self._cells, self._labels = _in_simulator_case(cells, labels), labels
        self._interpolate, self._at_event = interpolate, at_event
        self._times = labels.where(name=TIME)
        self._latest: tuple[bytes, _Plan] | None = None

    def read(self, outputs: Array, returned: Mask) -> tuple[Array, Mask]:
        """(k, m) from `outputs` and `returned` (k, columns), and (k,) whether a run has every cell."""
        values, complete = np.empty((len(outputs), len(self._cells))), np.empty(len(outputs), dtype=bool)
        times = outputs[:, self._times].view(np.int64)
        differs = (returned[1:] != returned[:-1]).any(1) | (times[1:] != times[:-1]).any(1)
        for start, stop in pairwise([0, *(np.flatnonzero(differs) + 1), len(outputs)] if len(outputs) else []):
            values[start:stop] = self.read_alike(outputs[start:stop], returned[start])
            plan = self._plan(outputs[start], returned[start])
            complete[start:stop] = not plan.gaps
            for repeat in plan.repeats:
                complete[start:stop] &= _agree(outputs[start:stop, repeat.columns])
        return values, complete

    def read_alike(self, outputs: Array, returned: Mask) -> Array:
        """(k, m) for runs that all returned the same columns at the same times; NaN where there is a gap."""
        if not self._labels:
            return np.full((len(outputs), len(self._cells)), np.nan)
        plan = self._plan(outputs[0], returned)
        values = outputs[:, plan.before]
        if plan.weight.any():
            with np.errstate(invalid="ignore"):
                values = values + plan.weight * (outputs[:, plan.after] - values)
        for repeat in plan.repeats:
            values[~_agree(outputs[:, repeat.columns]), repeat.cell] = np.nan
        return values

    def gaps(self, outputs: Array, returned: Mask) -> list[Gap]:
        """The cells that one run lacks, or leaves ambiguous."""
        return self._plan(outputs, returned).gaps + self.ambiguities(outputs, returned)

    def ambiguities(self, outputs: Array, returned: Mask) -> list[Gap]:
        """The cells for which one run gives different values at one time."""
        found = []
        for j, time, columns in self._plan(outputs, returned).repeats:
            if not _agree(outputs[columns]):
                cell, values = self._cells[j], outputs[columns]
                other = next(each for each in values[::-1] if not _agree(np.array([values[0], each])))
                reason = (
                    f"time {self._in_words(time)} has two values of {cell.output} in the simulator's outputs, "
                    f"{values[0]:.10g} and then {other:.10g}, as at an event. "
                    'Choose with at_event = "before" or "after" under [data].'
                )
                found.append(Gap(cell, reason, True))
        return found

    def _plan(self, outputs: Array, returned: Mask) -> _Plan:
        key = returned.tobytes() + outputs[self._times].tobytes()
        if self._latest is None or self._latest[0] != key:
            self._latest = key, self._make_plan(outputs, returned)
        return self._latest[1]

    def _make_plan(self, outputs: Array, returned: Mask) -> _Plan:
        columns = columns_by_output(self._labels, returned)
        times = _times_by_condition(self._labels, outputs, returned, self._calendar)
        axes = {condition: _Axis(own) for condition, (own, _) in times.items()}
        count = len(self._cells)
        plan = _Plan(np.zeros(count, np.intp), np.zeros(count, np.intp), np.full(count, np.nan), [], [])
        for j, cell in enumerate(self._cells):
            condition = cell.condition or ""
            found = self._in_output(cell, columns)
            if found is None and (mismatch := self._mismatch(is_dated=times[condition][1])):
                found = Gap(cell, mismatch, True)
            if found is None and cell.time is not None:
                axis = axes[condition]
                found = self._in_series(cell, cell.time, axis)
                if isinstance(found, _Place):
                    own, order = columns[condition, cell.output], axis.order
                    plan.repeats.extend(
                        _Repeat(j, axis.times[rows[0]], own[order[rows]]) for rows in found.repeats if len(rows) > 1
                    )
                    found = _Place(own[order[found.before]], own[order[found.after]], found.weight)
            if isinstance(found, Gap):
                plan.gaps.append(found)
            elif found is not None:
                plan.before[j], plan.after[j], plan.weight[j] = found.before, found.after, found.weight
        return plan

    def _mismatch(self, *, is_dated: bool) -> str | None:
        """Why the simulator's times cannot be compared with the data's."""
        if is_dated and self._calendar is None:
            return (
                "the simulator returns dates, but the data's times are numbers. Set origin, the date at which the "
                "data's time is 0, and time_unit under [data]."
            )
        if not is_dated and self._wants_dates:
            return f"the data have dates, but the simulator's times are numbers. Return dates, or {ASK_FOR_ORIGIN}."
        return None

    def _in_words(self, time: float) -> str:
        """As the simulator has it."""
        return time_in_words(time, self._calendar if self._labels.has_dates else None)

    def _in_output(self, cell: Cell, columns: dict[tuple[str, str], Indices]) -> _Place | Gap | None:
        """The cell's column, or None if it is to be looked for along a series."""
        condition = cell.condition or ""
        own = columns.get((condition, cell.output))
        if own is None:
            names = [name for where, name in columns if where == condition and name != TIME]
            if alike := [name for name in names if keyword(name) == cell.output.casefold() != name.casefold()]:
                remedy = f"Make it return the one in the data's unit as {cell.output}."
                return Gap(cell, f"the simulator returns {' and '.join(alike)}, but no {cell.output}. {remedy}", True)
            remedy = "Under [data], columns renames a column and ignore leaves one out."
            return Gap(cell, f"the simulator returns no {cell.output}. {suggest(cell.output, names)} {remedy}", True)
        if cell.time is None:
            if len(own) == 1:
                return _Place(own[0], own[0])
            return Gap(cell, f"the simulator returns {cell.output} as a series. Give the observation's time.", True)
        if self._labels[own[0]].position == SCALAR and len(columns.get((condition, TIME), ())) != 1:
            if self._wants_dates:  # The dates only tell when each replicate was taken.
                return _Place(own[0], own[0])
            return Gap(cell, f"the simulator returns {cell.output} as one number. Leave the time blank.", True)
        return None

    def _in_series(self, cell: Cell, time: float, axis: _Axis) -> _Place | Gap:
        """The cell's place among the sorted times."""
        times = axis.times
        after = min(bisect_left(times, time), len(times) - 1)
        before = max(after - 1, 0)
        nearest = min(before, after, key=lambda place: abs(times[place] - time))
        # Enough for times that were added up step by step, or kept in single precision.
        if abs(times[nearest] - time) <= 2e-7 * axis.scale(time) + 1e-12 * axis.span(time):
            rows = axis.rows_at(nearest)
            if self._at_event is None:
                return _Place(nearest, nearest, repeats=(rows,))
            chosen = rows[0] if self._at_event == "before" else rows[-1]
            return _Place(chosen, chosen)
        if not times[0] < time < times[-1]:
            first, last, wanted = map(self._in_words, (times[0], times[-1], time))
            remedy = f"Make them reach {wanted}, or set period under [data]."
            return Gap(cell, f"the simulator's times run from {first} to {last}. {remedy}", False)
        if not self._interpolate:
            reason = (
                f"the simulator does not return time {self._in_words(time)}; the nearest is "
                f"{self._in_words(times[nearest])}. "
                "Return context.times, or set interpolate = true under [data]."
            )
            return Gap(cell, reason, True)
        # Beside an event, these two rows are on the cell's own side of it. Times out of order show no sides.
        repeats = () if axis.in_order or self._at_event else (axis.rows_at(before), axis.rows_at(after))
        return _Place(before, after, (time - times[before]) / (times[after] - times[before]), repeats)


def _agree(values: Array) -> Mask:
    """Whether the values along the last axis are the same but for rounding."""
    return np.asarray(np.isclose(values, values[..., :1], rtol=_ROUNDING, atol=0, equal_nan=True).all(-1))


def _in_simulator_case(cells: Sequence[Cell], labels: Labels) -> list[Cell]:
    """The cells with the simulator's spelling, where the data differ from it only in letter case."""
    returned = {quantity.name for quantity in labels.columns}
    spellings: dict[str, list[str]] = {}
    for name in returned - {cell.output for cell in cells}:
        spellings.setdefault(name.casefold(), []).append(name)
    renamed = {cell.output: spellings.get(cell.output.casefold(), []) for cell in cells if cell.output not in returned}
    return [
        cell._replace(output=renamed[cell.output][0]) if len(renamed.get(cell.output, ())) == 1 else cell
        for cell in cells
    ]


def columns_by_output(labels: Labels, returned: Mask) -> dict[tuple[str, str], Indices]:
    """The columns that one run filled for each (condition, output), in the order of the series."""
    # A cell has no place in a field, so none is read from one.
    filled = {quantity: own[returned[own]] for quantity, own in labels.columns.items() if not quantity.is_field}
    return {(quantity.condition, quantity.name): own for quantity, own in filled.items() if len(own)}


def _times_by_condition(
    labels: Labels, outputs: Array, returned: Mask, calendar: Calendar | None
) -> dict[str, tuple[Array, bool]]:
    """One run's times as numbers, and whether it returned them as dates."""
    found = {}
    for quantity, columns in labels.columns.items():
        if quantity.name == TIME and len(values := outputs[columns[returned[columns]]]):
            times = (calendar or Calendar()).times(values.astype(DATE)) if quantity.is_dated else values
            found[quantity.condition] = times, quantity.is_dated
    return found


def returned_cells(
    labels: Labels, outputs: Array, returned: Mask, calendar: Calendar | None
) -> list[tuple[Cell, float]]:
    """Every cell that one run returned, with its value."""
    axes, cells = _times_by_condition(labels, outputs, returned, calendar), []
    for (condition, name), own in columns_by_output(labels, returned).items():
        if name != TIME:
            times = [None] if labels[own[0]].position == SCALAR else axes[condition][0].tolist()
            pairs = zip(times, outputs[own].tolist(), strict=True)
            cells += [(Cell(name, condition or None, time), value) for time, value in pairs]
    return cells
