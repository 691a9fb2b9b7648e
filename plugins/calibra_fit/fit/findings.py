"""The best fit, in words."""

from collections.abc import Iterator

from calibra import Caveat, Check, Description, Findings, StudyRecord, TextTable, counted, listed, number
from calibra_fit.fit.result import FitResult, Optimum
from calibra_fit.residuals import residual_checks

_TITLE = "Best fit"
_SUMMARY = {"parameters", "nuisance", "neg_log_likelihood", "runs", "stopped", "held", "on_bounds", "optima", "batch"}
_ENDINGS = {
    "converged": "The search converged",
    "exhausted": "The search tried every possible point",
    "max_runs": "The search used its budget",
    "stalled": "The search kept asking for points that it had tried",
}
_MOST_OPTIMA = 5
_INDISTINGUISHABLE = 2.0
"""A difference in log-likelihood that a test at 5% would not notice."""
_LARGE_DISAGREEMENT = 4.0
"""In standard errors, which are themselves rough."""


def findings(fit: FitResult, study: StudyRecord) -> Findings:
    from calibra_fit.fit.charts import charts  # Not at the top, since every command loads this module.

    summary = fit.model_dump(include={*_SUMMARY, "stochastic"})
    if not fit.parameters:
        nothing = Check("best fit", False, "There is no fit yet. Raise max_runs under [fit].")
        return Findings(_TITLE, checks=[nothing], summary=summary)
    values = listed([f"{name} = {number(value)}" for name, value in fit.parameters.items()])
    held = f", with {counted(len(fit.held), 'other')} held by screening" if fit.held else ""
    checks = [*_checks(fit), *residual_checks(fit, study)]
    caveats = []
    if "posterior" not in study.stages:
        caveats.append(Caveat("A best fit has no error bars. Add a [posterior] table to learn how sure it is."))
    return Findings(
        _TITLE,
        answer=[f"The best fit is {values}{held}."],
        sentences=list(_sentences(fit)),
        tables=[_values(fit), *([_optima(fit.optima)] if len(fit.optima) > 1 else [])],
        checks=checks,
        caveats=caveats,
        methods=_methods(fit, study),
        summary=summary,
        emulated=fit.emulated,
        charts=charts(fit, study),
    )


def _sentences(fit: FitResult) -> Iterator[str]:
    if not fit.stochastic:
        basis = f"run {fit.best_run}"
    elif fit.best_runs:
        basis = f"the mean of {counted(len(fit.best_runs), 'fresh run')} of the stochastic simulator"
    else:
        basis = "the emulated mean of the stochastic simulator"
    yield f"The negative log-likelihood is {fit.neg_log_likelihood:.3f}, from {basis}."
    ending = _ENDINGS.get(fit.stopped or "", "The search ended")
    yield f"{ending}. The fit made {counted(fit.runs, 'run')}, of at most {fit.max_runs:,}."
    if fit.held:
        yield f"Held by screening: {', '.join(f'{name} = {number(value)}' for name, value in fit.held.items())}."
    if fit.freed:
        yield f"Freed after screening, since the data inform them: {', '.join(fit.freed)}."


def _values(fit: FitResult) -> TextTable:
    rows = [
        [name, number(value, 6), f"on its {fit.on_bounds[name]} bound" if name in fit.on_bounds else ""]
        for name, value in fit.parameters.items()
    ]
    rows += [[name, number(value, 6), "of the likelihood"] for name, value in fit.nuisance.items()]
    return TextTable(["parameter", "value", ""], rows)


def _optima(optima: list[Optimum]) -> TextTable:
    shown = optima[:_MOST_OPTIMA]
    rows = [["neg. log-likelihood", *(f"{each.neg_log_likelihood:.3f}" for each in shown)]]
    rows += [[name, *(number(each.parameters[name]) for each in shown)] for name in shown[0].parameters]
    caption = f"{len(optima)} distinct optima" + (f", the best {len(shown)}" if len(optima) > len(shown) else "")
    return TextTable(["", *(f"#{rank}" for rank in range(1, len(shown) + 1))], rows, caption)


def _checks(fit: FitResult) -> Iterator[Check]:
    if not fit.stochastic:
        yield Check("real run", True, "The best fit is a real run of the simulator, and no emulator's prediction.")
    elif not fit.best_runs:
        remedy = "Raise max_runs, and set stochastic = true under [simulator]."
        yield Check("real run", False, f"No fresh run confirms this fit. {remedy}")
    elif (fit.disagreement or 0) > _LARGE_DISAGREEMENT:
        yield Check("real run", False, "Fresh runs at this fit differ from the emulator's prediction. Raise max_runs.")
    if fit.stopped in ("converged", "exhausted"):
        yield Check("convergence", True, "The search for it ended by itself, within its budget.")
    elif fit.stopped == "max_runs":
        remedy = "Raise max_runs and run again: the runs so far are kept."
        yield Check("convergence", False, f"A better fit may exist. {remedy}")
    if fit.on_bounds:
        names = ", ".join(fit.on_bounds)
        yield Check("bounds", False, f"The best fit lies on a bound of {names}. Widen it if the model allows.")
    best, *others = (each.neg_log_likelihood for each in fit.optima)
    if any(each < best + _INDISTINGUISHABLE for each in others):
        remedy = "Add a [posterior] table to weigh them."
        yield Check("one optimum", False, f"Other parameter values fit about as well. {remedy}")


def _methods(fit: FitResult, study: StudyRecord) -> Description:
    search = study.description("fit.optimizer")
    priors = " times the stated priors" if any(each.prior for each in study.space.parameters.values()) else ""
    sentences = [
        f"The likelihood{priors} was maximised by {search.text}, "
        f"in {counted(fit.runs, 'run')} with a batch size of {fit.batch}."
    ]
    if fit.freed:
        sentences.append(f"The fit freed {', '.join(fit.freed)} again.")
    if fit.nuisance:
        sentences.append(f"It also estimated {counted(len(fit.nuisance), 'parameter')} of the likelihood.")
    if fit.stochastic:
        sentences.append("Since the simulator is stochastic, the fit is that of its emulated mean.")
    return Description(" ".join(sentences), search.references)
