"""The `multistart` optimizer's settings."""

import math
from typing import TYPE_CHECKING

from pydantic import Field, PositiveFloat, PositiveInt

from calibra import Description, Evaluations, Minimum, Optimizer, Problem, Search, SearchContext
from calibra_search.multistart.tuning import TUNING

if TYPE_CHECKING:
    from calibra_search.multistart.descent import StepRules


class Multistart(Optimizer):
    """L-BFGS-B from the best points of a design. For smooth values without noise."""

    design: PositiveInt | None = None
    """Points in each design. Without it: 20 for each parameter, and at most a tenth of the budget."""
    descents: PositiveInt | None = None
    """Stop after this many descents. Without it: go on until the budget is spent."""
    iterations: PositiveInt = 200
    """The most iterations of L-BFGS-B in one descent."""
    difference: float | None = Field(default=None, ge=1e-10, le=0.1)
    """The finite-difference step, as a share of each range. Without it: 1e-6 in a fit, 0.02 with noise, else 1e-8."""
    tolerance: PositiveFloat = 1e-8
    """A descent ends when its next step is shorter than this share of every range."""

    def _rules(self, problem: Problem) -> "StepRules":
        from calibra_search.multistart.descent import StepRules

        if self.difference:
            difference = self.difference
        elif problem.noisy:
            difference = TUNING.difference_with_noise
        else:
            difference = TUNING.difference_in_fit if problem.objective else TUNING.difference
        tolerance = max(self.tolerance, TUNING.least_step * difference)
        return StepRules(problem.space, self.iterations, difference, tolerance)

    def _design_size(self, problem: Problem) -> int:
        usual = min(TUNING.design_per_axis * len(problem.space), problem.budget // TUNING.design_budget_parts)
        return self.design or max(usual, 1)

    def start(self, problem: Problem, context: SearchContext) -> Search:
        from calibra_search.multistart.search import MultistartSearch

        size = self._design_size(problem)
        return MultistartSearch(problem, context, self._rules(problem), size, self.descents or math.inf)

    def minimize(self, problem: Problem, context: SearchContext) -> Minimum:
        from calibra_search.multistart.direct import descend_directly
        from calibra_search.multistart.starts import Starts

        if problem.space.integer.all():  # Only the search remembers points, and these would recur.
            return super().minimize(problem, context)
        starts = Starts(problem, self._design_size(problem), context.seed, context.history or Evaluations.none(problem))
        return descend_directly(problem, self._rules(problem), starts, self.descents or math.inf)

    def describe(self) -> Description:
        return Description("local descents from several starts")
