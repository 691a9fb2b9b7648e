"""Running a study's stages in order, each unless its stored result is still current."""

import json
from importlib import import_module
from types import ModuleType

from calibra.interfaces.fingerprint import code_fingerprint, digest, value_fingerprint
from calibra.plugins.registry import registry
from calibra.stages.controller import Controller
from calibra.stages.ledger import Ledger
from calibra.stages.pool import Readings
from calibra.store.document import Document
from calibra.store.table import IMPORTED
from calibra.study.calibration import BUDGETS
from calibra.study.model import Study


def _module(stage: str) -> ModuleType:
    # Imported on demand, since most stages load libraries that the others do without.
    return import_module(f"calibra.stages.{stage}")


def budgets(study: Study) -> dict[str, int]:
    """The most runs that each stage may make, if screening holds nothing."""
    return {stage: _module(stage).budget(getattr(study, stage), len(study.space)) for stage in study.stages}


def _circumstances(ledger: Ledger, stage: str) -> str:
    """What else may change a stage's result: runs that came from outside, and the likelihood's code."""
    store = ledger.store
    imported = int((store.runs.facts["stage"] == IMPORTED).sum())
    likelihood = None if stage == "sample" else code_fingerprint(type(ledger.calibration.study.likelihood))
    fit = store.documents["fit"].attributes["revision"] if stage == "validation" else None
    return digest(value_fingerprint([imported, ledger.reopenings, likelihood, fit]))


def run_stages(ledger: Ledger) -> None:
    """Run what remains of the study, and store each stage's result."""
    study, store = ledger.calibration.study, ledger.store
    held: dict[str, float] = {}
    ledger.reopen_timeouts()
    for stage in study.stages:
        settings = getattr(study, stage)
        question = ledger.calibration.question(stage)
        task = digest(json.dumps([question, held]))  # Runs made under one task count against one budget.
        unbudgeted = f"{task} {_circumstances(ledger, stage)}"
        revision = f"{unbudgeted} {settings.model_dump(mode='json', include=BUDGETS)}"
        stored = store.documents[stage].attributes if stage in store.documents else {}
        needs_no_budget = stored.get("stopped") == "converged" and stored["revision"].startswith(unbudgeted)
        if stored.get("revision") != revision and not needs_no_budget:
            if stored:
                store.save_document(stage, None)
            if not ledger.calibration.loss:
                ledger.readings = Readings(ledger.calibration)  # Its cells depend on the runs so far.
            controller = Controller(ledger, stage, task, revision, held)
            result = _module(stage).run(controller, settings)
            ledger.wait()
            stamp = {"revision": revision, "question": question, "held": controller.held}
            store.save_document(stage, Document(result.attributes | stamp, result.arrays))
            registry().manager.hook.calibra_stage_finished(stage=stage)
        held = store.documents[stage].attributes["held"]
