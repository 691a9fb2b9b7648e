"""A worker: it keeps a child process, hands it tasks, and replaces it when it dies or hangs."""

import math
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

import psutil

from calibra.execution.environment import child_environment
from calibra.execution.messages import Channel, Fault, Reply, Run, Setup, Task, with_log
from calibra.execution.model import failure


class _Child:
    """The leader of a process group, which ends when this process does."""

    def __init__(self) -> None:
        self._scratch = tempfile.mkdtemp(prefix="calibra-")
        self.log = (Path(self._scratch) / "log").open("a+b", buffering=0)
        ours, theirs = socket.socketpair()
        lifeline, self._lifeline = os.pipe()
        descriptors = theirs.fileno(), lifeline
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", "calibra.execution.child", *map(str, descriptors), self._scratch],
                stdin=subprocess.DEVNULL,
                stdout=self.log,
                stderr=self.log,
                pass_fds=descriptors,
                env=child_environment(),
                start_new_session=True,
            )
        os.close(lifeline)
        self.channel = Channel(ours)
        self.ready = False

    def send(self, order: Setup | list[Task]) -> None:
        with suppress(ConnectionError):  # It has died, which the next look at it will show.
            self.channel.send(order)

    def end(self) -> None:
        descendants = []
        if self.process.poll() is None:
            with suppress(psutil.Error):  # Some, such as a nested mpiexec's ranks, have left the group.
                descendants = psutil.Process(self.process.pid).children(recursive=True)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        for process in descendants:
            with suppress(psutil.Error):
                process.kill()
        self.process.wait()
        os.close(self._lifeline)
        self.channel.socket.close()
        self.log.close()
        shutil.rmtree(self._scratch, ignore_errors=True)


def _ending(code: int) -> tuple[str, str]:
    """The cause and description of a child's death."""
    if code >= 0:
        return f"exit code {code}", f"The process exited with code {code}."
    cause = "killed" if -code in (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP) else "crash"
    hint = " It may have run out of memory." if -code == signal.SIGKILL else ""
    return cause, f"The process was ended by signal {-code} ({signal.strsignal(-code)}).{hint}"


class Worker:
    """Works through its tasks in order. No method waits for a task."""

    def __init__(self) -> None:
        self._child: _Child | None = None
        self._setup: Setup | None = None
        self._tasks: deque[Task] = deque()
        self._started = 0.0

    @property
    def busy(self) -> bool:
        return bool(self._tasks)

    @property
    def descriptor(self) -> int | None:
        """What becomes readable when there is something to collect."""
        return self._child.channel.socket.fileno() if self._child else None

    def start(self) -> None:
        """Start the child, if there is none, ahead of its first task."""
        if self._child is None:
            self._child = _Child()
            if self._setup is not None:
                self._child.send(self._setup)

    def take(self, order: Setup | list[Task]) -> None:
        """Take the one setup, or while idle some tasks."""
        if isinstance(order, Setup):
            self._setup = order
            if self._child is not None:
                self._child.send(order)
            return
        if self._child is not None and self._child.ready and self._child.process.poll() is not None:
            self.close()  # It died while idle, which is no fault of these tasks.
        self._tasks.extend(order)
        self._proceed()

    def _proceed(self) -> None:
        if self._tasks:
            self.start()
            if self._child is not None and self._child.ready:
                self._child.send(list(self._tasks))
                self._started = time.monotonic()

    def collect(self) -> list[Reply]:
        """The replies to the tasks that have ended, one way or another."""
        child = self._child
        if child is None:
            return []
        exited = child.process.poll() is not None
        replies = []
        for task, result in child.channel.receive(wait=False):
            if task is not None:
                self._tasks.popleft()
                self._started = time.monotonic()
                replies.append(Reply(task, result))
            elif isinstance(result, Fault):
                self.close()
                return [Reply(None, result)]
            else:
                child.ready = True
                self._proceed()
        if exited or child.channel.closed:
            with suppress(subprocess.TimeoutExpired):
                child.process.wait(1)
            replies += self._replace(child, *_ending(child.process.returncode or 0))
        elif child.ready and time.monotonic() - self._started > self._timeout:
            replies += self._replace(child, "timeout", f"No result came within {self._timeout:g} s.")
        return replies

    @property
    def _timeout(self) -> float:
        """How long the task under way may take. A block holds many evaluations, and has no limit."""
        limit = self._setup.timeout if self._setup and self._tasks and isinstance(self._tasks[0], Run) else None
        return limit or math.inf

    def _replace(self, child: _Child, cause: str, message: str) -> list[Reply]:
        """Put the loss of a child down to the task that it was on, and go on with the rest."""
        outcome = failure(cause, with_log(message, child.log.fileno()), time.monotonic() - self._started)
        child.end()
        self._child = None
        if not self._tasks:
            return []
        if not child.ready and cause != "killed":
            self._tasks.clear()
            return [Reply(None, Fault(f"A worker died while loading the simulator. {outcome.message}"))]
        # A child that was killed while it loaded has not touched the task.
        replies = [Reply(self._tasks.popleft().id, outcome) if child.ready else Reply(None, outcome)]
        self._proceed()
        return replies

    def close(self) -> None:
        """Abandon the tasks, and leave no process behind."""
        self._tasks.clear()
        if self._child is not None:
            self._child.end()
            self._child = None
