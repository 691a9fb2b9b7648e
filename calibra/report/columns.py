"""The runs as named columns: for a CSV file, a data frame or a dataset."""

import csv
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TextIO

import numpy as np

from calibra.core.dates import DATE, plain_times
from calibra.core.labels import SCALAR
from calibra.core.runs import TIME
from calibra.core.values import Array, Indices, Mask
from calibra.store.table import Runs

if TYPE_CHECKING:
    import xarray

_RESERVED = ("run", "status")
_FORMULA = ("=", "+", "-", "@", "\t", "\r", "'")
_HEADING = re.compile(
    r"(?:(parameter|output):)?(.+?)(?:@(\d{4}-\d\d-[\dT:.]+|[-+]?[\d.]+(?:e[-+]?\d+)?)|#(\d+))?", re.DOTALL
)
_ISO = re.compile(r"\d{4}-\d\d-")
DATED_TIME = "microseconds since 1970"
"""The name of a time that is dates, where series are numbered by position."""
_SPARSEST = 4
"""Series line up by time while that makes at most this many times more columns than by position."""


class Heading(NamedTuple):
    """What a column holds. Written `name`, `name[condition]`, then `@time` or `#position` for a series."""

    kind: Literal["parameter", "output"] | None
    name: str
    condition: str = ""
    time: float | str | None = None
    """A number, or an ISO date."""
    position: int | None = None

    def __str__(self) -> str:
        place = f"#{self.position}" if self.position is not None else "" if self.time is None else f"@{self.time}"
        kind = f"{self.kind}:" if self.kind else ""
        return kind + self.name + (f"[{self.condition}]" if self.condition else "") + place.removesuffix(".0")

    @classmethod
    def parse(cls, text: str, conditions: Collection[str]) -> "Heading":
        match = _HEADING.fullmatch(text.removeprefix("'"))
        kind, name, time, position = match.groups() if match else (None, text, None, None)
        condition = next((each for each in conditions if name.endswith(f"[{each}]")), "")
        name = name.removesuffix(f"[{condition}]") if condition else name
        when = time if not time or _ISO.match(time) else float(time)
        return cls(kind, name, condition, when, int(position) if position else None)  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False)
class Column:
    heading: Heading
    values: Array
    present: Mask


def as_text(cell: str) -> str:
    """The cell, such that no spreadsheet takes it for a formula."""
    return f"'{cell}" if cell.startswith(_FORMULA) else cell


def _input_columns(runs: Runs) -> list[Column]:
    places: dict[str, list[int]] = {}
    for j, label in enumerate(runs.input_labels):
        name = label.name if label.position == SCALAR else f"{label.name}[{label.position}]"
        places.setdefault(name, []).append(j)
    columns = []
    conditions = len({label.condition for label in runs.input_labels})
    for name, own in places.items():
        inputs = runs.inputs[:, own]
        shared = np.fmax.reduce(inputs, axis=1)
        if len(own) == conditions and np.array_equal(shared, np.fmin.reduce(inputs, axis=1), equal_nan=True):
            each_condition = [("", shared)]
        else:
            each_condition = [(runs.input_labels[j].condition, runs.inputs[:, j]) for j in own]
        columns += [Column(Heading("parameter", name, where), x, ~np.isnan(x)) for where, x in each_condition]
    return columns


def _output_columns(runs: Runs) -> list[Column]:
    series: dict[tuple[str, str], Indices] = {}
    columns, is_dated = [], runs.output_labels.has_dates
    for quantity, own in runs.output_labels.columns.items():
        condition, name = quantity[:2]
        if quantity.is_number:
            columns.append(
                Column(Heading("output", name, condition), runs.outputs[:, own[0]], runs.returned[:, own[0]])
            )
        elif not quantity.is_field:
            series[condition, name] = own
    axes = {where: _common_times(runs.outputs[:, own]) for (where, name), own in series.items() if name == TIME}
    by_time = all(axis is not None for axis in axes.values())
    for (condition, name), own in series.items():
        values, present, axis = runs.outputs[:, own], runs.returned[:, own], axes[condition]
        if not by_time or axis is None:
            shown = DATED_TIME if is_dated and name == TIME else name
            headings = [Heading("output", shown, condition, position=each) for each in range(len(own))]
        elif name == TIME:
            continue
        else:
            headings = [
                Heading("output", name, condition, time)
                for time in plain_times(axis.astype(DATE) if is_dated else axis)
            ]
            run, step = np.nonzero(present)
            place = np.searchsorted(axis, runs.outputs[:, series[condition, TIME]][run, step])
            lined_up, present = np.full((len(runs), len(axis)), np.nan), np.zeros((len(runs), len(axis)), dtype=bool)
            lined_up[run, place], present[run, place] = values[run, step], True
            values = lined_up
        columns += map(Column, headings, values.T, present.T)
    return columns


def _common_times(times: Array) -> Array | None:
    """All the times (n, length) of a condition's runs, if they can serve as one axis."""
    changes = np.append(True, (times[1:].view(np.int64) != times[:-1].view(np.int64)).any(1))
    ordered = np.sort(times[changes], axis=1)
    axis = np.unique(ordered[~np.isnan(ordered)])
    return None if len(axis) > _SPARSEST * times.shape[1] or (np.diff(ordered) == 0).any() else axis


def columns_of(runs: Runs, reserved: Collection[str] = _RESERVED) -> list[Column]:
    """Parameters, then outputs, in order of run id. A heading keeps its kind only if its name alone is unclear."""
    order = np.argsort(runs.facts["run"])
    columns = _input_columns(runs) + _output_columns(runs) if len(runs) else []
    kinds = Counter(name for _, name in {column.heading[:2] for column in columns})

    def plain(heading: Heading) -> Heading:
        clashes = heading.name in reserved or (kinds[heading.name] > 1 and heading.kind == "output")
        return heading if clashes else heading._replace(kind=None)

    return [Column(plain(each.heading), each.values[order], each.present[order]) for each in columns]


def write_csv(runs: Runs, file: TextIO) -> None:
    """A row for each run, with numbers that read back bit for bit. An absent value is blank."""
    columns = columns_of(runs)
    order = np.argsort(runs.facts["run"])
    csv.writer(file, lineterminator="\n").writerow([*_RESERVED, *(as_text(str(each.heading)) for each in columns)])
    values = np.array([each.values for each in columns]).T
    present = np.array([each.present for each in columns]).T
    for row, (run, ok) in enumerate(zip(runs.facts["run"][order].tolist(), runs.ok[order].tolist(), strict=True)):
        cells = list(map(repr, values[row].tolist()))
        for absent in np.flatnonzero(~present[row]).tolist():
            cells[absent] = ""
        # Whole numbers lose their ".0", so that integer parameters read as integers.
        file.write(",".join([str(run), "ok" if ok else "failed", *cells, ""]).replace(".0,", ",")[:-1] + "\n")


def as_dataset(runs: Runs) -> "xarray.Dataset":
    """A variable for each parameter and output, along `run`, and where it has them `condition` and `time`."""
    import xarray

    facts = runs.facts[np.argsort(runs.facts["run"])]
    extras = {name: facts[name] for name in ("stage", "seed", "cause", "message", "seconds")}
    variables: dict[tuple[str, tuple[str, ...]], list[Column]] = {}
    axes: dict[str, dict[object, int]] = {"condition": {}, "time": {}, "position": {}}
    columns = columns_of(runs, (*_RESERVED, "condition", "position"))
    axes["time"] = {t: i for i, t in enumerate(sorted({c.heading.time for c in columns if c.heading.time is not None}))}
    for column in columns:
        heading = column.heading
        dimensions = tuple(axis for axis in axes if getattr(heading, axis) not in (None, ""))
        for axis in dimensions:
            axes[axis].setdefault(getattr(heading, axis), len(axes[axis]))
        name = str(Heading(heading.kind, heading.name))
        variables.setdefault((name, dimensions), []).append(column)
    data: dict[str, tuple[tuple[str, ...], Any]] = {
        "status": (("run",), np.where(facts["cause"] == "", "ok", "failed"))
    }
    for (name, dimensions), own in variables.items():
        values = np.full((len(facts), *(len(axes[axis]) for axis in dimensions)), np.nan)
        for column in own:
            place = tuple(axes[axis][getattr(column.heading, axis)] for axis in dimensions)
            np.moveaxis(values, 0, -1)[place] = column.values
        taken = name in data or axes.get(name)
        data[f"{name} ({', '.join(dimensions) or 'number'})" if taken else name] = ("run", *dimensions), values
    coordinates = {"run": facts["run"]} | {axis: list(labels) for axis, labels in axes.items() if labels}
    if "time" in coordinates and runs.output_labels.has_dates:
        coordinates["time"] = np.array(coordinates["time"], dtype=DATE)
    more = {name: ("run", values) for name, values in extras.items() if name not in data}
    return xarray.Dataset(data, coordinates | more)
