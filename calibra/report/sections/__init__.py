"""Each stage's result for people and programs.

A stage's module has `summarise(document)`, its part of the JSON summary, and `describe(document)`, a `Section`.
They run for every `calibra show`, so they import nothing heavy.
"""

import math
import re
from dataclasses import dataclass, field

_FIGURE = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?%?|n/a|")


@dataclass(frozen=True)
class Table:
    """Rows of plain text. The first column names the row."""

    columns: list[str]
    rows: list[list[str]]
    caption: str = ""

    @property
    def numeric(self) -> list[bool]:
        """Which columns hold only figures, and so align to the right."""
        return [j > 0 and all(_FIGURE.fullmatch(row[j]) for row in self.rows) for j in range(len(self.columns))]


@dataclass(frozen=True)
class Section:
    """Plain text, for the terminal, a notebook and the report alike."""

    title: str
    sentences: list[str]
    """The answer, in plain words."""
    tables: list[Table] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)
    """Reasons not to trust it, each with what to do."""


def number(value: float, digits: int = 4) -> str:
    """A figure as a reader wants it."""
    return f"{value:.{digits}g}" if math.isfinite(value) else "n/a"


def counted(count: int, noun: str) -> str:
    """Such as "1 run" and "1,200 runs"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
