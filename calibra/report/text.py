"""Sections as text, for a terminal or a log."""

import io
import re
from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from calibra.kinds.findings import TextTable
from calibra.report.sections import Section, numeric_columns

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
LOG_WIDTH = 120


def inert(text: str) -> str:
    """The text without the characters by which it could command a terminal."""
    return _CONTROL.sub("?", text)


def _table(table: TextTable) -> RichTable:
    drawn = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading, figures in zip(table.columns, numeric_columns(table), strict=True):
        drawn.add_column(Text(inert(heading)), justify="right" if figures else "left", overflow="fold")
    for row in table.rows:
        drawn.add_row(*(Text(inert(cell)) for cell in row))
    return drawn


def print_sections(sections: Iterable[Section], console: Console) -> None:
    for index, section in enumerate(sections):
        console.print(Text("\n" * bool(index) + inert(section.title), "bold"))
        for caution in section.cautions:
            console.print(Text(f"Caution: {inert(caution)}", "yellow"))
        for sentence in section.sentences:
            console.print(Text(inert(sentence)))
        for table in section.tables:
            console.print(Text(f"\n{inert(table.caption)}" if table.caption else "", "italic"))
            console.print(_table(table))


def as_plain_text(sections: Iterable[Section]) -> str:
    text = io.StringIO()
    print_sections(sections, Console(file=text, width=LOG_WIDTH, color_system=None, force_jupyter=False))
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())
