"""The best run so far of an unfinished fit, kept in the store and told to watchers."""

import time
from collections.abc import Iterable

import numpy as np

from calibra.core.values import Array
from calibra.engine.pool import Readings
from calibra.kinds.objective import Objective
from calibra.registry.installed import registry
from calibra.store.contents import BEST
from calibra.store.writer import Store
from calibra.study.calibration import Calibration

_REST = 50
"""After a look at the runs, so many times its CPU time pass before the next: a likelihood may cost more than a run."""
_LONGEST_REST = 1.0
"""In seconds."""


class Leader:
    """Scores the stored runs as they come, while it follows a stage."""

    def __init__(self, calibration: Calibration, store: Store) -> None:
        self._calibration, self._store = calibration, store
        self.follow(None)

    def follow(self, stage: str | None) -> None:
        """Start afresh on behalf of this stage, or with None stop."""
        self.stage = stage
        self._rows_seen, self._value, self._next_look = 0, np.inf, 0.0
        self._beaten: set[int] = set()

    def rule_out(self, runs: Iterable[int]) -> None:
        """Spare the likelihood these runs, since a search has found that another is better."""
        if self.stage is not None:
            self._beaten.update(runs)

    def look(self, readings: Readings, *, now: bool = False) -> None:
        """Score the new runs, if that is due, and record one that leads."""
        if self.stage is None or (time.monotonic() < self._next_look and not now):
            return
        started = time.thread_time()
        runs = self._store.runs
        rows = np.arange(self._rows_seen, len(runs))
        rows = rows[[run not in self._beaten for run in runs.facts["run"][rows].tolist()]]
        self._rows_seen, self._beaten = len(runs), set()
        if len(rows):
            readings.update(runs)
            rows = rows[readings.matches[rows] & readings.valid[rows]]
            self._challenge(self.stage, readings.values[rows], readings.y[rows])
        self._next_look = time.monotonic() + min(_REST * (time.thread_time() - started), _LONGEST_REST)

    def _challenge(self, stage: str, values: Array, y: Array) -> None:
        space, loss = self._calibration.space, self._calibration.loss
        assert loss is not None
        value = Objective(space, loss).value(space.encode(values), y)
        if not (value < self._value).any():
            return
        row = np.nanargmin(value)
        self._value = value[row]
        with np.errstate(all="ignore"):
            nuisance = loss.profile(y[row])
            best = {"parameters": space.name(values[row]), "neg_log_likelihood": float(loss.value(y[row], nuisance))}
        asked = {"stage": stage, "question": self._calibration.question(stage)}
        self._store.save_checkpoint(BEST, asked | best | {"nuisance": loss.nuisance.name(nuisance)})
        registry().manager.hook.calibra_best_found(stage=stage, **best)
