"""A problem's YAML file, and the rows of its tables."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NoReturn

from calibra import InputError, read_table, suggest

# Found in any letter case, since a column that went unnoticed would change the problem silently.
_OPTIONAL = (
    "conditionName",
    "observableTransformation",
    "noiseDistribution",
    "preequilibrationConditionId",
    "nominalValue",
    "objectivePriorType",
    "objectivePriorParameters",
)


@dataclass(frozen=True)
class Files:
    """The files of a problem."""

    model: Path
    parameters: tuple[Path, ...]
    conditions: tuple[Path, ...]
    observables: tuple[Path, ...]
    measurements: tuple[Path, ...]

    @property
    def all(self) -> tuple[Path, ...]:
        return (self.model, *self.parameters, *self.conditions, *self.observables, *self.measurements)


def read_files(path: Path) -> Files:
    """The files that a PEtab YAML file lists."""
    if not all(map(find_spec, ("yaml", "libsbml", "roadrunner"))):
        raise InputError(
            f'{path.name}: PEtab needs the extra petab. In your clone of calibra, run: python -m pip install ".[petab]"'
        )
    import yaml

    try:
        content = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise InputError(f"{path.name}: this is not YAML: {' '.join(str(error).split())}. Correct it.") from None
    if not isinstance(content, dict) or "format_version" not in content:
        raise InputError(f"{path.name}: there is no format_version, so this is no PEtab problem. A study file is TOML.")
    if str(content["format_version"]).partition(".")[0] != "1":
        raise InputError(f"{path.name}: PEtab version {content['format_version']} is not supported. Use version 1.")
    if content.get("extensions"):
        raise InputError(f"{path.name}: extensions are not supported ({content['extensions']}). Remove them.")
    problems = content.get("problems")
    if not isinstance(problems, list) or len(problems) != 1 or not isinstance(problems[0], dict):
        raise InputError(f"{path.name}: problems must list exactly one problem; several models are not supported.")

    def listed(table: dict[str, Any], key: str) -> tuple[Path, ...]:
        names = table.get(key)
        if not names:
            raise InputError(f"{path.name}: {key} is missing. Add it.")
        files = tuple(path.parent / str(name) for name in (names if isinstance(names, list) else [names]))
        for file in files:
            if not file.is_file():
                raise InputError(
                    f"{path.name}: {key}: there is no file {file}. Paths are relative; URLs are not supported."
                )
        return files

    model, *others = listed(problems[0], "sbml_files")
    if others:
        raise InputError(f"{path.name}: sbml_files: several models are not supported. Merge them into one.")
    tables = (listed(problems[0], f"{kind}_files") for kind in ("condition", "observable", "measurement"))
    return Files(model, listed(content, "parameter_file"), *tables)


@dataclass(frozen=True)
class Row:
    """One row of a table. A blank or NaN cell, like a missing column, reads as ""."""

    where: str
    cells: dict[str, str]

    def __getitem__(self, column: str) -> str:
        text = self.cells.get(column, "")
        return "" if text.lower() == "nan" else text

    def refuse(self, column: str, because: str) -> NoReturn:
        found = repr(self[column][:60]) if self[column] else "the blank cell"
        raise InputError(f"{self.where}, column {column}: {found} {because}")

    def number(self, column: str) -> float:
        """The cell's finite number."""
        value = number_or_name(self[column])
        if isinstance(value, str) or not math.isfinite(value):
            self.refuse(column, "is not a finite number. Write one, such as 0.5 or 1e-3.")
        return value

    def choice(self, column: str, options: Collection[str], default: str = "") -> str:
        """The cell's text, which must be among the options."""
        text = self[column] or default
        if text not in options:
            self.refuse(column, f"is unknown or not supported. {suggest(text, options)}")
        return text


def number_or_name(text: str) -> float | str:
    """What a cell holds that may hold either."""
    try:
        return float(text)
    except ValueError:
        return text.strip()


def read_rows(files: Iterable[Path], *required: str) -> list[Row]:
    """The rows of a table that may be split over several files."""
    rows = []
    for file in files:
        table = read_table(file, required)
        for name in table.names:
            table.find(name)  # Refuses a repeated column.
        spelt = {table.find(name): name for name in _OPTIONAL} | {table.position(name): name for name in required}
        names = [spelt.get(j, name) for j, name in enumerate(table.names)]
        for number, *cells in zip(table.rows, *map(table.texts, range(len(names))), strict=True):
            rows.append(Row(f"{table.source}, row {number}", dict(zip(names, cells, strict=True))))
    return rows


def by_id(rows: Iterable[Row], column: str) -> dict[str, Row]:
    """The rows under their identifiers."""
    found: dict[str, Row] = {}
    for row in rows:
        if not row[column] or found.setdefault(row[column], row) is not row:
            row.refuse(column, "is not a unique identifier. Give each row its own.")
    return found
