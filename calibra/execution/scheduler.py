"""The master's one loop. It has a thread of its own, so results are stored while a stage computes."""

import heapq
import math
import pickle
import sys
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from calibra.core.errors import InputError, StoppedError, StudyError
from calibra.core.exits import KILLED
from calibra.core.runs import Outcome
from calibra.execution.local import Transport
from calibra.execution.messages import Block, Death, Fault, Function, Reply, Run, Setup, Task
from calibra.execution.model import WiredSimulator, failure
from calibra.execution.pickling import pickled
from calibra.study.execution import Execution

Commit = Callable[[list[tuple[int, Outcome, int]]], None]
"""Stores finished runs, each as its id, its outcome and its worker."""

_BUNDLE_SECONDS = 0.04
_LARGEST_BUNDLE = 256
_QUARANTINE = 1.0
"""Seconds for which a killed run is held back. If the job is told to stop meanwhile, the run was not at fault."""
_LONG_RUN = 20 * _QUARANTINE
"""Any failure after this long is held back too, at little cost: a signal may have reached its subprocess first."""
_PATIENCE = 1.0
"""Seconds after which a stage that computes, and so has not seen a stop, is interrupted."""
_MOST_LOSSES = 3
_TIME_LIMIT = "the time limit"


class _Ended(NamedTuple):
    task: Task
    result: Outcome | bytes
    worker: int
    seconds: float


class Scheduler:
    """Hands tasks to idle workers. Its methods are for the main thread, and `stop` for signal handlers."""

    def __init__(self, transport: Transport, interrupt: Callable[[], None] = lambda: None) -> None:
        """The loop calls `interrupt` once, when a stop is `overdue`."""
        self.workers = transport.workers
        self.settings = Execution()
        self._transport = transport
        self._interrupt: Callable[[], None] | None = interrupt
        self._commit: Commit = lambda runs: None
        self._seconds: dict[type[Task], float] = {Run: math.inf, Block: math.inf}
        self._queue: deque[Task] = deque()
        self._idle = list(range(self.workers))
        self._assigned: list[dict[int, Task]] = [{} for _ in range(self.workers)]
        self._failures: Counter[int | None] = Counter()
        self._killed: deque[tuple[float, _Ended]] = deque()
        self._function = Function(b"")
        self._function_at = [self._function] * self.workers
        self._blocks: dict[int, bytes] = {}
        self._block_ids = count(-1, -1)
        self._submitted = self._completed = self._awaited = 0
        self._progress = threading.Event()
        self._stop: tuple[float, str] | None = None
        self._deadline = math.inf
        self._error: BaseException | None = None
        self._thread: threading.Thread | None = None
        self._halting = False

    def start(
        self, model: WiredSimulator | None, settings: Execution, commit: Commit, time_limit: float | None = None
    ) -> None:
        """Send the model to the workers, and start the loop."""
        self.settings, self._commit = settings, commit
        self._deadline = math.inf if time_limit is None else time.monotonic() + time_limit
        files = model.files() if model else {}
        setup = Setup(sys.path, str(Path.cwd()), settings.threads, settings.timeout, pickled(model), files)
        self._thread = threading.Thread(target=self._loop, args=[setup], daemon=True)
        self._thread.start()

    def halt(self) -> None:
        """End the loop. Nothing is committed after this."""
        self._halting = True
        if self._thread is not None:
            self._transport.wake()
            self._thread.join()
        self._commit = lambda runs: None  # It would keep every run in memory for as long as the job lasts.

    def stop(self, reason: str, grace: float) -> None:
        """Start nothing more, and give the tasks under way this many seconds."""
        stop = time.monotonic() + grace, reason
        self._stop = min(self._stop or stop, stop)

    @property
    def stopping(self) -> bool:
        if self._stop is None and time.monotonic() > self._deadline:
            self.stop(_TIME_LIMIT, 0)
        return self._stop is not None

    @property
    def out_of_time(self) -> bool:
        """Whether it is the time limit that stops the job."""
        return self._stop is not None and self._stop[1] == _TIME_LIMIT

    @property
    def overdue(self) -> bool:
        """Whether the main thread should have halted by now."""
        return not self._halting and self._stop is not None and time.monotonic() > self._stop[0] + _PATIENCE

    @property
    def stopped(self) -> StoppedError:
        """The error that ends a job which is `stopping`."""
        return StoppedError(f"Stopped by {self._stop[1] if self._stop else 'SIGINT'}.")

    @property
    def run_seconds(self) -> float:
        """A moving average of how long a run takes; infinite before the first."""
        return self._seconds[Run]

    @property
    def outstanding(self) -> int:
        """How many tasks are queued or under way."""
        return self._submitted - self._completed

    def submit(self, tasks: Sequence[Task], *, first: bool = False) -> None:
        self._submitted += len(tasks)
        (self._queue.extendleft if first else self._queue.extend)(tasks)
        self._transport.wake()

    def wait(self, outstanding: int = 0, until: Callable[[], bool] = lambda: False) -> None:
        """Wait until this many tasks are outstanding at most, or `until` says so. Raises if the job is to end."""
        self._awaited = outstanding
        while True:
            self._progress.clear()
            if self._error is not None:
                raise self._error
            reached = self.outstanding <= outstanding
            reached |= until()
            if self.stopping and self._stop:
                if len(self._idle) == self.workers or time.monotonic() > min(self._stop[0], self._deadline):
                    raise self.stopped
            elif reached:
                return
            self._progress.wait(0.1)

    def map(self, function: Callable[[Any], Any], payloads: Sequence[Any]) -> list[Any]:
        """The function's result for each payload, from the workers, in order."""
        if (latest := Function(pickled(function))) != self._function:
            self._function = latest
        blocks = [Block(next(self._block_ids), pickled(payload)) for payload in payloads]
        self.submit(blocks)
        while len(self._blocks) < len(blocks):
            # Runs may be outstanding too, and end first.
            self.wait(max(self.outstanding - max(len(blocks) - len(self._blocks), 0), 0))
        return [pickle.loads(self._blocks.pop(block.id)) for block in blocks]

    def _loop(self, setup: Setup) -> None:
        try:
            for worker in range(self.workers):
                self._transport.send(worker, setup)
            while not self._halting:
                self._dispatch()
                self._settle(self._transport.receive())
                if self.stopping and self.overdue and self._interrupt:
                    interrupt, self._interrupt = self._interrupt, None
                    interrupt()
        except BaseException as error:
            self._error = error
            self._progress.set()

    def _dispatch(self) -> None:
        queue = self._queue
        while queue and self._idle and not self.stopping:
            kind = type(queue[0])
            # Short tasks travel in bundles, which shrink near the queue's end so that all workers finish together.
            share = len(queue) // (2 * self.workers)
            size = min(int(_BUNDLE_SECONDS / self._seconds[kind]), share, _LARGEST_BUNDLE)
            bundle = [queue.popleft()]
            while len(bundle) < size and type(queue[0]) is kind:
                bundle.append(queue.popleft())
            worker = heapq.heappop(self._idle)  # The lowest, so that few runs at a time need few children.
            self._assigned[worker] = {task.id: task for task in bundle}
            if kind is Block and self._function_at[worker] is not self._function:
                self._function_at[worker] = self._function
                self._transport.send(worker, self._function)
            self._transport.send(worker, bundle)

    def _settle(self, replies: list[tuple[int, Reply]]) -> None:
        ended: list[_Ended] = []
        given_back: list[Task] = []
        fault = None
        for worker, (task_id, result, seconds) in replies:
            if isinstance(result, Fault):
                fault = (InputError if result.bad_input else StudyError)(result.message)
            elif task_id is None:
                self._failures[None] += 1
                if self._failures[None] > _MOST_LOSSES * self.workers and not self.stopping:
                    fault = StudyError(f"Workers keep being killed while they load the simulator. {result.message}")
            elif result is None:
                given_back.append(self._assigned[worker].pop(task_id))
            else:
                one = _Ended(self._assigned[worker].pop(task_id), _decoded(result, seconds), worker, seconds)
                cause = one.result.cause if isinstance(one.result, Outcome) else ""
                if cause == KILLED or (cause and seconds > _LONG_RUN):
                    self._killed.append((time.monotonic() + _QUARANTINE, one))
                else:
                    ended.append(one)
        self._queue.extendleft(reversed(given_back))
        while self._killed and self._killed[0][0] < time.monotonic():
            ended.append(self._killed.popleft()[1])
        self._finish([each for each in ended if self._stands(each.task, each.result)])
        for worker in {worker for worker, _ in replies if not self._assigned[worker]}.difference(self._idle):
            heapq.heappush(self._idle, worker)
        if fault is not None:
            raise fault

    def _stands(self, task: Task, result: Outcome | bytes) -> bool:
        """Whether this is the task's last attempt. If not, queue it again."""
        if not (isinstance(result, Outcome) and result.cause):
            return True
        if self.stopping:  # The signal may have reached the simulator too.
            return False
        self._failures[task.id] += 1
        if self._failures[task.id] <= (self.settings.retries if isinstance(task, Run) else _MOST_LOSSES - 1):
            self._queue.appendleft(task)
            return False
        if isinstance(task, Block):
            raise StudyError(f"A block of work ended its process {_MOST_LOSSES} times. {result.message}")
        del self._failures[task.id]
        return True

    def _finish(self, ended: list[_Ended]) -> None:
        if not ended:
            return
        if runs := [(task.id, result, worker) for task, result, worker, _ in ended if isinstance(result, Outcome)]:
            self._commit(runs)
        for task, result, _, seconds in ended:
            usual = self._seconds[type(task)]
            self._seconds[type(task)] = 1e-6 + (seconds if usual == math.inf else 0.9 * usual + 0.1 * seconds)
            if isinstance(result, bytes):
                self._blocks[task.id] = result
        self._completed += len(ended)
        if self.outstanding <= self._awaited:
            self._progress.set()


def _decoded(result: Any, seconds: float) -> Outcome | bytes:
    if isinstance(result, bytes):
        return result
    if isinstance(result, Death):
        return failure(result.cause, result.message, seconds)
    return Outcome(result[0], np.frombuffer(result[1]), *result[2:])
