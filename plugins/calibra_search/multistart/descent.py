"""One descent: L-BFGS-B on the continuous parameters, and steps of one on the integers."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from calibra import Array, Space
from calibra_search.multistart.tuning import TUNING
from calibra_search.restarts.basins import Basins
from calibra_search.trust_region.descent import Descent

Function = Callable[[Array], Array]
Gradient = Callable[[Array], tuple[float, Array]]


class _Arrived(Exception):
    """The descent can go no further."""


@dataclass(frozen=True)
class StepRules:
    """How descents move and when they end. Lengths are in the unit cube."""

    space: Space
    iterations: int
    difference: float
    tolerance: float


class QuasiNewton:
    """A way down from one start. `x` and `value` hold the best so far, also if the function raises."""

    def __init__(self, rules: StepRules, start: Array) -> None:
        self.rules = rules
        self.start = rules.space.snap(start)
        self.x, self.value = self.start, np.inf
        self._free = np.flatnonzero(~rules.space.integer)
        self._axes = np.eye(len(start))[self._free]

    def run(self, function: Function, gradient: Gradient | None = None) -> None:
        """Descend from the start. `function` gives NaN where it fails."""
        self.x, self.value = self.start, np.inf
        while True:  # Each pass lowers the value, and the function raises once the budget is spent.
            if len(self._free):
                with suppress(_Arrived):
                    self._descend_continuous(function, gradient)
            if not self._step_integers(function):
                return

    def _differences(self, function: Function, x: Array) -> tuple[float, Array]:
        steps = np.where(x[self._free] + self.rules.difference > 1, -self.rules.difference, self.rules.difference)
        values = function(np.concatenate([x[None], x + steps[:, None] * self._axes]))
        slope = (values[1:] - values[0]) / steps
        failed = np.isnan(slope)
        if failed.any() and np.isfinite(values[0]):
            # Try the other way, where the cube has room. A slope that stays unknown counts as flat.
            backwards = x[self._free] - steps
            failed &= (backwards >= 0) & (backwards <= 1)
            if failed.any():
                slope[failed] = (values[0] - function(x - steps[failed, None] * self._axes[failed])) / steps[failed]
            slope = np.nan_to_num(slope)
        return float(values[0]), slope

    def _measure(self, function: Function, gradient: Gradient | None, x: Array) -> tuple[float, Array]:
        if gradient is None:
            return self._differences(function, x)
        value, slope = gradient(x)
        return value if np.isfinite(slope).all() else np.nan, slope[self._free]

    def _descend_continuous(self, function: Function, gradient: Gradient | None) -> None:
        from scipy.optimize import Bounds, minimize

        rules, free = self.rules, self._free
        origin = self.x
        first_value, best_slope = self._measure(function, gradient, origin)
        if not np.isfinite(first_value):
            return
        self.value = first_value
        # L-BFGS-B first steps by the gradient itself. These units fix that step's length, whatever the value's scale.
        length = max(TUNING.first_step, TUNING.first_step_in_differences * rules.difference)
        steepness = float(np.hypot.reduce(np.abs(best_slope)))
        if not 0 < steepness < np.inf:
            return
        calls = 0

        def scaled(position: Array) -> tuple[float, Array]:
            nonlocal best_slope, calls
            calls += 1
            if calls == 1:
                return 0.0, best_slope / steepness
            x = origin.copy()
            x[free] = np.minimum(position * length, 1)
            move = (x - self.x)[free]
            if np.abs(move).max() < rules.tolerance:
                raise _Arrived
            value, slope = self._measure(function, gradient, x)
            if value < self.value:
                self.x, self.value, best_slope = x, value, slope
            elif not np.isfinite(value):
                # Infinity would end the line search. A rise that mirrors the expected fall makes it step back.
                value, slope = self.value + abs(float(best_slope @ move)), -best_slope
            return (value - first_value) / (steepness * length), slope / steepness

        least, most = TUNING.memory
        options = {"maxiter": rules.iterations, "ftol": 0, "gtol": 0, "maxcor": min(max(2 * len(free), least), most)}
        minimize(
            scaled, origin[free] / length, jac=True, method="L-BFGS-B", bounds=Bounds(0, 1 / length), options=options
        )

    def _step_integers(self, function: Function) -> bool:
        space = self.rules.space
        if not space.integer.any():
            return False
        stride = TUNING.integer_stride
        strides = [
            (axis, sign * stride**power)
            for axis in np.flatnonzero(space.integer)
            for power in range(max(1, int(np.log2(space.high[axis] - space.low[axis]) / np.log2(stride))))
            for sign in (-1, 1)
        ]
        axes, moves = np.array(strides).T
        values = np.tile(space.decode(self.x), (len(axes), 1))
        values[np.arange(len(axes)), axes] += moves
        values = values[((values >= space.low) & (values <= space.high)).all(1)]
        points = np.vstack([self.x, np.where(space.integer, space.encode(values), self.x)])
        found = np.nan_to_num(function(points), nan=np.inf)
        row = int(found.argmin())
        improved = row > 0 and found[row] < self.value
        if found[row] < self.value:
            self.x, self.value = points[row], float(found[row])
        return bool(improved)


def basins_of(finished: list[QuasiNewton], unfinished: list[QuasiNewton]) -> Basins:
    """Where the descents that found a value stand. An unfinished one counts only if it leads."""
    ends = [Descent(each.start, each.x, each.value, phase="converged", counted=True) for each in finished]
    ends += [Descent(each.start, each.x, each.value) for each in unfinished]
    return Basins([each for each in ends if each.level < np.inf])
