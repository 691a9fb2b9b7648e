"""The process in which a worker's tasks run, so that a crash or a hang costs one run."""

import os
import pickle
import signal
import socket
import subprocess
import sys
import traceback
from functools import lru_cache
from pathlib import Path
from typing import Any

from calibra.execution.environment import limit_threads
from calibra.execution.messages import Block, Channel, Fault, Reply, Run, Setup, with_log
from calibra.interfaces.errors import InputError

_load_function = lru_cache(maxsize=1)(pickle.loads)


def _start_guard(lifeline: int, scratch: Path) -> None:
    """When the worker dies its end of the pipe closes, and a shell ends this whole process group."""
    script = 'trap "" INT TERM HUP USR1; read _; rm -rf -- "$0"; kill -s KILL 0'
    subprocess.Popen(["sh", "-c", script, scratch], stdin=lifeline)
    os.close(lifeline)


def _fault(error: BaseException, doing: str) -> Fault:
    if isinstance(error, InputError):
        return Fault(str(error), bad_input=True)
    return Fault(f"A worker failed while {doing}:\n{''.join(traceback.format_exception(error)).rstrip()}")


def _load_model(setup: Setup, scratch: Path) -> Any:
    limit_threads(setup.threads)
    sys.path[:] = setup.path
    os.chdir(setup.folder)
    model = pickle.loads(setup.model)
    if model is not None:
        model.prepare(scratch)
    return model


def _run(model: Any, run: Run) -> Any:
    outcome = model.run(run.values, run.seed)
    return outcome._replace(message=with_log(outcome.message, 1)) if outcome.cause else outcome


def _run_block(block: Block) -> Any:
    import cloudpickle

    try:
        return cloudpickle.dumps(_load_function(block.function)(pickle.loads(block.payload)))
    except (Exception, SystemExit) as error:
        return _fault(error, "working on a block")


def serve(channel: Channel, scratch: Path) -> None:
    """Take a `Setup`, then lists of tasks, and reply to each task as it ends."""
    model = None
    while orders := channel.receive(wait=True):
        for order in orders:
            if isinstance(order, Setup):
                try:
                    model = _load_model(order, scratch)
                    channel.send(Reply(None, None))
                except (Exception, SystemExit) as error:
                    channel.send(Reply(None, _fault(error, "loading the simulator")))
                continue
            for task in order:
                if os.fstat(1).st_size:  # The log is to hold this task's lines alone.
                    os.ftruncate(1, 0)
                channel.send(Reply(task.id, _run(model, task) if isinstance(task, Run) else _run_block(task)))


if __name__ == "__main__":
    # A queue signals every process of a job, and it is for the master to decide what then ends.
    for number in (signal.SIGINT, signal.SIGUSR1):
        signal.signal(number, lambda *_: None)
    _start_guard(int(sys.argv[2]), Path(sys.argv[3]))
    connection = socket.socket(fileno=int(sys.argv[1]))
    connection.set_inheritable(False)
    serve(Channel(connection), Path(sys.argv[3]))
