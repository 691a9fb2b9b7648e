"""How well the fit predicts measurements that it has not seen."""

from typing import Any

import numpy as np

from calibra.report.sections import Section, Table, counted, number
from calibra.store.document import Document

_MOST_OUTPUTS = 12


def summarise(document: Document) -> dict[str, Any]:
    facts = document.attributes
    by_split = {name: document[name].tolist() for name in ("held_out_rmse", "in_sample_rmse")}
    return {"rmse": facts["rmse"], **by_split, "runs": facts["runs"], "verified": facts["verified"]}


def _pooled(document: Document, among: Any) -> float:
    """The root mean square of the chosen residuals of all splits."""
    chosen = document["residual"][among & document["measured"]]
    return float(np.sqrt(np.mean(chosen**2))) if len(chosen) else np.nan


def describe(document: Document) -> Section:
    facts, held, outputs = document.attributes, document["held_out"], document["output"]
    each = document["held_out_rmse"]
    inside, outside = _pooled(document, ~held), _pooled(document, held)
    sentences = [
        f"The root mean square error is {number(facts['rmse'], 3)} for the fit to all data, and {number(outside, 3)} "
        f"on held-out data, on the likelihood's scale.",
        f"Over {counted(len(held), 'split')}, each holding out {held[0].sum():,} of {held.shape[1]:,} observations, "
        f"it ranges from {number(each.min(), 3)} to {number(each.max(), 3)}.",
        f"The refits went through an emulator, and took {counted(facts['runs'], 'further run')}.",
    ]
    tables = []
    if 1 < len(names := list(dict.fromkeys(outputs.tolist()))) <= _MOST_OUTPUTS:
        rows = [
            [name, *(number(_pooled(document, part & (outputs == name)), 3) for part in (~held, held))]
            for name in names
        ]
        tables.append(Table(["output", "in sample", "held out"], rows, "Root mean square errors over all splits"))
    cautions = []
    if not facts["verified"]:
        found = (
            "has not been checked by runs"
            if facts["emulator_error"] is None
            else "did not pass its check on fresh runs"
        )
        cautions.append(
            f"The emulator behind the refits {found}, so these errors are rough. Raise validation.max_runs."
        )
    if outside > 2 * inside:
        cautions.append(
            "Held-out errors are over twice those in sample, so the fit leans on single measurements. "
            "Free fewer parameters, state priors, or add data."
        )
    return Section("Validation", sentences, tables, cautions)
