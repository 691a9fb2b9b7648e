"""Descents that call the problem's function themselves."""

from contextlib import suppress

import numpy as np

from calibra import Array, Minimum, Problem
from calibra_search.multistart.descent import QuasiNewton, StepRules, basins_of
from calibra_search.multistart.starts import Starts


class _Spent(Exception):
    """The budget is used up."""


class _CountedProblem:
    """The problem's function and gradient, counted against the budget, with the best point kept."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.used = 0
        self.x, self.value = np.full(len(problem.space), np.nan), np.inf

    def function(self, x: Array) -> Array:
        allowed = x[: self.problem.budget - self.used]
        values = np.empty(0)
        if len(allowed):
            if self.problem.function is None:
                values = np.array([self.gradient(point)[0] for point in allowed])
            else:
                values = np.asarray(self.problem.function(allowed), dtype=float)
                self.used += len(allowed)
            values = np.where(np.isfinite(values), values, np.nan)
            if (values < self.value).any():
                row = np.where(values < self.value, values, np.inf).argmin()
                self.x, self.value = allowed[row], float(values[row])
        if len(allowed) < len(x):
            raise _Spent
        return values

    def gradient(self, x: Array) -> tuple[float, Array]:
        if self.problem.gradient is None:
            raise TypeError("minimize needs a problem with a function or a gradient")
        if self.used >= self.problem.budget:
            raise _Spent
        value, slope = self.problem.gradient(x)
        self.used += 1
        value = value if np.isfinite(value) else np.nan
        if value < self.value:
            self.x, self.value = x, float(value)
        return value, slope


def descend_directly(problem: Problem, rules: StepRules, starts: Starts, descents: float) -> Minimum:
    """Make one descent after another, until there have been enough or the budget is spent."""
    counted = _CountedProblem(problem)
    finished: list[QuasiNewton] = []
    with suppress(_Spent):
        while len(finished) < descents:
            while (start := starts.next()) is None:
                design = starts.design()
                starts.rank(design, counted.function(design))
            descent = QuasiNewton(rules, start)
            descent.run(counted.function, counted.gradient if problem.gradient else None)
            finished.append(descent)
            starts.visit(descent.x)
    best = QuasiNewton(rules, counted.x)
    best.value = counted.value
    basins = basins_of(finished, [best])
    optima = basins.optima(basins.leader.centre) if basins.descents else []
    return Minimum(counted.x, counted.value, counted.used, np.reshape(optima, (-1, len(counted.x))))
