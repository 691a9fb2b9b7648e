"""Where descents start."""

from collections import deque

import numpy as np

from calibra import Array, Evaluations, Problem, latin_hypercube
from calibra.numerics import missing_points
from calibra_search.multistart.tuning import TUNING
from calibra_search.restarts.basins import isolated_rows, room_about


class Starts:
    """The problem's own starts in their order, then the best quarter of one design after another."""

    def __init__(self, problem: Problem, size: int, seed: int, elsewhere: Evaluations) -> None:
        self._given = deque([] if problem.starts is None else problem.starts)
        self._ranked = self._visited = elsewhere.x[:0]
        self._space, self._size = problem.space, size
        self._rng = np.random.default_rng(seed)
        self._stored_x, self._stored_value = elsewhere.x, elsewhere.value

    def next(self) -> Array | None:
        """(d,) the best point that may lie in a basin of its own; None if another design is needed."""
        if self._given:
            start = self._given.popleft()
        elif len(self._ranked):
            rows = isolated_rows(room_about(self._ranked[: TUNING.most_compared], self._visited))
            row = rows[0] if len(rows) else 0  # A space of integers may have no room left.
            start, self._ranked = self._ranked[row], np.delete(self._ranked, row, axis=0)
        else:
            return None
        self.visit(start)
        return np.asarray(start)

    def visit(self, x: Array) -> None:
        """Note that a descent has been at x (d,)."""
        self._visited = np.vstack([self._visited, x])

    def design(self) -> Array:
        """(k, d) points to evaluate and hand to `rank`. Stored runs stand in for part of the first design."""
        return self._space.snap(missing_points(self._space, self._stored_x, self._size, latin_hypercube, self._rng))

    def rank(self, x: Array, value: Array) -> None:
        """Queue the best of a design."""
        x = np.vstack([self._stored_x, x])
        value = np.concatenate([self._stored_value, value])
        self._stored_x, self._stored_value = x[:0], value[:0]
        best = np.argsort(value, kind="stable")[: max(self._size // TUNING.points_per_start, 1)]
        self._ranked = x[best[np.isfinite(value[best])]]
