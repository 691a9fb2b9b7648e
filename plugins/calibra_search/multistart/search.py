"""Descents through ask and tell."""

from collections.abc import Generator

import numpy as np

from calibra import Array, Conclusion, Generations, Problem, SearchContext, State
from calibra_search.multistart.descent import QuasiNewton, StepRules, basins_of
from calibra_search.multistart.starts import Starts
from calibra_search.multistart.tuning import TUNING


class _Wanted(Exception):
    def __init__(self, points: Array) -> None:
        self.points = points


class _Lane:
    """A descent that can wait for its values.

    scipy calls the function and cannot be paused, so each step runs it again on the answers so far.
    That costs milliseconds, and needs no thread.
    """

    def __init__(self, descent: QuasiNewton) -> None:
        self.descent = descent
        self.answers: list[Array] = []
        self.wanted: Array | None = None
        self.advance()

    def advance(self) -> None:
        answers = iter(self.answers)

        def recall(points: Array) -> Array:
            if (values := next(answers, None)) is None:
                raise _Wanted(points)
            return values

        try:
            self.descent.run(recall)
            self.wanted = None
        except _Wanted as wanted:
            self.wanted = wanted.points


class MultistartSearch(Generations):
    """As many descents side by side as fill the batch."""

    def __init__(
        self, problem: Problem, context: SearchContext, rules: StepRules, design: int, descents: float
    ) -> None:
        super().__init__(problem, context)
        state = context.state or {}
        self._rules, self._descents = rules, descents
        self._design: int = state.get("design", design)
        runs_per_step = min(context.batch, problem.budget // TUNING.steps_per_descent)
        runs_per_gradient = len(problem.space) + 1
        self._width: int = state.get("lanes", max(runs_per_step // runs_per_gradient, 1))
        self._lanes: list[_Lane] = []
        self._finished: list[QuasiNewton] = []

    def plan(self) -> Generator[Array, Array, str]:
        starts = Starts(self.problem, self._design, self.context.seed, self.elsewhere)
        while len(self._finished) < self._descents:
            while len(self._lanes) < min(self._width, self._descents - len(self._finished)):
                if (start := starts.next()) is not None:
                    self._lanes.append(_Lane(QuasiNewton(self._rules, start)))
                else:
                    design = starts.design()
                    starts.rank(design, (yield design))
            wanted = [lane.wanted for lane in self._lanes if lane.wanted is not None]
            values = yield np.vstack(wanted)
            shares = np.split(values, np.cumsum([len(points) for points in wanted])[:-1])
            for lane, share in zip(self._lanes, shares, strict=True):
                lane.answers.append(share)
                lane.advance()
                if lane.wanted is None:
                    self._finished.append(lane.descent)
                    starts.visit(lane.descent.x)
            self._lanes = [lane for lane in self._lanes if lane.wanted is not None]
        return "converged"

    def state(self) -> State:
        return super().state() | {"design": self._design, "lanes": self._width}

    def conclude(self) -> Conclusion:
        stopped = super().conclude().stopped
        basins = basins_of(self._finished, [lane.descent for lane in self._lanes])
        if self.problem.noisy or not basins.descents:
            return Conclusion(stopped)
        return basins.conclusion(stopped, basins.leader.centre)
