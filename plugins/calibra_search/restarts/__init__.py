"""The global search, and the `restarts` optimizer, which puts it around any local one."""

from typing import ClassVar

from pydantic import Field, NonNegativeInt, PositiveInt

from calibra import Description, InputError, Optimizer, OptimizerChoice, Problem, Search, SearchContext

_TOLERANCE = 0.001
"""In log-likelihood. A run that is better than every descent's end by more gets a descent of its own."""
_RUNS_PER_AXIS = 40
"""Times d + 1: as many gradients by differences as a quasi-Newton descent mostly needs."""


class Restarts(Optimizer):
    """Runs a local optimizer from one start after another, until a better basin is unlikely."""

    stops_itself: ClassVar[bool] = True

    local: OptimizerChoice = Field({"plugin": "multistart", "design": 1, "descents": 1}, validate_default=True)
    """What makes each descent. It is given one run to start from."""
    descent_runs: PositiveInt | None = None
    """The budget of one descent. Without it: 40 for each parameter, and 40."""
    restarts: NonNegativeInt | None = None
    """How many descents from other places must at least reach the same fit. Without it: as the residuals call for."""

    def start(self, problem: Problem, context: SearchContext) -> Search:
        from calibra_search.restarts.local import AnyOptimizer
        from calibra_search.restarts.search import GlobalSearch

        if context.emulator is None:
            raise InputError("restarts needs an emulator, so it cannot be an inner search. Use multistart or pisaa.")
        local = AnyOptimizer(self.local, self.descent_runs or _RUNS_PER_AXIS * (len(problem.space) + 1))
        return GlobalSearch(problem, context, context.emulator, local, _TOLERANCE, self.restarts)

    def describe(self) -> Description:
        inner = self.local.describe()
        return (
            Description(f"restarts of {inner.text}", inner.references) if inner else Description("restarted descents")
        )
