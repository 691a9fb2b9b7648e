"""How closely the fit follows each series, in the measures that hydrologists use."""

import numpy as np

from calibra import Array, Observations, grouped
from calibra_fit.fit.result import Score


def scores(seen: Observations, fitted: Array) -> list[Score]:
    """For each output and condition, in natural units. Limits are left out."""
    series = grouped((cell.output, cell.condition) for cell in seen.cell)
    found = []
    for (output, condition), rows in series.items():
        exact = np.array(rows)[seen.censored[rows] == 0]
        measures = _measures(seen.value[exact], fitted[exact]) if len(exact) else {}
        finite = {name: value for name, value in measures.items() if np.isfinite(value)}
        found.append(Score(output=output, condition=condition, values=len(exact), **finite))
    return found


def _measures(observed: Array, model: Array) -> dict[str, float]:
    errors = model - observed
    spread = observed.std() if np.ptp(observed) else np.nan
    with np.errstate(all="ignore"):
        correlation = np.mean((observed - observed.mean()) * (model - model.mean())) / (spread * model.std())
        ratios = np.array(
            [correlation if np.ptp(model) else np.nan, model.std() / spread, model.mean() / observed.mean()]
        )
        return {
            "rmse": np.sqrt(np.mean(errors**2)),
            "bias": errors.mean(),
            "nse": 1 - np.mean(errors**2) / spread**2,
            "kge": 1 - float(np.linalg.norm(ratios - 1)),
        }
