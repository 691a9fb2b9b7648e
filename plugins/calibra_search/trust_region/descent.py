"""One descent into one basin: where it stands, and how far it trusts the surrogate."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from calibra import Array, State
from calibra.numerics import SAME_POINT, gaps
from calibra_search.trust_region.runs import RunHistory
from calibra_search.trust_region.tuning import TUNING

Kind = Literal["step", "edge", "crossing", "geometry"]
"""A step goes to the surrogate's minimum. An edge step feels for where runs begin to fail, so a failure does not
count against the surrogate. A crossing ignores the failed runs in its way.
Geometry points teach or test the surrogate, and no gain is expected of them."""

Phase = Literal["design", "descend", "converged", "stalled", "merged"]
"""A descent has converged to a minimum, stalled short of one, or merged with another in one basin."""


class TrialPoint(NamedTuple):
    """A run that a descent has asked for, with the gain that was predicted and the radius at the time."""

    x: Array
    kind: Kind
    gain: float
    radius: float


@dataclass(eq=False)
class Descent:
    """What is stored of a descent."""

    start: Array
    centre: Array
    value: float | None
    """None until a run has succeeded."""
    radius: float = TUNING.first_radius
    phase: Phase = "design"
    polished: bool = False
    """Whether it ended under the full tolerance."""
    counted: bool = False
    """Whether its end has been counted as evidence about the basins."""
    source: str = "given"
    """What chose its start."""
    misfits: list[str] = field(default_factory=list)
    """The easier misfits that it has yet to follow. Its value is that of the first of them."""
    anchor: Array | None = None
    """The best run when it began, by which those misfits are scaled."""
    spent: int = 0
    """The runs that it has asked for under its present misfit."""
    twin: int | None = None
    """The place, among all descents, of the one that it has merged with."""
    own: State | None = None
    """What another optimizer keeps of it."""
    noise: float = 0.0
    """The sd of a run's value near the centre."""
    waiting: bool = False
    """Whether it has nothing to ask until a trial comes back."""
    missed: bool = False
    """Whether a step has gained nothing since the last good one."""
    error: float | None = None
    """How far the latest step's value was from the prediction; None if no step has tested the surrogate here."""
    probes: int = 0
    edge_runs: int = 0
    crossings: int = 0
    """Those since the last that succeeded."""
    trials: list[TrialPoint] = field(default_factory=list)
    recent: list[float] = field(default_factory=list)
    """The value after each of the latest steps."""
    hyperparameters: Array | None = None

    @classmethod
    def at(cls, runs: RunHistory, x: Array, **fields: Any) -> "Descent":
        """A new one from x (d,), which may or may not have been run."""
        value = runs.value_at(x)
        x = x.copy()  # A view would keep all the rows alive.
        return cls(x, x, value if value < np.inf else None, **fields)

    @property
    def active(self) -> bool:
        return self.phase in ("design", "descend")

    @property
    def level(self) -> float:
        """The value, for ranking."""
        return np.inf if self.value is None else self.value

    @property
    def progress(self) -> float:
        """The gain over the latest steps, if they have been enough to judge by."""
        return self.recent[0] - self.recent[-1] if len(self.recent) == self._window else np.inf

    @property
    def _window(self) -> int:
        return len(self.centre) + TUNING.patience

    def state(self) -> State:
        """Arrays and JSON values."""
        columns = [
            np.array([trial.x for trial in self.trials]),
            [trial.kind for trial in self.trials],
            [trial.gain for trial in self.trials],
            [trial.radius for trial in self.trials],
        ]
        return vars(self) | {"trials": columns, "recent": list(self.recent), "misfits": list(self.misfits)}

    @classmethod
    def restore(cls, state: State) -> "Descent":
        """The descent that gave this state."""
        lists: dict[str, Any] = {"trials": list(map(TrialPoint, *state["trials"])), "recent": list(state["recent"])}
        return cls(**(state | lists))

    def end(self, phase: Phase) -> None:
        """Ask for no more, and keep only what may be reported."""
        self.phase = phase
        self.trials = []
        self.recent = []
        self.hyperparameters = self.own = None

    def reopen(self) -> None:
        """Go on from an early end."""
        self.phase = "descend"
        self.probes = self.crossings = 0
        self.waiting = self.missed = False

    def adopt(self, x: Array, value: float) -> None:
        """Move to a better run that another asked for."""
        self.centre, self.value = x, value
        self.error = None

    def learn(self, runs: RunHistory, pending: Array) -> None:
        """Move to the best of the trials that have come back, and resize the region by how the steps fared."""
        if self.value is None and self.active and (first := runs.value_at(self.start)) < np.inf:
            self.value = first
        back = self._collect(pending)
        if not back:
            return
        values = [runs.value_at(trial.x) for trial in back]
        lengths = np.linalg.norm([trial.x - self.centre for trial in back], axis=1).tolist()
        before = self.level
        best = int(np.argmin(values))
        improved = values[best] < before
        if improved:
            self.centre, self.value = back[best].x, values[best]
            self.radius = max(self.radius, lengths[best])
        for trial, value, length in zip(back, values, lengths, strict=True):
            found_edge = trial.kind == "edge" and value == np.inf
            if trial.kind != "geometry" and not found_edge:
                self._judge_step(trial, before - value, length, improved)
        self.radius = min(self.radius, TUNING.largest_radius)

    def _collect(self, pending: Array) -> list[TrialPoint]:
        """The trials that are no longer under way."""
        if not self.trials:
            return []
        under_way = gaps(np.array([trial.x for trial in self.trials]), pending) <= SAME_POINT
        back = [trial for trial, waits in zip(self.trials, under_way, strict=True) if not waits]
        self.trials = [trial for trial, waits in zip(self.trials, under_way, strict=True) if waits]
        if back:
            self.waiting = False
        return back

    def _judge_step(self, trial: TrialPoint, gain: float, length: float, batch_improved: bool) -> None:
        """Compare a step's gain, which is minus infinity if it failed, with the predicted one."""
        self.recent = [*self.recent, self.level][-self._window :]
        if np.isfinite(gain):
            self.error = abs(gain - trial.gain)
        if gain > TUNING.good_ratio * trial.gain:
            self.radius = max(self.radius, TUNING.growth * length)
            self.missed = False
            if trial.kind == "crossing":
                self.crossings = 0
        elif trial.kind != "crossing" and not batch_improved:
            self.radius = min(self.radius, TUNING.shrinkage * trial.radius)
            self.missed = True
