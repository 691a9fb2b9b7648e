"""One descent into one basin: where it stands, how far it trusts the surrogate, and what it runs next."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from calibra import Array, Emulator, Problem, State
from calibra_bayesopt.trust_region.runs import SAME, Runs, gaps, notches, runnable, unseen_directions
from calibra_bayesopt.trust_region.step import Region, Wall, minimise, settle
from calibra_bayesopt.trust_region.surrogate import Surrogate

FIRST_RADIUS = 0.25
_LARGEST_RADIUS = 0.8
_SMALLEST_RADIUS = 1e-9
_DESIGN_STEP = 0.1
_SHRINK = 0.6

Kind = Literal["step", "leap", "probe", "extra"]


class Trial(NamedTuple):
    """A run that a descent has asked for."""

    x: Array
    kind: Kind
    """A step is to the surrogate's minimum, a leap is a step past failed runs, and a probe tests an apparent end."""
    predicted: float = 0.0


@dataclass(eq=False)
class Descent:
    """What is stored of a descent."""

    centre: Array
    value: float
    radius: float = FIRST_RADIUS
    designed: bool = False
    """Whether runs have been asked for in every direction from the start."""
    ended: bool = False
    misses: int = 0
    """Steps in a row that gained nothing."""
    probes: int = 0
    leaps: int = 0
    trials: list[Trial] = field(default_factory=list)
    recent: list[float] = field(default_factory=list)
    """The value after each of the latest steps."""
    hyperparameters: Array | None = None

    def state(self) -> State:
        """Arrays and JSON values."""
        trials = self.trials
        packed = [np.array([t.x for t in trials]), [t.kind for t in trials], np.array([t.predicted for t in trials])]
        return vars(self) | {"trials": packed, "recent": list(self.recent)}

    @classmethod
    def restore(cls, state: State) -> "Descent":
        """The descent that gave this state."""
        lists: dict[str, Any] = {"trials": list(map(Trial, *state["trials"])), "recent": list(state["recent"])}
        return cls(**(state | lists))

    def learn(self, runs: Runs, pending: Array, tolerance: float) -> None:
        """Move and resize the region by the trials that have come back."""
        if not self.trials:
            return
        waiting = gaps(np.array([trial.x for trial in self.trials]), pending) < SAME
        back = [trial for trial, waits in zip(self.trials, waiting, strict=True) if not waits]
        self.trials = [trial for trial, waits in zip(self.trials, waiting, strict=True) if waits]
        if not back:
            return
        rows = [runs.find(trial.x) for trial in back]
        values = np.array([np.inf if row is None else runs.value[row] for row in rows])
        lengths = np.linalg.norm([trial.x - self.centre for trial in back], axis=1)
        gain = self.value - float(values.min())
        for trial, value, length in zip(back, values, lengths.tolist(), strict=True):
            if trial.kind not in ("step", "leap"):
                continue
            if self.value - value > 0.1 * max(self.value - trial.predicted, 0):
                self.radius, self.misses = min(max(self.radius, 2 * length), _LARGEST_RADIUS), 0
                self.leaps = 0 if trial.kind == "leap" else self.leaps
            elif gain <= 0 and trial.kind == "step":
                self.radius, self.misses = _SHRINK * min(self.radius, 2 * length), self.misses + 1
            self.recent = [*self.recent, min(self.value, float(values.min()))][-(len(self.centre) + 8) :]
        if gain > 0:
            self.centre, self.value = back[values.argmin()].x, float(values.min())
            self.radius = max(self.radius, float(lengths[values.argmin()]))
            if gain > tolerance:
                self.probes = 0


class Planner:
    """Chooses a descent's next runs from what is known now."""

    def __init__(
        self, descent: Descent, problem: Problem, emulator: Emulator, runs: Runs, busy: Array, rng: np.random.Generator
    ) -> None:
        self._descent, self._problem, self._emulator, self._runs, self._rng = descent, problem, emulator, runs, rng
        self._space = problem.space
        self._busy = busy
        self._notches = notches(self._space, descent.centre)
        self._planned: list[Array] = []

    def plan(self, count: int, tolerance: float) -> Array:
        """Up to `count` new points. With none, and none under way, the descent has ended."""
        descent = self._descent
        if not descent.designed:
            self._design(count)
            if self._planned or (descent.trials and len(self._runs.x) <= len(descent.centre)):
                return np.array(self._planned).reshape(-1, len(descent.centre))
        if len(self._runs.x) < 2:
            self._scatter(descent.centre, descent.radius, count)
            descent.radius *= _SHRINK
        else:
            self._advance(count, tolerance)
        descent.ended = not descent.trials
        return np.array(self._planned).reshape(-1, len(descent.centre))

    def _is_new(self, x: Array, spacing: float = SAME) -> bool:
        return bool(min(self._runs.gaps(x[None])[0], gaps(x[None], self._busy)[0]) > max(spacing, SAME))

    def _take(self, x: Array, kind: Kind, predicted: float = 0.0) -> bool:
        x = runnable(self._space, x)
        if not self._is_new(x):
            return False
        self._descent.trials.append(Trial(x, kind, float(predicted)))
        self._planned.append(x)
        self._busy = np.vstack([self._busy, x])
        return True

    def _surround(self, reach: float, step: float, count: int, kind: Kind) -> bool:
        """Take a point in each direction that no run within reach has tried. False if some are left."""
        centre = self._descent.centre
        unit = np.maximum(step, self._notches)
        known = np.vstack([self._runs.x[self._runs.nearest(centre, 6 * len(centre))], self._busy])
        offsets = (known - centre) / unit
        unseen = unseen_directions(offsets[np.linalg.norm(offsets, axis=1) <= reach / step], 0.3)
        for direction in unseen:
            if len(self._planned) >= count:
                return False
            ends = centre + self._rng.permutation([-1.0, 1.0])[:, None] * unit * direction
            for x in sorted(np.clip(ends, 0, 1), key=lambda x: -round(abs((x - centre) / unit @ direction), 1)):
                if np.linalg.norm((x - centre) / unit) > 0.3 and self._take(x, kind):
                    break
        return True

    def _design(self, count: int) -> None:
        descent = self._descent
        complete = self._surround(3 * _DESIGN_STEP, _DESIGN_STEP, count, "extra")
        descent.designed = complete and not self._planned
        if self._planned:
            self._scatter(descent.centre, descent.radius, count)

    def _wall(self) -> Wall | None:
        descent, runs = self._descent, self._runs
        count = 4 * len(descent.centre) + 4
        failed = runs.failures_near(descent.centre, max(4 * descent.radius, 0.3), count)
        if not len(failed):
            return None
        inside = runs.x[runs.nearest(descent.centre, count)]
        # A curved or ragged edge is nearly flat among the nearest runs.
        while (wall := Wall.between(inside, failed)) is None and len(inside) + len(failed) > 2:
            if np.linalg.norm(inside[-1] - descent.centre) > np.linalg.norm(failed[-1] - descent.centre):
                inside = inside[: 2 * len(inside) // 3]
            elif len(failed) > 1:
                failed = failed[: 2 * len(failed) // 3]
            else:
                inside = inside[:1]
        return wall

    def _advance(self, count: int, tolerance: float) -> None:
        descent, space = self._descent, self._space
        centre = descent.centre
        surrogate = Surrogate(self._problem, self._emulator, self._runs, centre, descent.hyperparameters)
        descent.hyperparameters = surrogate.fitted.hyperparameters
        region = Region(centre, descent.radius, self._wall())
        goal = minimise(surrogate, space, region, 0.01 * tolerance)
        here, there = surrogate.value(np.array([centre, goal]))
        gain, length = here - there, float(np.linalg.norm(goal - centre))
        stalled = len(descent.recent) > len(centre) + 7 and descent.recent[0] - descent.value < tolerance
        if stalled or descent.radius < _SMALLEST_RADIUS:
            return
        growing = length > 0.9 * descent.radius and not descent.misses and gain > 0.01 * tolerance
        if gain > tolerance or growing:
            if descent.misses >= 2 and descent.misses % 2 == 0:
                self._surround(10 * descent.radius, descent.radius, count, "probe")
            if len(self._planned) < count and gaps(goal[None], self._busy)[0] > 0.1 * length:
                self._take(goal, "step", descent.value - gain)
            if descent.trials:
                self._scatter(goal, 0.5 * length, count)
                return
        if descent.trials:
            return
        self._probe(surrogate, region, count, tolerance)
        if not self._planned and region.wall is not None and descent.leaps < 2:
            beyond = minimise(surrogate, space, Region(centre, max(descent.radius, 0.02) * 2**descent.leaps), tolerance)
            descent.leaps += 1
            if (gain := here - surrogate.value(beyond[None])[0]) > 3 * tolerance:
                self._take(beyond, "leap", descent.value - gain)

    def _probe(self, surrogate: Surrogate, region: Region, count: int, tolerance: float) -> None:
        """Run where the surrogate, which sees no gain, may be wrong."""
        descent, space = self._descent, self._space
        centre = descent.centre
        here, _, matrix = surrogate.quadratic(centre)
        if descent.probes >= 2 * len(centre) + 2 or not np.isfinite(matrix).all():
            return
        directions = np.vstack([np.linalg.eigh(matrix)[1].T, np.eye(len(centre))])
        lengths = np.outer([-1, 1], 0.1 * 0.25 ** np.arange(6)).reshape(-1, 1, 1)
        candidates = space.snap(centre + lengths * directions).reshape(-1, len(centre))
        for move in np.diag(self._notches)[space.integer]:
            wide = Region(centre, FIRST_RADIUS, region.wall)
            for value in space.decode(centre) + np.outer([-1, 1], move > 0):
                x = space.encode(np.clip(value, space.low, space.high))
                candidates = np.vstack([candidates, settle(surrogate, space, x, wide, tolerance)])
        if region.wall is not None:
            candidates = candidates[candidates @ region.wall.normal <= region.wall.level]
        if not len(candidates):
            return
        hope = here - surrogate.value(candidates) + 2 * surrogate.doubt(candidates)
        for row in np.argsort(-hope, kind="stable")[: np.sum(hope > 2 * tolerance)]:
            spacing = 0.5 * float(np.linalg.norm(candidates[row] - centre))
            if len(self._planned) < count and self._is_new(candidates[row], spacing):
                descent.probes += self._take(candidates[row], "probe")

    def _scatter(self, around: Array, distance: float, count: int) -> None:
        """Fill the batch with points that will give the slopes at `around`."""
        d = len(around)
        unit = np.maximum(distance, self._notches)
        for _ in range(count // d + 2):
            for direction in np.linalg.qr(self._rng.normal(size=(d, d)))[0].T:
                if len(self._planned) >= count:
                    return
                x = around + unit * direction
                self._take(np.where((x < 0) | (x > 1), 2 * around - x, x), "extra")
