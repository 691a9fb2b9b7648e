"""The measurements: the study's [data] table, and reading it."""

import csv
from collections.abc import Collection

import numpy as np

from calibra.interfaces.observations import Cell, Observations
from calibra.interfaces.settings import Settings, StudyFile


class Data(Settings):
    """Where the measurements are."""

    file: StudyFile
    """Columns output (or observable) and value; optionally time, condition, sd and group."""
    interpolate: bool = False
    """Whether to interpolate linearly to an observed time that the simulator does not return."""

    def read(self, conditions: Collection[str]) -> Observations:
        """The observations of a study with these conditions."""
        with self.file.open(encoding="utf-8-sig", newline="") as file:
            rows = list(csv.DictReader(file))
        return Observations(
            cell=tuple(
                Cell(
                    row.get("output") or row["observable"],
                    row.get("condition"),
                    float(row["time"]) if row.get("time") else None,
                )
                for row in rows
            ),
            value=np.array([float(row["value"]) for row in rows]),
            sd=np.array([float(row.get("sd") or "nan") for row in rows]),
            group=tuple(row.get("group") for row in rows),
            censored=np.zeros(len(rows), dtype=np.intp),
            row=np.arange(len(rows)) + 2,
            source=self.file.name,
        )
