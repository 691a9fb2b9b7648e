"""Opening a study's store: is it this simulator's, and what does it record of the study?"""

import platform
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import numpy as np

from calibra.interfaces.errors import InputError
from calibra.interfaces.fingerprint import file_fingerprint
from calibra.interfaces.observations import Cell
from calibra.plugins.registry import registry
from calibra.stages.ledger import NoUsableRunError
from calibra.stages.pool import Readings
from calibra.store.document import Document
from calibra.store.writer import Store, set_aside
from calibra.study.calibration import Calibration

_LIBRARIES = ("calibra", "numpy", "scipy", "numba", "zarr", "pydantic")


def cell_arrays(cells: tuple[Cell, ...], dimension: str) -> dict[str, tuple[tuple[str, ...], np.ndarray]]:
    """A document's arrays `output`, `condition` (empty for none) and `time` (NaN for none)."""
    return {
        "output": ((dimension,), np.array([cell.output for cell in cells], dtype=str)),
        "condition": ((dimension,), np.array([cell.condition or "" for cell in cells], dtype=str)),
        "time": ((dimension,), np.array([cell.time for cell in cells], dtype=float)),
    }


def _record(calibration: Calibration, source: Path | None) -> Document:
    study, seen = calibration.study, calibration.observations
    files = [source, study.data.file if study.data else None]
    attributes = {
        "study": study.model_dump(mode="json", exclude={"data": {"table"}}),
        "about": (type(study.simulator).__doc__ or "").strip().partition("\n\n")[0],
        "fingerprint": calibration.fingerprint,
        "questions": {stage: calibration.question(stage) for stage in study.stages},
        "files": {file.name: file_fingerprint(file) for file in files if file},
        "versions": {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES},
    }
    if seen is None:
        return Document(attributes)
    columns = {name: getattr(seen, name) for name in ("value", "sd", "censored", "row")}
    columns["group"] = np.array([group or "" for group in seen.group], dtype=str)
    arrays = cell_arrays(seen.cell, "observation") | {name: (("observation",), each) for name, each in columns.items()}
    return Document(attributes | {"source": Path(seen.source).name, "omitted": seen.omitted}, arrays)


def _changes(before: dict[str, str], now: dict[str, str]) -> list[str]:
    changes = []
    for part in sorted(before.keys() | now.keys()):
        if part not in before or part not in now:
            changes.append(f"{part} is {'new' if part in now else 'gone'}")
        elif before[part] != now[part]:
            readable = not part.startswith(("file", "code"))
            changes.append(f"{part} changed" + (f" from {before[part]} to {now[part]}" if readable else ""))
    return changes


def _is_worthless(store: Store, calibration: Calibration) -> bool:
    """Whether it holds only the failures of a simulator that may since have been mended."""
    recorded = store.documents.get("study")
    changes = _changes(recorded.attributes["fingerprint"], calibration.fingerprint) if recorded else []
    if not store.runs.ok.any():
        return bool(changes or store.checkpoint("abandoned"))
    if changes:
        raise InputError(
            f"{store.path} holds runs of another simulator: {'; '.join(changes)}.\n"
            "Undo the change, or keep the new runs elsewhere with --store PATH, or set the old ones aside with --fresh."
        )
    return False


@contextmanager
def open_store(path: Path, calibration: Calibration, source: Path | None, *, fresh: bool = False) -> Iterator[Store]:
    """The store for this study, locked, with the study recorded in it."""
    say = registry().manager.hook.calibra_message
    record = _record(calibration, source)
    if fresh and path.exists():
        say(text=f"The old store is now {set_aside(path)}.")
    with Store(path) as store:
        if not _is_worthless(store, calibration):
            for copy in store.damaged:
                say(text=f"A record in the store's journal was damaged and is lost. The file is kept as {copy}.")
            if "study" not in store.documents or store.documents["study"].attributes != record.attributes:
                store.save_document("study", record)
            try:
                yield store
            except NoUsableRunError:
                store.save_checkpoint("abandoned", {"abandoned": True})
                raise
            return
    shutil.rmtree(set_aside(path))
    with open_store(path, calibration, source) as store:
        yield store


def count_unused(store: Store, readings: Readings) -> None:
    """Record how many successful runs the present study cannot use."""
    runs = store.runs
    readings.update(runs)
    unused = int((runs.ok & ~(readings.matches & readings.valid)[: len(runs)]).sum())
    if (store.checkpoint("unused") or {"runs": 0})["runs"] != unused:
        store.save_checkpoint("unused", {"runs": unused})
