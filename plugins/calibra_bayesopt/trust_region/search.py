"""The search: it shares the workers among descents, and decides when enough basins have been tried."""

import numpy as np

from calibra import Array, Conclusion, Emulator, Evaluations, Problem, Search, SearchContext, State
from calibra_bayesopt.trust_region.basins import looks_poor, next_start, scouts
from calibra_bayesopt.trust_region.descent import Descent, Planner
from calibra_bayesopt.trust_region.runs import SAME, Runs, gaps, runnable


class TrustRegionSearch(Search):
    """All learning happens in `ask`, so the order and grouping of results cannot matter."""

    def __init__(
        self, problem: Problem, context: SearchContext, emulator: Emulator, tolerance: float, restarts: int
    ) -> None:
        self._problem, self._emulator, self._seed = problem, emulator, context.seed
        self._tolerance, self._restarts = tolerance, restarts
        self._runs = Runs(context.history or Evaluations.none(problem))
        state = context.state or {}
        self._asked: int = state.get("asked", 0)
        self._scouted: int = state.get("scouted", 0)
        self._stopped: str | None = state.get("stopped")
        self._visited: Array = state.get("visited", np.empty((0, len(problem.space))))
        self._descents = [Descent.restore(each) for each in state.get("descents", [])]

    def state(self) -> State:
        return {
            "asked": self._asked,
            "scouted": self._scouted,
            "stopped": self._stopped,
            "visited": self._visited,
            "descents": [descent.state() for descent in self._descents],
        }

    def tell(self, results: Evaluations) -> None:
        self._runs.add(results)

    def ask(self, count: int, pending: Array) -> Array:
        rng = np.random.default_rng([self._seed, self._asked])
        space, runs, busy = self._problem.space, self._runs, pending
        if not self._descents:
            starts = self._problem.starts
            starts = runnable(space, space.encode(space.defaults)[None] if starts is None else starts)
            if not len(runs) or self._problem.starts is not None:
                for x in starts:
                    if min(runs.gaps(x[None])[0], gaps(x[None], busy)[0]) > SAME and len(busy) < len(pending) + count:
                        busy = np.vstack([busy, x])
            if len(busy) > len(pending) or not len(runs.x):
                busy = np.vstack([busy, scouts(space, runs, busy, max(len(pending) + count - len(busy), 1), rng)])
                busy = busy[: len(pending) + count]
        while (left := len(pending) + count - len(busy)) > 0 and len(runs.x):
            if self._descents and not (descent := self._descents[-1]).ended:
                descent.learn(runs, busy, self._tolerance)
                planner = Planner(descent, self._problem, self._emulator, runs, busy, rng)
                busy = np.vstack([busy, planner.plan(left, self._tolerance)])
                if not descent.ended:
                    break
            elif len(self._descents) > self._needed():
                self._stopped = "converged"
                break
            elif self._descents and self._scouted < 2:
                self._scouted += left
                busy = np.vstack([busy, scouts(space, runs, busy, left, rng)])
            elif (row := next_start(runs, self._visited, np.array([d.value for d in self._descents]))) is not None:
                self._scouted = 0
                self._descents.append(Descent(runs.x[row], float(runs.value[row])))
                self._visited = np.vstack([self._visited, runs.x[row]])
            else:
                busy = np.vstack([busy, scouts(space, runs, busy, left, rng)])
                break
        if not len(busy) and self._stopped is None:
            self._stopped = "exhausted"
        self._asked += len(busy) - len(pending)
        return busy[len(pending) :]

    def _needed(self) -> int:
        objective = self._problem.objective
        poor = objective and looks_poor(objective, self._runs.y(self._runs.best(1))[0])
        return self._restarts * (3 if poor else 1)

    def conclude(self) -> Conclusion:
        optima = list(self._runs.x[self._runs.best(1)])
        for descent in sorted(self._descents, key=lambda descent: descent.value):
            if descent.ended and gaps(descent.centre[None], np.array(optima))[0] > 0.02:
                optima.append(descent.centre)
        return Conclusion(self._stopped, np.array(optima) if optima else None)
