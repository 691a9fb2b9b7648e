"""The process in which a worker's tasks run, so that a crash or a hang costs one run."""

import os
import pickle
import shutil
import signal
import socket
import subprocess
import sys
import time
import traceback
from functools import lru_cache
from typing import Any

from calibra.execution.environment import SCRATCH, limit_threads
from calibra.execution.messages import Block, Channel, Fault, Function, Run, Setup, Task, with_log
from calibra.execution.watch import Watch, current_watch
from calibra.interfaces.errors import InputError, StudyError

_LONGEST_BUNDLE = 0.25
"""Seconds after which a bundle's remaining tasks go back: they are not the short ones that they were taken for."""
_LEAST_ROOM = 2**20
_load_function = lru_cache(maxsize=1)(pickle.loads)


def _start_guard(lifeline: int) -> None:
    """When the worker dies its end of the pipe closes, and a waiting shell sweeps this session away."""
    sweep = [sys.executable, "-P", "-m", "calibra.execution.sweep", os.environ[SCRATCH]]
    subprocess.Popen(["sh", "-c", 'trap "" INT TERM HUP USR1; read _; exec "$@"', "guard", *sweep], stdin=lifeline)
    os.close(lifeline)


def _fault(error: BaseException, doing: str) -> Fault:
    if isinstance(error, InputError | StudyError):
        return Fault(str(error), bad_input=isinstance(error, InputError))
    trace = "".join(traceback.format_exception(error)).rstrip()
    return Fault(f"A worker on {socket.gethostname()} failed while {doing}:\n{trace}")


class _Server:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._model: Any = None
        self._function = b""
        self._watch = Watch(os.environ[SCRATCH])

    def serve(self) -> None:
        """Take a `Setup`, then lists of tasks, and reply to each task as it ends."""
        while orders := self._channel.receive(wait=True):
            for order in orders:
                if isinstance(order, Setup):
                    self._channel.send((None, self._load(order), 0.0))
                elif isinstance(order, Function):
                    self._function = order.pickled
                else:
                    self._work_through(order)

    def _load(self, setup: Setup) -> Fault | None:
        try:
            limit_threads(setup.threads)
            sys.path[:] = setup.path
            os.chdir(setup.folder)
            self._model = pickle.loads(setup.model)
            if self._model is not None:
                self._check_files(setup.files)
                self._model.prepare()
        except (Exception, SystemExit) as error:
            return _fault(error, "loading the simulator")
        return None

    def _check_files(self, expected: dict[str, str]) -> None:
        """A child that starts late in a job would load a file that has been edited since."""
        for part, digest in self._model.files().items() if expected else ():
            if expected.get(part, digest) != digest:
                raise StudyError(f"The simulator's {part} changed while the study ran. Restore it, and run again.")

    def _work_through(self, bundle: list[Task]) -> None:
        deadline = time.perf_counter() + _LONGEST_BUNDLE
        for task in bundle:
            started, result = time.perf_counter(), None
            if started < deadline or task is bundle[0]:
                if os.lseek(1, 0, os.SEEK_END):  # The log is to hold this task's lines alone.
                    os.ftruncate(1, 0)
                result = self._run(task) if isinstance(task, Run) else self._run_block(task)
            self._channel.send((task.id, result, time.perf_counter() - started))

    def _run(self, run: Run) -> Any:
        try:
            layout, values, cause, message, *rest = self._model.run(run.values, run.seed)
        except StudyError as error:
            return Fault(str(error))
        if cause and shutil.disk_usage(os.environ[SCRATCH]).free < _LEAST_ROOM:
            place = f"{os.path.dirname(os.environ[SCRATCH])} on {socket.gethostname()}"  # noqa: PTH120
            return Fault(f"{place} is full, so runs fail. Make room, or set TMPDIR to another folder, and run again.")
        return layout, values.tobytes(), cause, with_log(message, 1) if cause else message, *rest

    def _run_block(self, block: Block) -> Any:
        import cloudpickle

        self._watch.fatal = block.fatal
        watching = current_watch.set(self._watch)
        try:
            return cloudpickle.dumps(_load_function(self._function)(pickle.loads(block.payload)))
        except (Exception, SystemExit) as error:
            return _fault(error, "working on a block")
        finally:
            current_watch.reset(watching)


if __name__ == "__main__":
    # A queue signals every process of a job, and it is for the master to decide what then ends.
    for number in (signal.SIGINT, signal.SIGUSR1):
        signal.signal(number, lambda *_: None)
    _start_guard(int(sys.argv[2]))
    connection = socket.socket(fileno=int(sys.argv[1]))
    connection.set_inheritable(False)
    _Server(Channel(connection)).serve()
