"""The transport over MPI: rank 0 is the master, and every other rank is one worker.

A blocking receive would spin on a whole core, so both sides probe and sleep.
"""

import threading
import time
import traceback
from typing import Any

from calibra.execution.environment import launched_size
from calibra.execution.local import TICK, readable
from calibra.execution.messages import Reply, Setup, Task
from calibra.execution.worker import Worker
from calibra.interfaces.errors import InputError

_TAG = 27_182
_GOODBYE = None


def world() -> Any:
    """The communicator of all ranks, once it is known to be the launcher's."""
    try:
        from mpi4py import MPI
        from mpi4py.util import pkl5
    except (ImportError, RuntimeError) as error:
        raise InputError(
            f"This was started by an MPI launcher, but no MPI library loads ({str(error).splitlines()[0]}). "
            "Load your site's MPI module, or install one with: pip install mpich"
        ) from None
    size = launched_size()
    if size is not None and size != MPI.COMM_WORLD.size:
        library = " ".join(MPI.Get_library_version().splitlines()[0].strip("\0").split())
        raise InputError(
            f"The launcher started {size} processes, but the MPI library ({library}) sees {MPI.COMM_WORLD.size}: "
            "they do not match. Use that library's own mpiexec, or point MPI4PY_LIBMPI at the launcher's library."
        )
    return pkl5.Intracomm(MPI.COMM_WORLD)


def _nap(quiet_since: float) -> float:
    """A tenth of the silence so far: little delay for short runs, and little CPU for long ones."""
    return min(max((time.monotonic() - quiet_since) / 10, 1e-4), 5e-3)


class MpiTransport:
    """Rank 0's end."""

    def __init__(self, comm: Any) -> None:
        from mpi4py import MPI

        self.workers: int = comm.size - 1
        self._comm, self._status = comm, MPI.Status()
        self._sending: list[Any] = []
        self._woken = threading.Event()
        self._quiet_since = time.monotonic()

    def send(self, worker: int, order: Setup | list[Task] | None) -> None:
        # A large message would otherwise hold up every worker until this one next looks.
        self._sending.append(self._comm.isend(order, worker + 1, _TAG))
        self._quiet_since = time.monotonic()

    def _arrived(self) -> list[tuple[int, Any]]:
        self._sending = [request for request in self._sending if not request.test()[0]]
        messages = []
        while len(messages) < self.workers and self._comm.Iprobe(tag=_TAG, status=self._status):
            rank = self._status.source
            messages.append((rank - 1, self._comm.recv(source=rank, tag=_TAG)))
        return messages

    def receive(self) -> list[tuple[int, Reply]]:
        deadline = time.monotonic() + TICK
        while not (messages := self._arrived()):
            if self._woken.wait(_nap(self._quiet_since)) or time.monotonic() > deadline:
                self._woken.clear()
                return []
        self._quiet_since = time.monotonic()
        return [(worker, reply) for worker, replies in messages for reply in replies]

    def wake(self) -> None:
        self._woken.set()

    def close(self) -> None:
        for worker in range(self.workers):
            self.send(worker, _GOODBYE)
        remaining = self.workers
        while remaining or self._sending:
            remaining -= sum(message is _GOODBYE for _, message in self._arrived())
            time.sleep(_nap(self._quiet_since))


def serve(comm: Any, worker: Worker) -> None:
    """Be a worker until the master says goodbye. An error here ends the whole job, which would otherwise hang."""
    try:
        _relay(comm, worker)
        worker.close()
        comm.send(_GOODBYE, 0, _TAG)
    except BaseException:
        traceback.print_exc()
        comm.Abort(1)


def _relay(comm: Any, worker: Worker) -> None:
    quiet_since = time.monotonic()
    while True:
        # Twice, since a probe may only make the library look, and tell of a message the next time.
        if comm.Iprobe(0, _TAG) or comm.Iprobe(0, _TAG):
            order = comm.recv(source=0, tag=_TAG)
            if order is _GOODBYE:
                return
            worker.take(order)
        if worker.busy:
            readable([worker.descriptor], TICK)
        else:
            time.sleep(_nap(quiet_since))
        if replies := worker.collect():
            comm.send(replies, 0, _TAG)
            quiet_since = time.monotonic()
            if worker.busy:  # Its runs are short, so let several gather for the next message.
                time.sleep(2e-3)
