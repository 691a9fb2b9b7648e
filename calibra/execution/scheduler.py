"""The master's one loop. It has a thread of its own, so results are stored while a stage computes."""

import heapq
import math
import os
import pickle
import sys
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import cloudpickle

from calibra.execution.local import Transport
from calibra.execution.messages import Block, Fault, Reply, Run, Setup, Task
from calibra.execution.model import Model
from calibra.interfaces.errors import InputError, StoppedError, StudyError
from calibra.interfaces.runs import Outcome
from calibra.study.stages import Execution

Commit = Callable[[list[tuple[int, Outcome, int]]], None]
"""Stores finished runs, each as its id, its outcome and its worker."""

_BUNDLE_SECONDS = 0.02
_LARGEST_BUNDLE = 256
_QUARANTINE = 1.0
"""Seconds for which a killed run is held back. If the job is told to stop meanwhile, the run was not at fault."""
_MOST_LOSSES = 3


class Scheduler:
    """Hands tasks to idle workers. Its methods are for the main thread, and `stop` for signal handlers."""

    def __init__(self, transport: Transport) -> None:
        self.workers = transport.workers
        self.settings = Execution()
        self.run_seconds = math.inf
        """A moving average of how long a run takes."""
        self._transport = transport
        self._commit: Commit = lambda runs: None
        self._queue: deque[Task] = deque()
        self._idle = list(range(self.workers))
        self._assigned: list[dict[int, Task]] = [{} for _ in range(self.workers)]
        self._failures: Counter[int | None] = Counter()
        self._killed: deque[tuple[float, Task, Outcome, int]] = deque()
        self._blocks: dict[int, bytes] = {}
        self._block_ids = count(-1, -1)
        self._submitted = self._completed = self._awaited = 0
        self._progress = threading.Event()
        self._stop: tuple[float, str] | None = None
        self._deadline = math.inf
        self._error: BaseException | None = None
        self._thread: threading.Thread | None = None
        self._halting = False

    def start(self, model: Model | None, settings: Execution, commit: Commit, time_limit: float | None = None) -> None:
        """Send the model to the workers, and start the loop."""
        self.settings, self._commit = settings, commit
        self._deadline = math.inf if time_limit is None else time.monotonic() + time_limit
        setup = Setup(sys.path, os.getcwd(), settings.threads, settings.timeout, _pickled(model))  # noqa: PTH109
        self._thread = threading.Thread(target=self._loop, args=[setup], daemon=True)
        self._thread.start()

    def halt(self) -> None:
        """End the loop. Nothing is committed after this."""
        self._halting = True
        if self._thread is not None:
            self._transport.wake()
            self._thread.join()

    def stop(self, reason: str, grace: float) -> None:
        """Start nothing more, and give the tasks under way this many seconds."""
        stop = time.monotonic() + grace, reason
        self._stop = min(self._stop or stop, stop)

    @property
    def stopping(self) -> bool:
        if self._stop is None and time.monotonic() > self._deadline:
            self.stop("the time limit", 0)
        return self._stop is not None

    @property
    def outstanding(self) -> int:
        """How many tasks are queued or under way."""
        return self._submitted - self._completed

    def submit(self, tasks: Sequence[Task]) -> None:
        self._submitted += len(tasks)
        self._queue.extend(tasks)
        self._transport.wake()

    def wait(self, outstanding: int = 0, meanwhile: Callable[[], None] = lambda: None) -> None:
        """Wait until this many tasks are outstanding at most. Raises if the job is to end."""
        self._awaited = outstanding
        while True:
            self._progress.clear()
            if self._error is not None:
                raise self._error
            reached = self.outstanding <= outstanding
            meanwhile()
            if self.stopping and self._stop:
                if len(self._idle) == self.workers or time.monotonic() > self._stop[0]:
                    raise StoppedError(f"Stopped by {self._stop[1]}.")
            elif reached:
                return
            self._progress.wait(0.1)

    def map(self, function: Callable[[Any], Any], payloads: Sequence[Any]) -> list[Any]:
        """The function's result for each payload, from the workers, in order."""
        pickled = _pickled(function)
        blocks = [Block(next(self._block_ids), pickled, _pickled(payload)) for payload in payloads]
        self.submit(blocks)
        for block in blocks:
            while block.id not in self._blocks:
                self.wait(max(self.outstanding - 1, 0))
        return [pickle.loads(self._blocks.pop(block.id)) for block in blocks]

    def _loop(self, setup: Setup) -> None:
        try:
            for worker in range(self.workers):
                self._transport.send(worker, setup)
            while not self._halting:
                self._dispatch()
                self._settle(self._transport.receive())
        except BaseException as error:
            self._error = error
            self._progress.set()

    def _dispatch(self) -> None:
        queue = self._queue
        while queue and self._idle and not self.stopping:
            # Short runs travel in bundles, which shrink near the queue's end so that all workers finish together.
            size = min(int(_BUNDLE_SECONDS / self.run_seconds), len(queue) // (2 * self.workers), _LARGEST_BUNDLE)
            bundle = [queue.popleft()]
            while len(bundle) < size and isinstance(bundle[0], Run) and isinstance(queue[0], Run):
                bundle.append(queue.popleft())
            worker = heapq.heappop(self._idle)  # The lowest, so that few runs at a time need few children.
            self._assigned[worker] = {task.id: task for task in bundle}
            self._transport.send(worker, bundle)

    def _settle(self, replies: list[tuple[int, Reply]]) -> None:
        ended: list[tuple[Task, Any, int]] = []
        fault = None
        for worker, (task_id, result) in replies:
            if isinstance(result, Fault):
                fault = (InputError if result.bad_input else StudyError)(result.message)
            elif task_id is None:
                self._failures[None] += 1
                if self._failures[None] > _MOST_LOSSES * self.workers and not self.stopping:
                    fault = StudyError(f"Workers keep being killed while they load the simulator. {result.message}")
            else:
                task = self._assigned[worker].pop(task_id)
                if isinstance(result, Outcome) and result.cause == "killed":
                    self._killed.append((time.monotonic() + _QUARANTINE, task, result, worker))
                else:
                    ended.append((task, result, worker))
        while self._killed and self._killed[0][0] < time.monotonic():
            ended.append(self._killed.popleft()[1:])
        self._finish([each for each in ended if self._stands(*each[:2])])
        for worker in {worker for worker, _ in replies if not self._assigned[worker]}.difference(self._idle):
            heapq.heappush(self._idle, worker)
        if fault is not None:
            raise fault

    def _stands(self, task: Task, result: Any) -> bool:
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

    def _finish(self, ended: list[tuple[Task, Any, int]]) -> None:
        if runs := [(task.id, outcome, worker) for task, outcome, worker in ended if isinstance(task, Run)]:
            self._commit(runs)
            latest = sum(outcome.seconds for _, outcome, _ in runs) / len(runs) + 1e-5
            self.run_seconds = latest if self.run_seconds == math.inf else 0.8 * self.run_seconds + 0.2 * latest
        self._blocks.update({task.id: result for task, result, _ in ended if isinstance(task, Block)})
        self._completed += len(ended)
        if ended and self.outstanding <= self._awaited:
            self._progress.set()


def _pickled(value: Any) -> bytes:
    try:
        return bytes(cloudpickle.dumps(value))
    except (pickle.PicklingError, TypeError) as error:
        raise InputError(
            f"The simulator or function cannot be sent to the workers: {error}. "
            "Open files, locks and connections inside it, or put it in a module."
        ) from None
