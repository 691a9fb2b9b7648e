"""Reading the files that a program wrote."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import calibra

TIME = "time"
_CUT_SHORT = ("", "-", "+", ".")


def _bad(message: str) -> calibra.RunFailedError:
    return calibra.RunFailedError(message, "bad outputs")


def _is_remark(entry: object) -> bool:
    """Whether it is blank, or words such as "converged"."""
    return isinstance(entry, str) and (not entry or entry[0].isalpha())


def read_outputs(folder: Path, names: Sequence[str], time: str, observed: calibra.Array) -> dict[str, Any]:
    """The outputs in these files, with the one named `time` as their time, which must reach the last observed."""
    outputs: dict[str, Any] = {}
    for name in names:
        path = folder / name
        if not path.is_file():
            present = ", ".join(sorted(each.name for each in folder.iterdir())[:10]) or "nothing"
            raise calibra.RunFailedError(f"The program wrote no {name}. Its folder held {present}.", "no outputs")
        try:
            own = _read_json(path, time) if path.suffix.lower() == ".json" else _read_columns(path, time)
        except calibra.InputError as error:
            raise _bad(str(error)) from None
        for output, value in own.items():
            if output in outputs and not np.array_equal(value, outputs[output], equal_nan=True):
                raise _bad(f"{name} and an earlier file give {output} differently. Make them agree.")
        outputs |= own
    if len(observed) and np.ndim(outputs.get(TIME, 0)):
        last = float(np.max(outputs[TIME], initial=-np.inf))
        if last < observed[-1] and not math.isclose(last, observed[-1], rel_tol=1e-5):
            raise _bad(f"The outputs end at time {last:g}, and the observations go on to {observed[-1]:g}.")
    return outputs


def _read_json(path: Path, time: str) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise _bad(f"{path.name} is not complete JSON: {error}.") from None
    if not isinstance(content, dict):
        raise _bad(f'{path.name} holds no JSON object. Write outputs by name, such as {{"size": 1.5}}.')
    outputs = {}
    for name, value in content.items():
        if _is_remark(value):
            continue
        if not all(each is None or isinstance(each, int | float) for each in np.array(value, dtype=object).flat):
            raise _bad(f"{path.name} gives {name} as {value!r:.60}. Write a number or a list of numbers.")
        outputs[TIME if name == time else name] = np.array(value, dtype=float)
    return outputs


def _table(path: Path, time: str) -> calibra.Table:
    """A CSV file's table, or one whose columns stand apart by spaces, as Fortran writes them."""
    if path.suffix.lower() not in (".csv", ".tsv"):
        lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
        rows = [(number, line.split()) for number, line in enumerate(lines, 1) if line.strip()]
        if rows and not set(lines[rows[-1][0] - 1]) & set(",;\t"):
            rows[0] = rows[0][0], lines[rows[0][0] - 1].lstrip(" #").split()
            return calibra.Table(path.name, [(number, [*row]) for number, row in rows], separator=" ")
    return calibra.read_table(path, [time])


def _read_columns(path: Path, time: str) -> dict[str, Any]:
    table = _table(path, time)
    if not len(table):
        raise _bad(f"{path.name} has no values. It needs a row of output names, and then the values.")
    # A blank is a missing value in a column that has others, but here it is where the writing stopped.
    if table.columns[-1][-1] in _CUT_SHORT and "" not in table.columns[-1][:-1]:
        raise _bad(f"{path.name} stops short in row {table.rows[-1]}, with no value for {table.names[-1]}.")
    clock = table.find(time)
    if clock is None and len(table) > 1:
        raise _bad(
            f"{path.name} has {len(table)} rows of values, but no column {time}. "
            f'Write one row, or name the column along which the series run, as in time = "{table.names[0]}".'
        )
    outputs = {}
    for j, name in enumerate(table.names):
        try:
            outputs[TIME if j == clock else name] = table.numbers(name, finite=j == clock)
        except calibra.InputError:
            if j == clock or table.names.count(name) > 1 or not all(map(_is_remark, table.columns[j])):
                raise
    return outputs if clock is not None else {name: values[0] for name, values in outputs.items()}
