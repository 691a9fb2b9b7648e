"""A worker: it keeps a child process, hands it tasks, and replaces it when it dies or hangs."""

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
from calibra.execution.messages import Block, Channel, Death, Fault, Function, Order, Reply, Run, Setup, Task, with_log
from calibra.execution.sweep import sweep
from calibra.execution.watch import Watch
from calibra.interfaces.exits import KILLED, explain_exit

_LONGEST_GATHERING = 0.004
_MOST_FATAL_CALLS = 100


class _Child:
    """The leader of a session, which ends when this process does."""

    def __init__(self) -> None:
        self.scratch = tempfile.mkdtemp(prefix="calibra-")
        self.log = (Path(self.scratch) / "log").open("a+b", buffering=0)
        self.watch = Watch(self.scratch)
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
    def on_blocks(self) -> bool:
        return bool(self._tasks) and isinstance(self._tasks[0], Block)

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
        elif child.ready and (limit := self._setup and self._setup.timeout) and self._elapsed(child) > limit:
            replies += self._replace(child, "timeout", f"No result came within {limit:g} s.")
        return replies

    def _elapsed(self, child: _Child) -> float:
        """How long the simulator has been at its present run, or its present call in a block."""
        if self._tasks and isinstance(self._tasks[0], Run):
            return time.monotonic() - self._started
        return time.monotonic() - call[0] if self._tasks and (call := child.watch.read()) else 0.0

    def _replace(self, child: _Child, cause: str, message: str) -> list[Reply]:
        """Put the loss of a child down to the call or task that it was on, and give the other tasks back."""
        death, seconds = Death(cause, with_log(message, child.log.fileno())), time.monotonic() - self._started
        tasks, call = list(self._tasks), child.watch.read()
        self.close()
        # A kill from outside may be the job's end, and says nothing of the call.
        if call and cause != KILLED and isinstance(block := tasks[0], Block) and len(block.fatal) < _MOST_FATAL_CALLS:
            self.take([block._replace(fatal=(*block.fatal, call[1])), *tasks[1:]])
            return []
        unstarted = [task.id for task in tasks]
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
