"""The answer in a few sentences, and how far to trust it."""

from dataclasses import dataclass, replace

from calibra.core.words import counted
from calibra.engine.recorded import without_folders
from calibra.report.sections import Section
from calibra.report.stored import StoredStudy


@dataclass(frozen=True)
class Headline:
    verdict: str
    findings: list[str]
    assurances: list[str]
    """The checks that passed."""
    cautions: list[tuple[str, str]]
    """Each with the title of its section."""
    limits: list[str]
    """What the study did not ask, and so cannot say."""


def sections_to_show(stored: StoredStudy) -> dict[str, Section]:
    """The results before the runs, and no folder of this machine."""
    sections = stored.sections()
    runs = sections.pop("runs")
    tables = [replace(each, rows=[list(map(without_folders, row)) for row in each.rows]) for each in runs.tables]
    sentences = [each for each in runs.sentences if each != stored.recorded.provenance]  # It heads the page.
    return sections | {"runs": replace(runs, sentences=sentences, tables=tables)}


def headline(stored: StoredStudy, sections: dict[str, Section]) -> Headline:
    findings = stored.findings.values()
    checks = [check for each in findings for check in each.checks]
    assurances = [check.text for check in checks if check.passed]
    cautions = [(section.title, text) for section in sections.values() for text in section.cautions]
    limits = stored.caveats()
    runs = counted(len(stored.runs), "run")
    if failed := int((~stored.runs.ok).sum()):
        limits.append(f"{failed:,} of {runs} failed. The section on runs says where and why.")
    answer = [sentence for each in findings for sentence in each.answer]
    if stored.best:
        answer += stored.best.section().sentences
    if not answer:
        is_complete = not (stored.unfinished or cautions)
        answer = [
            f"The store holds {runs}. {'The study asks for runs alone.' if is_complete else 'There is no result yet.'}"
        ]
    return Headline(stored.verdict(), answer, assurances, cautions, limits)
