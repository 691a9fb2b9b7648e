"""How the search came to the best fit."""

from collections.abc import Iterator

import numpy as np

from calibra import Array, Chart, Curve, Indices, Mark, Mask, NumberAxis, Panel, Points, thinned
from calibra_fit.fit.result import FitResult

_SMALLEST_GAP = 0.001
"""In log-likelihood. Less means nothing, and a log axis needs a floor."""
_SHORTEST_COUNT = 5
"""An axis that counts reaches at least this far, so that its ticks are whole."""


def search_charts(fit: FitResult) -> Iterator[Chart]:
    if fit.run is not None and fit.own is not None and fit.objective is not None and len(fit.run) > 1:
        yield _convergence(fit.run, fit.own, fit.objective, stochastic=fit.stochastic)
    if fit.descent_objective is not None and fit.descent_optimum is not None and len(fit.descent_objective) > 1:
        yield _waterfall(fit.descent_objective, fit.descent_optimum)
    predicted_sd = (fit.model_extra or {}).get("predicted_sd")
    if predicted_sd is not None and (predicted_sd > 0).any():
        yield _predicted_sd(predicted_sd)


def _waterfall(objective: Array, optimum: Indices) -> Chart:
    order = np.argsort(objective, kind="stable")
    objective, optimum, place = objective[order], optimum[order], np.arange(1, len(order) + 1)
    # One more than the gap, so that descents to one optimum lie level although some ended more roughly.
    height = 1 + objective - objective[0]
    marks: list[Mark] = [
        Points(place[optimum == 0], height[optimum == 0], large=True, label="reached the best fit"),
        Points(place[optimum > 0], height[optimum > 0], role="alert", symbol="diamond", label="another optimum"),
        Points(place[optimum < 0], height[optimum < 0], role="muted", hollow=True, label="given up"),
    ]
    y = NumberAxis("1 + gap", log=True, span=(1, max(height[-1], 10)))
    table = {"descent": place, "objective": objective, "optimum": np.where(optimum < 0, np.nan, optimum + 1)}
    caption = (
        "Waterfall: how far above the least objective each descent ended. The wider the lowest step, the less "
        "likely is a better fit. A descent is given up once it cannot catch up."
    )
    return Chart("waterfall", caption, table, [Panel(marks, count_axis("descents", len(place)), y)], shape="flat")


def count_axis(label: str, count: int) -> NumberAxis:
    """For things that are numbered from 1."""
    return NumberAxis(label, span=(1, max(count, _SHORTEST_COUNT)))


def _convergence(run: Indices, own: Mask, objective: Array, *, stochastic: bool) -> Chart:
    objective = np.where(np.isfinite(objective), objective, np.nan)
    best_so_far = np.fmin.accumulate(objective)
    table = {"run": run, "made_by_fit": own, "objective": objective, "best_so_far": best_so_far}
    gap, best_gap = np.maximum(np.array([objective, best_so_far]) - best_so_far[-1], _SMALLEST_GAP)
    count = np.arange(1, len(run) + 1)
    is_shown, failed = np.isin(count - 1, thinned(len(run))), np.isnan(gap)
    earlier, made = (is_shown & ~failed & whose for whose in (~own, own))
    top = np.fmax.reduce(gap, initial=1)
    if failed.any():
        top *= (top / _SMALLEST_GAP) ** 0.06  # Failures get a line of their own, just above the worst run.
    steps = np.append(True, best_gap[1:] != best_gap[:-1]) | (count == len(run))
    marks: list[Mark] = [
        Points(count[earlier], gap[earlier], role="muted", label="earlier runs"),
        Points(count[made], gap[made], role="runs", label="the fit's runs"),
        Points(count[is_shown & failed], top, role="alert", symbol="cross", label="failed"),
        Curve(count[steps], best_gap[steps], role="data", steps=True, label="best so far"),
    ]
    y = NumberAxis("objective above the least", log=True, span=(_SMALLEST_GAP, top))
    caption = (
        "Convergence: how far each run's objective, the negative log of likelihood × stated priors, lies above the "
        f"least. Gaps below {_SMALLEST_GAP:g} are drawn there."
    )
    if stochastic:
        caption += " The simulator is stochastic, so the least is a lucky draw."
    return Chart("convergence", caption, table, [Panel(marks, count_axis("runs", len(run)), y)])


def _predicted_sd(sd: Array) -> Chart:
    proposal = np.arange(1, len(sd) + 1)
    panel = Panel([Points(proposal, sd)], count_axis("proposal", len(sd)), NumberAxis("predicted sd", log=True))
    caption = "The emulator's sd at each point that the search proposed: high as it explores, and low as it settles."
    return Chart("predicted-sd", caption, {"proposal": proposal, "predicted_sd": sd}, [panel], shape="flat")
