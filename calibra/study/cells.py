"""Picking the observed cells out of whatever the runs returned."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from calibra.interfaces.observations import Cell
from calibra.interfaces.runs import SCALAR, TIME, Label
from calibra.interfaces.values import Array, Indices, Mask, suggest

_Place = tuple[int, int, float]


@dataclass(frozen=True)
class Gap:
    """A cell that a run did not return."""

    cell: Cell
    reason: str
    certain: bool
    """False if the run may just have ended early, so that others could return the cell."""


@dataclass(frozen=True)
class _Plan:
    """Each cell is (1 - weight) × column `before` + weight × column `after`; a missing one has weight NaN."""

    before: Indices
    after: Indices
    weight: Array
    gaps: list[Gap]


class CellReader:
    """Reads m cells from runs whose outputs have a column for each of `labels`."""

    def __init__(self, cells: Sequence[Cell], labels: Sequence[Label], *, interpolate: bool) -> None:
        self._cells, self._labels, self._interpolate = _in_simulator_case(cells, labels), labels, interpolate
        self._times = np.array([j for j, label in enumerate(labels) if label.name == TIME], dtype=np.intp)
        self._latest: tuple[bytes, _Plan] | None = None

    def read(self, outputs: Array, returned: Mask) -> tuple[Array, Mask]:
        """(k, m) from `outputs` and `returned` (k, columns), and (k,) whether a run has every cell."""
        values, complete = np.empty((len(outputs), len(self._cells))), np.empty(len(outputs), dtype=bool)
        times = outputs[:, self._times].view(np.int64)
        differs = (returned[1:] != returned[:-1]).any(1) | (times[1:] != times[:-1]).any(1)
        for start, stop in pairwise([0, *(np.flatnonzero(differs) + 1), len(outputs)] if len(outputs) else []):
            values[start:stop] = self.read_alike(outputs[start:stop], returned[start])
            complete[start:stop] = not self.gaps(outputs[start], returned[start])
        return values, complete

    def read_alike(self, outputs: Array, returned: Mask) -> Array:
        """(k, m) for runs that all returned the same columns at the same times; NaN for a missing cell."""
        if not self._labels:
            return np.full((len(outputs), len(self._cells)), np.nan)
        plan = self._plan(outputs[0], returned)
        before = outputs[:, plan.before]
        if not plan.weight.any():
            return before
        with np.errstate(invalid="ignore"):
            return before + plan.weight * (outputs[:, plan.after] - before)

    def gaps(self, outputs: Array, returned: Mask) -> list[Gap]:
        """The cells that one run lacks."""
        return self._plan(outputs, returned).gaps

    def _plan(self, outputs: Array, returned: Mask) -> _Plan:
        key = returned.tobytes() + outputs[self._times].tobytes()
        if self._latest is None or self._latest[0] != key:
            self._latest = key, self._make_plan(outputs, returned)
        return self._latest[1]

    def _make_plan(self, outputs: Array, returned: Mask) -> _Plan:
        columns = columns_by_output(self._labels, returned)
        axes = {}
        for (condition, name), own in columns.items():
            if name == TIME:
                order = np.argsort(outputs[own], kind="stable")
                axes[condition] = outputs[own][order].tolist(), order
        count = len(self._cells)
        plan = _Plan(np.zeros(count, np.intp), np.zeros(count, np.intp), np.full(count, np.nan), [])
        for j, cell in enumerate(self._cells):
            condition = cell.condition or ""
            found = self._in_output(cell, columns)
            if found is None and cell.time is not None:
                times, order = axes[condition]
                found = self._in_series(cell, cell.time, times)
                if not isinstance(found, Gap):
                    own = columns[condition, cell.output]
                    found = own[order[found[0]]], own[order[found[1]]], found[2]
            if isinstance(found, Gap):
                plan.gaps.append(found)
            elif found is not None:
                plan.before[j], plan.after[j], plan.weight[j] = found
        return plan

    def _in_output(self, cell: Cell, columns: dict[tuple[str, str], Indices]) -> _Place | Gap | None:
        """The cell's column, or None if it is to be looked for along a series."""
        condition = cell.condition or ""
        own = columns.get((condition, cell.output))
        if own is None:
            names = [name for where, name in columns if where == condition and name != TIME]
            remedy = "Under [data], columns renames a column and ignore leaves one out."
            return Gap(cell, f"the simulator returns no {cell.output}. {suggest(cell.output, names)} {remedy}", True)
        if cell.time is None:
            if len(own) == 1:
                return own[0], own[0], 0.0
            return Gap(cell, f"the simulator returns {cell.output} as a series. Give the observation's time.", True)
        if self._labels[own[0]].position == SCALAR and len(columns.get((condition, TIME), ())) != 1:
            return Gap(cell, f"the simulator returns {cell.output} as one number. Leave the time blank.", True)
        return None

    def _in_series(self, cell: Cell, time: float, times: list[float]) -> _Place | Gap:
        """The cell's place among the sorted times."""
        after = min(bisect_left(times, time), len(times) - 1)
        before = max(after - 1, 0)
        nearest = min(before, after, key=lambda place: abs(times[place] - time))
        span = times[-1] - times[0] or abs(time)
        # Enough for times that were added up step by step, or kept in single precision.
        if abs(times[nearest] - time) <= 2e-7 * min(abs(time), span) + 1e-12 * span:
            return nearest, nearest, 0.0
        if not times[0] < time < times[-1]:
            reason = f"the simulator's times run from {times[0]:g} to {times[-1]:g}. Make them reach {time:g}."
            return Gap(cell, reason, False)
        if not self._interpolate:
            reason = (
                f"the simulator does not return time {time:.10g}; the nearest is {times[nearest]:.10g}. "
                "Return context.times, or set interpolate = true under [data]."
            )
            return Gap(cell, reason, True)
        return before, after, (time - times[before]) / (times[after] - times[before])


def _in_simulator_case(cells: Sequence[Cell], labels: Sequence[Label]) -> list[Cell]:
    """The cells with the simulator's spelling, where the data differ from it only in letter case."""
    returned = {label.name for label in labels}
    spellings: dict[str, list[str]] = {}
    for name in returned - {cell.output for cell in cells}:
        spellings.setdefault(name.casefold(), []).append(name)
    renamed = {cell.output: spellings.get(cell.output.casefold(), []) for cell in cells if cell.output not in returned}
    return [
        cell._replace(output=renamed[cell.output][0]) if len(renamed.get(cell.output, ())) == 1 else cell
        for cell in cells
    ]


def columns_by_output(labels: Sequence[Label], returned: Mask) -> dict[tuple[str, str], Indices]:
    """The columns that one run filled for each (condition, output), in the order of the series."""
    columns: dict[tuple[str, str], list[int]] = {}
    for j in np.flatnonzero(returned).tolist():
        columns.setdefault(labels[j][:2], []).append(j)  # A table adds a series' positions in rising order.
    return {output: np.array(own, dtype=np.intp) for output, own in columns.items()}


def returned_cells(labels: Sequence[Label], outputs: Array, returned: Mask) -> list[tuple[Cell, float]]:
    """Every cell that one run returned, with its value."""
    columns = columns_by_output(labels, returned)
    cells = []
    for (condition, name), own in columns.items():
        if name != TIME:
            times = [None] if labels[own[0]].position == SCALAR else outputs[columns[condition, TIME]].tolist()
            pairs = zip(times, outputs[own].tolist(), strict=True)
            cells += [(Cell(name, condition or None, time), value) for time, value in pairs]
    return cells
