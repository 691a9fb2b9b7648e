"""Making runs durably: proposals are recorded, then dispatched, and each result is stored as it comes."""

import time
from collections import Counter, deque
from collections.abc import Iterable

import numpy as np

from calibra.execution.messages import Run
from calibra.execution.scheduler import Scheduler
from calibra.interfaces.errors import StudyError
from calibra.interfaces.runs import SEEDS, Outcome
from calibra.interfaces.values import Array, State
from calibra.plugins.registry import registry
from calibra.stages.pool import Readings
from calibra.store.table import Facts
from calibra.store.writer import Store
from calibra.study.calibration import Calibration

_EARLY_FAILURES = 12


class NoUsableRunError(StudyError):
    """Every run so far has failed."""


class RunSeeds:
    """Each run's seed, by id. The modulus is prime, so no two runs of a study share one."""

    def __init__(self, study_seed: int) -> None:
        self._stride, self._offset = np.random.default_rng(study_seed).integers(1, SEEDS, 2).tolist()

    def __getitem__(self, run: int) -> int:
        return int((self._offset + run * self._stride) % SEEDS)


class Ledger:
    """The link between the scheduler and the store, for one job."""

    def __init__(self, calibration: Calibration, store: Store, scheduler: Scheduler) -> None:
        self.calibration, self.store, self.scheduler = calibration, store, scheduler
        self.readings = Readings(calibration)
        self.next_run = store.next_run
        self._hooks = registry().manager.hook
        self._job = time.time()
        self._under_way: dict[int, tuple[Facts, Array]] = {}
        self._unannounced: deque[Facts] = deque()
        self._works = False
        self._earliest: list[int] = []
        self.seeds = RunSeeds(calibration.study.seed)
        if store.damaged:  # A stage may have counted on a run that is lost.
            self._reopen_stages()

    def dispatch(self, runs: Iterable[tuple[Facts, Array]]) -> None:
        """Start runs, each given as what is known of it and the values of the study's free parameters."""
        tasks = []
        for facts, values in runs:
            self._under_way[facts.run] = facts, values
            tasks.append(Run(facts.run, facts.seed, values.tolist()))
        self._earliest += [task.id for task in tasks[: _EARLY_FAILURES - len(self._earliest)]]
        self.scheduler.submit(tasks)

    def commit(self, finished: list[tuple[int, Outcome, int]]) -> None:
        """Store finished runs. The scheduler's thread calls this."""
        proposals = [self._under_way.pop(run) for run, _, _ in finished]
        wiring = self.calibration.wiring
        inputs = wiring.flatten(np.array([values for _, values in proposals]))
        timeout, now = self.scheduler.settings.timeout or np.inf, time.time()
        rows = []
        for (facts, _), own_inputs, (_, outcome, worker) in zip(proposals, inputs, finished, strict=True):
            facts = facts._replace(
                cause=outcome.cause,
                message=outcome.message,
                stochastic=outcome.stochastic,
                seconds=outcome.seconds,
                timeout=timeout,
                finished=now,
                job=self._job,
                worker=worker,
                workers=self.scheduler.workers,
            )
            rows.append((facts, wiring.layout, own_inputs, outcome.layout, outcome.values))
        self.store.add_runs(rows)
        self._unannounced.extend(row[0] for row in rows)

    def wait(self, outstanding: int = 0) -> None:
        """Wait until this many runs are unfinished at most."""
        self.scheduler.wait(outstanding, self._announce)

    def _announce(self) -> None:
        if not self._unannounced:
            return
        for _ in range(len(self._unannounced)):
            facts = self._unannounced.popleft()
            self._hooks.calibra_run_finished(stage=facts.stage, run=facts.run, cause=facts.cause or None)
        self.check_that_runs_work(_EARLY_FAILURES)

    def check_that_runs_work(self, enough: int = 1) -> None:
        """Raise if this job has made `enough` runs and still the study can use none, or never will."""
        if self._works:
            return
        # Among many workers the quick failures come first, which says nothing of the runs that are under way.
        earliest_ended = all(run in self.store.row for run in self._earliest)
        runs, readings = self.store.runs, self.readings
        readings.update(runs)
        self._works = bool((readings.matches & readings.valid).any())
        rows = np.flatnonzero(runs.facts["job"] == self._job)
        if self._works or not len(rows):
            return
        judged = len(rows) >= enough and earliest_ended
        for row in rows[runs.ok[rows]]:
            for gap in readings.reader(runs).gaps(runs.outputs[row], runs.returned[row]):
                if gap.certain or judged:
                    raise self.calibration.missing(gap)
        if judged:
            raise NoUsableRunError(self._explain_failures(rows.tolist()))

    def _explain_failures(self, rows: list[int]) -> str:
        runs = self.store.runs
        cause, times = Counter(runs.facts["cause"][rows]).most_common(1)[0]
        row = next(row for row in rows if runs.facts["cause"][row] == cause)
        values = self.calibration.space.name(self.readings.values[row])
        at = ", ".join(f"{name} = {value:.6g}" for name, value in values.items())
        message = runs.facts["message"][row]
        if not cause:
            outputs = self.readings.reader(runs).read_alike(runs.outputs[[row]], runs.returned[row])[0]
            with np.errstate(all="ignore"):
                y = (self.calibration.loss or self.calibration.study.likelihood).transform(outputs)
            cell = int(np.isfinite(y).argmin())
            message = f"{self.readings.cells[cell]} is {outputs[cell]:g}, which the likelihood cannot use."
        return (
            f"The first {len(rows)} runs all failed, {times} of them like this one, at {at or 'the fixed values'}:\n\n"
            f"{message}\n\nMend the simulator, or narrow the bounds to where it works. calibra simulate tries one run."
        )

    def reopen_timeouts(self) -> None:
        """Run again those that timed out under a lower limit than the present one."""
        runs = self.store.runs
        limit = self.scheduler.settings.timeout or np.inf
        due = (runs.facts["cause"] == "timeout") & (runs.facts["timeout"] < limit)
        if not due.any():
            return
        self.readings.update(runs)
        rows = np.flatnonzero(due & self.readings.matches[: len(runs)])
        if len(rows):
            self._reopen_stages()
            self._hooks.calibra_message(text=f"Running again {len(rows)} runs that timed out under a lower limit.")
            self.dispatch((Facts(*runs.facts[row].tolist()), self.readings.values[row]) for row in rows)
            self.scheduler.wait()
            self._unannounced.clear()
            self.readings = Readings(self.calibration)

    def _reopen_stages(self) -> None:
        """Have every stage start afresh from the stored runs."""
        self.store.save_checkpoint("reopened", {"times": self.reopenings + 1})

    @property
    def reopenings(self) -> int:
        return int((self.store.checkpoint("reopened") or {"times": 0})["times"])


class Line:
    """One line of a stage's work: numbered proposals, and the state of whatever makes them."""

    def __init__(self, ledger: Ledger, template: Facts, epoch: str, horizon: int) -> None:
        self._ledger, self._template, self._epoch = ledger, template, epoch
        self._name = f"{template.stage}/{template.line}"
        saved = ledger.store.checkpoint(self._name) or {}
        saved = saved if saved.get("epoch") == epoch else {}
        self.state: State | None = saved.get("state")
        self.finished: bool = saved.get("finished", False)
        self.horizon: int = saved.get("horizon", horizon)
        """The runs that this line can know of have ids below this."""
        self.asked: int = saved.get("asked", 0)
        self.made: int = saved.get("made", 0)
        self.repeats: list[list[int]] = saved.get("repeats", [])
        """[ticket, run] for each proposal that an earlier run answered."""
        self.waiting: dict[int, tuple[int, Array]] = {}
        """By ticket: the run and the values of each proposal that has not been collected."""
        if saved:
            proposals = zip(saved["runs"].tolist(), saved["values"], strict=True)
            self.waiting = dict(zip(saved["tickets"].tolist(), proposals, strict=True))
            repeated = {ticket for ticket, _ in self.repeats}
            stored = ledger.store.row
            self._dispatch(t for t, (run, _) in self.waiting.items() if run not in stored and t not in repeated)

    def propose(self, values: Array, state: State, known: dict[bytes, int] | None = None) -> None:
        """Record proposals with the state that made them, then start them. `known` runs are not made again."""
        new = []
        for ticket, own in enumerate(values, self.asked):
            run = self._ledger.next_run if known is None else known.setdefault(own.tobytes(), self._ledger.next_run)
            if run == self._ledger.next_run:
                self._ledger.next_run += 1
                new.append(ticket)
            else:
                self.repeats.append([ticket, run])
            self.waiting[ticket] = run, own
        self.asked += len(values)
        self.made += len(new)
        self.horizon = self._ledger.next_run if new else self.horizon
        self.save(state)
        self._dispatch(new)

    def save(self, state: State, *, finished: bool = False) -> None:
        self.state, self.finished = state, finished
        self._ledger.store.save_checkpoint(
            self._name,
            {name: getattr(self, name) for name in ("state", "finished", "horizon", "asked", "made", "repeats")}
            | {
                "epoch": self._epoch,
                "tickets": np.array(list(self.waiting), dtype=np.int64),
                "runs": np.array([run for run, _ in self.waiting.values()], dtype=np.int64),
                "values": np.array([values for _, values in self.waiting.values()], dtype=float),
            },
        )

    def _dispatch(self, tickets: Iterable[int]) -> None:
        ledger, template = self._ledger, self._template
        proposals = ((ticket, *self.waiting[ticket]) for ticket in tickets)
        ledger.dispatch(
            (template._replace(run=run, seed=ledger.seeds[run], ticket=ticket), values)
            for ticket, run, values in proposals
        )

    def collect(self, outstanding: int = 0) -> dict[int, int]:
        """Wait until this many runs are unfinished at most, and give the run of each ticket that is done."""
        self._ledger.wait(outstanding)
        stored = self._ledger.store.runs
        rows = self._ledger.store.row
        done = {ticket: run for ticket, (run, _) in self.waiting.items() if rows.get(run, len(stored)) < len(stored)}
        for ticket in done:
            del self.waiting[ticket]
        return done
