"""Reading a store: the published groups, then the journal. Safe while a job writes."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from calibra.interfaces.values import InputError
from calibra.store.document import Document
from calibra.store.journal import read_segment, segments
from calibra.store.records import unpack
from calibra.store.root import Root
from calibra.store.table import FACTS, Facts, Runs, RunTable


@dataclass
class Contents:
    """All that a store holds, and which of it is only in the journal."""

    table: RunTable
    documents: dict[str, Document]
    checkpoints: dict[str, bytes] = field(default_factory=dict)
    """The latest record of each, still packed."""
    first_unpublished: int | None = None
    unpublished_documents: set[str] = field(default_factory=set)
    damaged: list[Path] = field(default_factory=list)

    def add_runs(self, facts: list[Facts], *values: Any) -> None:
        row = self.table.put(facts, *values)
        if self.first_unpublished is None or row < self.first_unpublished:
            self.first_unpublished = row

    def apply(self, record: bytes) -> None:
        """Do what one journal record says."""
        match unpack(record):
            case ["runs", facts, *values]:
                self.add_runs(list(map(Facts, *(facts[name] for name in Facts._fields))), *values)
            case ["checkpoint", name, _]:
                self.checkpoints[name] = record
            case ["document", name, attributes, arrays]:
                self.documents[name] = Document(attributes, {k: (tuple(v[0]), v[1]) for k, v in arrays.items()})
                self.unpublished_documents.add(name)
            case ["drop", name]:
                self.documents.pop(name, None)
                self.unpublished_documents.add(name)


def read_contents(store: Path, *, values: bool = True) -> tuple[Root, Contents]:
    """The store as it stood at one moment. Without `values`, runs come with their facts alone."""
    while True:
        root = Root.read(store)
        try:
            contents = _read_at(store, root, values=values)
        except (OSError, ValueError, RuntimeError) as error:
            if _is_current(store, root):
                raise InputError(f"{store}: the store is damaged ({error}). Restore it from a copy.") from error
        else:
            if contents is not None:
                return root, contents


def _is_current(store: Path, root: Root) -> bool:
    latest = Root.read(store)
    return (latest.journal, latest.groups) == (root.journal, root.groups)


def _read_at(store: Path, root: Root, *, values: bool) -> Contents | None:
    """None if a commit came between. It may replace documents and remove journal files, but only adds to the runs."""
    runs, documents = Runs.without_values(np.empty(0, FACTS)), {}
    if root.groups:
        from calibra.store import published

        documents = {name: published.read_document(store, root, name) for name in root.groups if name != "runs"}
    journal = {path: read_segment(path) for number, path in segments(store).items() if number >= root.journal}
    if not _is_current(store, root):
        return None
    if "runs" in root.groups:
        runs = published.read_runs(store, root, values=values)
    contents = Contents(RunTable(runs), documents)
    for path, (records, damaged) in journal.items():
        contents.damaged += [path] * damaged
        for record in records:
            contents.apply(record)
    return contents
