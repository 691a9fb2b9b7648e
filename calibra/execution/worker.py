"""A worker: it keeps a child process, hands it tasks, and replaces it when it dies or hangs."""

import math
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from calibra.execution.environment import SCRATCH, child_environment
from calibra.execution.messages import Channel, Death, Fault, Function, Order, Reply, Run, Setup, Task, with_log
from calibra.execution.sweep import sweep
from calibra.interfaces.exits import KILLED, explain_exit

_LONGEST_GATHERING = 0.004


class _Child:
    """The leader of a session, which ends when this process does."""

    def __init__(self) -> None:
        self.scratch = tempfile.mkdtemp(prefix="calibra-")
        self.log = (Path(self.scratch) / "log").open("a+b", buffering=0)
        ours, theirs = socket.socketpair()
        lifeline, self._lifeline = os.pipe()
        descriptors = theirs.fileno(), lifeline
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", "calibra.execution.child", *map(str, descriptors)],
                stdin=subprocess.DEVNULL,
                stdout=self.log,
                stderr=self.log,
                pass_fds=descriptors,
                env=child_environment() | {SCRATCH: self.scratch},
                start_new_session=True,
            )
        os.close(lifeline)
        self.channel = Channel(ours)
        self.ready = False
        self.function: Function | None = None

    def send(self, order: Order) -> None:
        with suppress(ConnectionError):  # It has died, which the next look at it will show.
            self.channel.send(order)

    def release(self) -> None:
        self.process.wait()
        os.close(self._lifeline)
        self.channel.socket.close()
        self.log.close()


class Worker:
    """Works through its tasks in order. No method waits for a task."""

    def __init__(self) -> None:
        self._child: _Child | None = None
        self._setup: Setup | None = None
        self._function: Function | None = None
        self._tasks: deque[Task] = deque()
        self._started = self._latest_seconds = 0.0

    @property
    def busy(self) -> bool:
        return bool(self._tasks)

    @property
    def descriptor(self) -> int | None:
        """What becomes readable when there is something to collect."""
        return self._child.channel.socket.fileno() if self._child else None

    @property
    def gathering(self) -> float:
        """Seconds for which its replies may be left to gather, since a bundle will keep it busy for longer."""
        return min(0.5 * self._latest_seconds * (len(self._tasks) - 1), _LONGEST_GATHERING) if self._tasks else 0.0

    def start(self) -> None:
        """Start the child, if there is none, ahead of its first task."""
        if self._child is None:
            self._child = _Child()
            if self._setup is not None:
                self._child.send(self._setup)

    def take(self, order: Order) -> None:
        """Take the one setup, or while idle a function or some tasks."""
        if isinstance(order, Setup):
            self._setup = order
            if self._child is not None:
                self._child.send(order)
        elif isinstance(order, Function):
            self._function = order
        else:
            if self._child is not None and self._child.ready and self._child.process.poll() is not None:
                self.close()  # It died while idle, which is no fault of these tasks.
            self._tasks.extend(order)
            self._proceed()

    def _proceed(self) -> None:
        if not self._tasks:
            return
        self.start()
        if (child := self._child) is not None and child.ready:
            if self._function is not None and child.function is not self._function:
                child.function = self._function
                child.send(self._function)
            child.send(list(self._tasks))
            self._started = time.monotonic()

    def collect(self) -> list[Reply]:
        """The replies to the tasks that have ended, one way or another."""
        child = self._child
        if child is None:
            return []
        exited = child.process.poll() is not None
        replies: list[Reply] = []
        for reply in child.channel.receive(wait=False):
            if reply[0] is not None:
                self._tasks.popleft()
                self._started, self._latest_seconds = time.monotonic(), reply[2]
                replies.append(reply)
            elif isinstance(reply[1], Fault):
                self.close()
                return [reply]
            else:
                child.ready = True
                self._proceed()
        if exited or child.channel.closed:
            with suppress(subprocess.TimeoutExpired):
                child.process.wait(1)
            code = child.process.returncode
            replies += self._replace(child, *explain_exit("The process", -signal.SIGKILL if code is None else code))
        elif child.ready and time.monotonic() - self._started > self._timeout:
            replies += self._replace(child, "timeout", f"No result came within {self._timeout:g} s.")
        return replies

    @property
    def _timeout(self) -> float:
        """How long the task under way may take. A block holds many evaluations, and has no limit."""
        limit = self._setup.timeout if self._setup and self._tasks and isinstance(self._tasks[0], Run) else None
        return limit or math.inf

    def _replace(self, child: _Child, cause: str, message: str) -> list[Reply]:
        """Put the loss of a child down to the task that it was on, and give the rest back."""
        death, seconds = Death(cause, with_log(message, child.log.fileno())), time.monotonic() - self._started
        unstarted = [task.id for task in self._tasks]
        self.close()
        if not unstarted:
            return []
        if not child.ready and cause != KILLED:
            where = socket.gethostname()
            return [(None, Fault(f"A worker on {where} died while loading the simulator. {death.message}"), 0.0)]
        # A child that was killed while it loaded has not touched the task.
        blamed = unstarted.pop(0) if child.ready else None
        return [(blamed, death, seconds), *((task, None, 0.0) for task in unstarted)]

    def close(self) -> None:
        """Abandon the tasks, and leave no process behind."""
        self.close_all([self])

    @staticmethod
    def close_all(workers: Iterable["Worker"]) -> None:
        """Close these, with one search of the machine's processes."""
        children = []
        for worker in workers:
            worker._tasks.clear()
            children += [worker._child] if worker._child else []
            worker._child = None
        if children:
            sweep({child.process.pid: child.scratch for child in children})
        for child in children:
            child.release()
