"""The answer in a few sentences, and how far to trust it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from calibra.report.recorded import Recorded, without_folders
from calibra.report.sections import Section, counted, number
from calibra.report.sections.fit import scatter_about
from calibra.report.stored import StoredStudy

_MOST_NAMED = 8


@dataclass(frozen=True)
class Answer:
    verdict: str
    findings: list[str]
    assurances: list[str]
    """The checks that passed."""
    cautions: list[tuple[str, str]]
    """Each with the title of its section."""
    limits: list[str]
    """What the study did not ask, and so cannot say."""


def is_verified(stored: StoredStudy) -> bool:
    return "posterior" in stored.results and bool(stored.results["posterior"].attributes["verified"])


def sections_to_show(stored: StoredStudy, recorded: Recorded) -> dict[str, Section]:
    """The results before the runs, and no folder of this machine."""
    sections = stored.sections()
    runs = sections.pop("runs")
    tables = [replace(each, rows=[list(map(without_folders, row)) for row in each.rows]) for each in runs.tables]
    sentences = [each for each in runs.sentences if each != recorded.provenance]  # It heads the page.
    return sections | {"runs": replace(runs, sentences=sentences, tables=tables)}


def _listed(items: list[str]) -> str:
    if len(items) > _MOST_NAMED + 1:
        items = [*items[:_MOST_NAMED], f"{len(items) - _MOST_NAMED:,} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def _held(facts: dict[str, Any]) -> str:
    return f", with {counted(len(facts['held']), 'other')} held by screening" * bool(facts["held"])


def _sensitivity(stored: StoredStudy, found: Answer) -> None:
    document = stored.results["sensitivity"]
    if document["constant"].all():
        found.findings.append("No parameter changes any output.")
        return
    order = np.argsort(-document["total"].max(0), kind="stable")
    names, verdicts = document["parameter"][order], document["overall"][order]
    matter, undecided = names[verdicts == "matters"].tolist(), int((verdicts == "undecided").sum())
    verb = "matters" if len(matter) == 1 else "matter"
    finding = f"Of {counted(len(names), 'parameter')}, {len(matter) or 'none'} surely {verb if matter else 'matters'}"
    finding += f": {_listed(matter)}." if matter else "."
    found.findings.append(finding + f" The runs leave {undecided} undecided." * bool(undecided))
    if document["passed"].all():
        found.assurances.append("The emulator behind the Sobol indices passed its cross-validation on every output.")


def _fit(stored: StoredStudy, found: Answer) -> None:
    document = stored.results["fit"]
    fit = document.attributes
    if not fit["parameters"]:
        return
    values = [f"{name} = {number(value)}" for name, value in fit["parameters"].items()]
    found.findings.append(f"The best fit is {_listed(values)}{_held(fit)}.")
    if not fit["stochastic"]:
        found.assurances.append("The best fit is a real run of the simulator, and no emulator's prediction.")
    if fit["stopped"] in ("converged", "exhausted"):
        found.assurances.append("The search for it ended by itself, within its budget.")
    if stored.record.attributes["study"].get("posterior") is None:
        found.limits.append("A best fit has no error bars. Add a [posterior] table to learn how sure it is.")

    if scatter := scatter_about(document, Recorded(stored.record)):
        found.assurances.extend([] if scatter.too_wide else [scatter.sentence])
    elif not is_verified(stored):
        found.limits.append("No test here says that the model suits the data. Look at the fit and its residuals.")


def _interval(name: str, row: dict[str, Any]) -> str:
    """With as many digits as tell the median from the ends."""
    middle, low, high = row["q50"], row["q025"], row["q975"]
    digits = 3 + int(np.clip(np.log10(max(abs(middle), 1e-300) / max(high - low, 1e-300)), 0, 9))
    return f"{name} = {number(middle, digits)} ({number(low, digits)} to {number(high, digits)})"


def _posterior(stored: StoredStudy, found: Answer, section: Section) -> None:
    if not is_verified(stored):
        found.findings.append("There is no posterior yet: it has not passed its checks, so none of it is shown.")
        return
    document = stored.results["posterior"]
    posterior, names = document.attributes, document["parameter"][~document["nuisance"]].tolist()
    medians = _listed([_interval(name, posterior["parameters"][name]) for name in names])
    finding = f"The posterior's medians, with 95% intervals, are {medians}{_held(posterior)}."
    if len(posterior["modes"]) > 1:
        finding += f" It has {len(posterior['modes'])} separate modes, so a median may lie in none of them."
    found.findings.append(finding)
    if posterior["unconstrained"]:
        found.findings.append(f"The data say little about {_listed(posterior['unconstrained'])}.")
    check = posterior["check"]
    basis = f"it agrees with {counted(check['runs'], 'fresh run')}" if check else "its chains of real runs converged"
    found.assurances.append(f"The posterior is verified: {basis}.")
    if posterior["outside"] is not None and not section.cautions:
        count = len(document["observed"])
        found.assurances.append(
            f"Its 95% predictive intervals hold {count - posterior['outside']:,} of {counted(count, 'observation')}."
        )


def _validation(found: Answer, section: Section) -> None:
    found.findings.append(section.sentences[0])
    if not section.cautions:
        found.assurances.append("Refits to part of the data predict the rest with at most twice their own error.")


def answer(stored: StoredStudy, sections: dict[str, Section]) -> Answer:
    found = Answer("", [], [], [], [])
    if "sensitivity" in sections:
        _sensitivity(stored, found)
    if "fit" in sections:
        _fit(stored, found)
    if "posterior" in sections:
        _posterior(stored, found, sections["posterior"])
    if "validation" in sections:
        _validation(found, sections["validation"])
    if failed := int((~stored.runs.ok).sum()):
        found.limits.append(
            f"{failed:,} of {counted(len(stored.runs), 'run')} failed. The section on runs says where and why."
        )
    cautions = [(section.title, text) for section in sections.values() for text in section.cautions] + found.cautions
    if stored.unfinished:
        verdict = "The study is not finished"
    elif "posterior" in stored.results and not is_verified(stored):
        verdict = "The posterior is not verified"
    elif cautions:
        verdict = f"Use with care: {counted(len(cautions), 'caution')}"
    else:
        verdict = "Every check passed" if found.assurances else "Nothing was checked"
    nothing = "The study asks for runs alone." if verdict == "Nothing was checked" else "There is no result yet."
    findings = found.findings or [f"The store holds {counted(len(stored.runs), 'run')}. {nothing}"]
    return replace(found, verdict=verdict, findings=findings, cautions=cautions)
