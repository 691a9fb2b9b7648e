"""A job: this process's part in it, its workers, and the signals that stop it."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import psutil

from calibra.execution import mpi
from calibra.execution.environment import launched_rank, under_launcher
from calibra.execution.local import LocalTransport, Transport
from calibra.execution.scheduler import Scheduler
from calibra.execution.worker import Worker

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)


def available_cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else psutil.cpu_count() or 1


@contextmanager
def _on_stop_signals(handler: Callable[[signal.Signals], None]) -> Iterator[None]:
    with ExitStack() as restore:
        for each in _STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ():
            earlier = signal.signal(each, lambda number, _: handler(signal.Signals(number)))
            restore.callback(signal.signal, each, signal.SIG_DFL if earlier is None else earlier)
        yield


class Job:
    """The master's side of a job."""

    def __init__(self, transport: Transport | None, cleanup: ExitStack) -> None:
        self._transport, self._cleanup = transport, cleanup
        self._scheduler: Scheduler | None = None
        self._signals: list[signal.Signals] = []

    @property
    def uses_mpi(self) -> bool:
        return isinstance(self._transport, mpi.MpiTransport)

    def scheduler(self, local_workers: int) -> Scheduler:
        """The job's one scheduler: over the other ranks, or else over this many local workers."""
        if self._transport is None:
            self._transport = LocalTransport(local_workers)
            self._cleanup.callback(self._transport.close)
        self._scheduler = Scheduler(self._transport)
        # The loop's thread waits this long for the interpreter after each system call, while a stage computes.
        self._cleanup.callback(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(2e-4)
        self._cleanup.callback(self._scheduler.halt)
        if self._signals:
            self._scheduler.stop(self._signals[0].name, 0)
        return self._scheduler

    def on_signal(self, received: signal.Signals) -> None:
        self._signals.append(received)
        if self._scheduler is not None:
            self._scheduler.stop(received.name, self._scheduler.settings.grace if received == signal.SIGUSR1 else 0)
        if self._signals.count(signal.SIGINT) > 1:  # The user will not wait for a long computation to look up.
            raise KeyboardInterrupt


@contextmanager
def join_job() -> Iterator[Job | None]:
    """The job, on its master. Any other rank works for the master until that leaves, and then gets None."""
    with ExitStack() as cleanup:
        transport = None
        if under_launcher():
            worker = Worker()
            cleanup.callback(worker.close)
            if launched_rank():
                cleanup.enter_context(_on_stop_signals(lambda _: None))
                worker.start()  # Some fabrics do not allow a fork once MPI has started.
            comm = mpi.world()
            if comm.rank:
                with _on_stop_signals(lambda _: None):
                    mpi.serve(comm, worker)
                yield None
                return
            if comm.size > 1:
                transport = mpi.MpiTransport(comm)
                cleanup.callback(transport.close)
        job = Job(transport, cleanup)
        cleanup.enter_context(_on_stop_signals(job.on_signal))
        yield job
