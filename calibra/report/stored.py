"""A study as its store tells it."""

import math
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from calibra.report.recorded import Recorded
from calibra.report.sections import Section
from calibra.report.sections import runs as runs_section
from calibra.report.sections.fit import scatter_about
from calibra.store.contents import read_contents
from calibra.store.document import Document
from calibra.store.lock import is_locked
from calibra.store.records import unpack


class StoredStudy:
    """A store at one moment. Without `values`, runs come with their facts alone, which is quicker."""

    def __init__(self, path: Path, *, values: bool = True) -> None:
        self.path = path
        _, contents = read_contents(path, values=values)
        self.runs = contents.table.view()
        self.record = contents.documents.get("study", Document({"study": {}, "questions": {}}))
        """The study, its observations, and the versions that last ran it."""
        questions = self.record.attributes["questions"]
        self.results = {
            stage: document
            for stage, question in questions.items()
            if (document := contents.documents.get(stage)) and document.attributes["question"] == question
        }
        """The document of each stage that has answered what the study now asks of it."""
        self.unfinished = [stage for stage in questions if stage not in self.results]
        self.running = is_locked(path)
        unused = contents.checkpoints.get("unused")
        self.unused: int = unpack(unused)[2]["runs"] if unused else 0

    def _modules(self) -> list[tuple[str, Any]]:
        stages = [stage for stage in self.results if stage != "sample"]  # Its result is its runs.
        return [(stage, import_module(f"calibra.report.sections.{stage}")) for stage in stages]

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
        recorded = Recorded(self.record)
        if recorded.provenance:
            runs.sentences.insert(0, recorded.provenance)
        if self.unfinished:
            remedy = "A job is working on it." if self.running else "Run the study again to go on."
            runs.cautions.append(f"Not finished: {', '.join(self.unfinished)}. {remedy}")
        sections = {"runs": runs} | {stage: module.describe(self.results[stage]) for stage, module in self._modules()}
        if "fit" in self.results and (scatter := scatter_about(self.results["fit"], recorded)) and scatter.too_wide:
            sections["fit"].cautions.append(scatter.sentence)
        return sections


def default_report(store: Path) -> Path:
    """Beside the store, and named after it."""
    return store.absolute().with_name(f"{store.absolute().name.removesuffix('.zarr')}.html")


def has_current_report(store: Path) -> bool:
    """Whether the report beside a closed store was written after its runs and results last changed."""
    page = default_report(store)
    return page.is_file() and all(group.stat().st_mtime < page.stat().st_mtime for group in store.glob("*/zarr.json"))


def json_ready(value: Any) -> Any:
    """The value in plain types, with None for a number that JSON cannot hold."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: json_ready(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [json_ready(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
