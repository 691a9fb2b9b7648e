"""A chart: its words, the table behind it, and its panels with their axes. Sizes and colours are left to the report."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, field
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field, PlainValidator
from pydantic.dataclasses import dataclass

from calibra.core.dates import Calendar
from calibra.kinds.charts.marks import CHECKED, Heatmap, Mark, Matrix, Series

# More would be unreadable on a page, and a stored chart must not be able to keep the report busy.
_MOST_PANELS, _MOST_COLUMNS, _MOST_MARKS, _MOST_VARIABLES = 64, 4, 100, 10


def _column(values: Any) -> NDArray[Any]:
    column = np.asarray(values)
    if column.dtype.kind == "O":  # As pandas holds text.
        column = np.array(column.tolist())
    if column.ndim != 1 or column.dtype.kind not in "biufU":
        raise ValueError("a column must be a 1-D array of numbers or text")
    return column


def _listed(names: Any) -> Any:
    return names.tolist() if isinstance(names, np.ndarray) else names


_Names: TypeAlias = Annotated[Sequence[str], BeforeValidator(_listed)]


@dataclass(frozen=True, eq=False, config=CHECKED)
class NumberAxis:
    """The report chooses its ticks."""

    label: str = ""
    _: KW_ONLY
    log: bool = False
    span: Series | None = None
    """The values that it must show. By default, those of the panel's marks."""
    tight: bool = False
    """Whether it ends at them, without a margin."""
    hidden: bool = False
    calendar: Calendar | None = None
    """With one, its values are times, and its ticks are their dates."""
    kind: Literal["numbers"] = "numbers"


@dataclass(frozen=True, eq=False, config=CHECKED)
class NameAxis:
    """Places at 0, 1, 2..., from the top or the left. Along x, neighbours with one name are named once."""

    names: _Names
    _: KW_ONLY
    before: _Names = ()
    """For rows: a note at the left end of each."""
    after: _Names = ()
    kind: Literal["names"] = "names"

    def __post_init__(self) -> None:
        if not self.names:
            raise ValueError("give at least one name")
        if {len(self.before), len(self.after)} - {0, len(self.names)}:
            raise ValueError("give a note for each name, or for none")


PanelAxis: TypeAlias = Annotated[NumberAxis | NameAxis, Field(discriminator="kind")]


@dataclass(frozen=True, eq=False, config=CHECKED)
class Panel:
    """Later marks lie on top of earlier ones."""

    marks: Annotated[Sequence[Mark], Field(max_length=_MOST_MARKS)]
    x: PanelAxis = field(default_factory=NumberAxis)
    y: PanelAxis = field(default_factory=NumberAxis)
    title: str = ""

    def __post_init__(self) -> None:
        if sum(isinstance(mark, Heatmap) for mark in self.marks) > 1:
            raise ValueError("one heatmap would hide another. Give each a panel of its own")


@dataclass(frozen=True, eq=False, config=CHECKED)
class ScatterMatrix:
    """In place of a chart's panels: n points in d variables, two at a time."""

    axes: Annotated[Sequence[NumberAxis], Field(min_length=2, max_length=_MOST_VARIABLES)]
    values: Matrix
    """(d, n)"""

    def __post_init__(self) -> None:
        if len(self.values) != len(self.axes):
            raise ValueError("give a row of values for each axis")


@dataclass(frozen=True, eq=False, config=CHECKED)
class Chart:
    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*$", max_length=120)]
    """Also that of its files."""
    caption: str
    table: Annotated[Mapping[str, Annotated[Any, PlainValidator(_column)]], Field(min_length=1)]
    """The numbers behind it, as columns of one length. NaN and empty text mean that there is no value."""
    panels: Annotated[Sequence[Panel], Field(min_length=1, max_length=_MOST_PANELS)] | ScatterMatrix
    _: KW_ONLY
    columns: Annotated[int, Field(ge=1, le=_MOST_COLUMNS)] | None = None
    """Panels side by side. By default, what suits their number."""
    shape: Literal["usual", "flat", "tall", "square"] = "usual"
    """That of each panel."""
    on_page: bool = True
    """False for one that is saved with the others, but left out of the report."""
    shows_outputs: bool = False
    """If no stage's chart does, the report shows the spread of the runs' outputs."""

    def __post_init__(self) -> None:
        if len(lengths := {len(column) for column in self.table.values()}) > 1:
            raise ValueError(f"the table's columns have the lengths {sorted(lengths)}. Give them one length")
