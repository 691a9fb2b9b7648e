"""What makes the descents: the trust-region planner, or any optimizer."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from calibra import Array, Evaluations, Optimizer, SearchContext
from calibra.numerics import SAME_POINT, gaps
from calibra_search.trust_region.descent import Descent, TrialPoint
from calibra_search.trust_region.planner import Planner, StoppingRule
from calibra_search.trust_region.runs import runnable
from calibra_search.trust_region.surrogate import SearchData


class LocalMethod(Protocol):
    def __call__(
        self, data: SearchData, descent: Descent, busy: Array, count: int, rng: np.random.Generator, stop: StoppingRule
    ) -> None:
        """Add about `count` trials to the descent, or end it, or wait for those that are `busy`."""


def trust_region(
    data: SearchData, descent: Descent, busy: Array, count: int, rng: np.random.Generator, stop: StoppingRule
) -> None:
    Planner(data, descent, busy, count, rng).plan(stop)


@dataclass(frozen=True)
class AnyOptimizer:
    """Resumes a search of the optimizer at every step, and gives it one whole batch at a time."""

    optimizer: Optimizer
    budget: int

    def __call__(
        self, data: SearchData, descent: Descent, busy: Array, count: int, rng: np.random.Generator, stop: StoppingRule
    ) -> None:
        runs, space = data.runs, data.problem.space
        if descent.trials or (gaps(descent.start[None], busy) <= SAME_POINT).any():
            return
        if not runs.has(descent.start):
            descent.trials.append(TrialPoint(descent.start, "geometry", 0.0, 0.0))
            return
        own = descent.own or {
            "asked": busy[:0],
            "told": 0,
            "state": None,
            "seed": int(rng.integers(2**31)),
            "batch": count,
        }
        asked, told = own["asked"], own["told"]
        if (gaps(asked[told:], busy) <= SAME_POINT).any():  # Another descent is making one of its runs.
            return
        history = runs.results(descent.start[None], np.array([-1])).join(runs.results(asked[:told], np.arange(told)))
        context = SearchContext(own["seed"], own["batch"], data.emulator, history, own["state"], data.fitting.map)
        search = self.optimizer.start(replace(data.problem, budget=self.budget, starts=None), context)
        new = asked[:0]
        while not len(new) and descent.value is not None and len(asked) < self.budget:
            if told < len(asked):
                search.tell(self._adopted(descent, runs.results(asked[told:], np.arange(told, len(asked)))))
            x = runnable(space, search.ask(count, busy[:0]))
            told, asked = len(asked), np.vstack([asked, x])
            if not len(x):
                break
            new = np.unique(x[[not runs.has(each) for each in x]], axis=0)
        descent.own = own | {"asked": asked, "told": told, "state": search.state()}
        descent.trials = [TrialPoint(x, "geometry", 0.0, 0.0) for x in new[gaps(new, busy) > SAME_POINT]]
        if not len(new):
            descent.polished = True  # It cannot be asked to go on.
            descent.end("converged" if descent.value is not None and len(asked) < self.budget else "stalled")

    @staticmethod
    def _adopted(descent: Descent, results: Evaluations) -> Evaluations:
        """The results, once the descent stands at the best of them: some may have been run before it asked."""
        if (results.value < descent.level).any():
            best = int(np.nanargmin(results.value))
            descent.adopt(results.x[best], float(results.value[best]))
        return results
