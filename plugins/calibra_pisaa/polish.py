"""Handing the chains' best points to a local search, and taking its results back."""

from dataclasses import replace

import numpy as np

from calibra import Array, Minimum, Problem
from calibra.numerics import SAME_OPTIMUM, gaps


def polish_problem(problem: Problem, starts: Array, budget: int) -> Problem:
    """The problem as the polish sees it."""
    return replace(problem, starts=problem.space.snap(starts), budget=budget)


def merge_minima(annealed: Minimum, polished: list[Minimum]) -> Minimum:
    """The best of all. The optima are those of the polishes, by each polish's best value."""
    ranked = sorted(polished, key=lambda minimum: minimum.fun)
    best = min([*ranked[:1], annealed], key=lambda minimum: minimum.fun)
    optima = best.optima
    for other in ranked:
        if other is not best:
            optima = np.vstack([optima, other.optima[gaps(other.optima, optima) > SAME_OPTIMUM]])
    return Minimum(best.x, best.fun, annealed.nfev + sum(minimum.nfev for minimum in polished), optima)
