"""A study as its store tells it."""

import math
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from calibra.report.recorded import Recorded
from calibra.report.sections import Section
from calibra.report.sections import runs as runs_section
from calibra.store.contents import read_contents
from calibra.store.document import Document
from calibra.store.lock import is_locked
from calibra.store.records import unpack

_WITH_RESULTS = ("sensitivity", "fit", "posterior", "validation")


class StoredStudy:
    """A store at one moment. Without `values`, runs come with their facts alone, which is quicker."""

    def __init__(self, path: Path, *, values: bool = True) -> None:
        self.path = path
        _, contents = read_contents(path, values=values)
        self.runs = contents.table.view()
        self.record = contents.documents.get("study", Document({"study": {}, "problem": None}))
        """The study, its observations, and the versions that last ran it."""
        self.results = {
            stage: document
            for stage in ("sample", *_WITH_RESULTS)
            if (document := contents.documents.get(stage))
            and (stage == "sample" or document.attributes["problem"] == self.record.attributes["problem"])
        }
        """Each finished stage's document, unless the model or the data have changed since."""
        study = self.record.attributes["study"]
        self.unfinished = [s for s in ("sample", *_WITH_RESULTS) if study.get(s) is not None and s not in self.results]
        self.running = is_locked(path)
        unused = contents.checkpoints.get("unused")
        self.unused: int = unpack(unused)[2]["runs"] if unused else 0

    def _modules(self) -> list[tuple[str, Any]]:
        return [(s, import_module(f"calibra.report.sections.{s}")) for s in _WITH_RESULTS if s in self.results]

    def summary(self) -> dict[str, Any]:
        """The results as JSON values."""
        ok = int(self.runs.ok.sum())
        summary: dict[str, Any] = {"runs": {"ok": ok, "failed": len(self.runs) - ok}}
        summary |= {stage: module.summarise(self.results[stage]) for stage, module in self._modules()}
        summary["progress"] = {"running": self.running, "unfinished": self.unfinished}
        summary["execution"] = runs_section.summarise(self.runs, self.unused)
        return dict(json_ready(summary))

    def sections(self) -> dict[str, Section]:
        """The results for people: "runs", then each finished stage."""
        runs = runs_section.describe(self.runs, self.unused)
        if provenance := Recorded(self.record).provenance:
            runs.sentences.insert(0, provenance)
        if self.unfinished:
            remedy = "A job is working on it." if self.running else "Run the study again to go on."
            runs.cautions.append(f"Not finished: {', '.join(self.unfinished)}. {remedy}")
        return {"runs": runs} | {stage: module.describe(self.results[stage]) for stage, module in self._modules()}


def json_ready(value: Any) -> Any:
    """The value in plain types, with None for a number that JSON cannot hold."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: json_ready(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [json_ready(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
