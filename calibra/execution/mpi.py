"""The transport over MPI: rank 0 is the master, and every other rank is one worker.

A blocking receive would spin on a whole core, so both sides probe and sleep.
"""

import atexit
import socket
import sys
import threading
import time
import traceback
import warnings
from functools import cache
from typing import Any, NoReturn

from calibra.execution.environment import by_open_mpi, launched_rank, launched_size, rank_on_host
from calibra.execution.local import TICK, readable
from calibra.execution.messages import Order, Reply
from calibra.execution.worker import Worker
from calibra.interfaces.errors import InputError

_TAG = 27_182
_GOODBYE = "this job is over"
_FAREWELL = "the master is exiting"
_TIME_TO_SPEAK = 3.0


@cache
def world() -> Any:
    """The communicator of all ranks, once it is known to be the launcher's."""
    try:
        import mpi4py

        if "mpi4py.MPI" not in sys.modules:
            mpi4py.rc.initialize, mpi4py.rc.finalize = False, True
        with warnings.catch_warnings(action="ignore"):  # Each rank would warn of the mismatch that is refused below.
            from mpi4py import MPI
        from mpi4py.util import pkl5
    except (ImportError, RuntimeError) as error:
        _refuse(
            f"An MPI launcher started this, but no MPI library loads on {socket.gethostname()} "
            f"({str(error).splitlines()[0]}). Load your site's MPI module, or install one with: pip install mpich",
            speak=not rank_on_host(),
        )
    if not MPI.Is_initialized():
        # Such a library would abort as it starts, with no word of the remedy.
        if by_open_mpi() and MPI.get_vendor()[0] == "MPICH" and "pmix" not in MPI.Get_library_version().lower():
            _refuse_mismatch("The launcher is Open MPI's, but the MPI library is {library}")
        MPI.Init_thread(MPI.THREAD_SERIALIZED)
    if (size := launched_size()) not in (None, seen := MPI.COMM_WORLD.size):
        _refuse_mismatch(f"The launcher started {size} processes, but the MPI library ({{library}}) sees {seen}")
    comm = pkl5.Intracomm(MPI.COMM_WORLD)
    atexit.register(_part, comm)
    return comm


def _refuse_mismatch(found: str) -> NoReturn:
    from mpi4py import MPI

    vendor, version = MPI.get_vendor()
    _refuse(
        found.format(library=f"{vendor} {'.'.join(map(str, version))}") + ": they do not match. Use that library's "
        "own mpiexec, or point MPI4PY_LIBMPI at the launcher's library. To run without MPI, set CALIBRA_MPI=0.",
        speak=not launched_rank(),
    )


def _refuse(message: str, *, speak: bool) -> NoReturn:
    """Many processes find the same fault, and one tells of it."""
    if speak:
        raise InputError(message) from None
    time.sleep(_TIME_TO_SPEAK)  # A launcher may kill them all at the first that fails.
    sys.exit(2)


def _part(comm: Any) -> None:
    """Leave together. A script that ends early on one rank would otherwise leave the others waiting for ever."""
    from mpi4py import MPI

    if MPI.Is_finalized():
        return
    if comm.rank == 0:
        for rank in range(1, comm.size):
            comm.send(_FAREWELL, rank, _TAG)
        return
    while not comm.Iprobe(0, _TAG):  # MPI's own ending would spin while the master's script goes on.
        time.sleep(TICK)
    if comm.recv(source=0, tag=_TAG) != _FAREWELL:
        print(f"Rank {comm.rank} has left the script, and rank 0 needs it. Make every call on all.", file=sys.stderr)
        comm.Abort(1)


def _nap(quiet_since: float, task_seconds: float, longest: float) -> float:
    """A small share of the silence so far, or of a task: little delay for short runs, and little CPU for long ones."""
    shortest = min(max(task_seconds / 25, 1e-4), 1e-3)
    return min(max((time.monotonic() - quiet_since) / 20, shortest), longest)


class MpiTransport:
    """Rank 0's end."""

    def __init__(self, comm: Any) -> None:
        from mpi4py import MPI

        self.workers: int = comm.size - 1
        self._comm, self._status = comm, MPI.Status()
        self._sending: list[Any] = []
        self._woken = threading.Event()
        self._quiet_since, self._task_seconds = time.monotonic(), 0.0

    def send(self, worker: int, order: Order | str) -> None:
        # A large message would otherwise hold up every worker until this one next looks.
        self._sending.append(self._comm.isend(order, worker + 1, _TAG))
        self._quiet_since = time.monotonic()

    def _arrived(self) -> list[tuple[int, Any]]:
        self._sending = [request for request in self._sending if not request.test()[0]]
        messages: list[tuple[int, Any]] = []
        while len(messages) < self.workers and _probe(self._comm, self._status):
            rank = self._status.source
            messages.append((rank - 1, self._comm.recv(source=rank, tag=_TAG)))
        return messages

    def receive(self) -> list[tuple[int, Reply]]:
        deadline = time.monotonic() + TICK
        while not (messages := self._arrived()):
            if self._woken.wait(_nap(self._quiet_since, self._task_seconds, 0.01)) or time.monotonic() > deadline:
                self._woken.clear()
                return []
        self._quiet_since, self._task_seconds = time.monotonic(), messages[-1][1][-1][2]
        return [(worker, reply) for worker, replies in messages for reply in replies]

    def wake(self) -> None:
        self._woken.set()

    def close(self) -> None:
        for worker in range(self.workers):
            self.send(worker, _GOODBYE)
        remaining = self.workers
        while remaining or self._sending:
            remaining -= sum(message == _GOODBYE for _, message in self._arrived())
            time.sleep(_nap(self._quiet_since, 0, 0.01))


def _probe(comm: Any, status: Any = None) -> bool:
    # Twice, since a probe may only make the library look, and tell of a message the next time.
    return bool(comm.Iprobe(tag=_TAG, status=status) or comm.Iprobe(tag=_TAG, status=status))


def serve(comm: Any, worker: Worker) -> None:
    """Be a worker until the master says goodbye. An error here ends the whole job, which would otherwise hang."""
    try:
        parting = _relay(comm, worker)
        worker.close()
        if parting == _GOODBYE:
            comm.send(_GOODBYE, 0, _TAG)
            return
    except BaseException as error:
        told = error if isinstance(error, OSError) else traceback.format_exc()
        print(f"Rank {comm.rank} on {socket.gethostname()} cannot go on: {told}", file=sys.stderr, flush=True)
        time.sleep(TICK)  # For the launcher to pass that on.
        comm.Abort(1)
    atexit.unregister(_part)
    sys.exit()


def _relay(comm: Any, worker: Worker) -> str:
    """Pass orders to the worker and replies to the master, and give the master's parting word."""
    quiet_since, task_seconds = time.monotonic(), 0.0
    replies: list[Reply] = []
    while True:
        while _probe(comm):
            order = comm.recv(source=0, tag=_TAG)
            if isinstance(order, str):
                return order
            worker.take(order)
        if worker.busy:
            readable([worker.descriptor], 2 * TICK)
        else:
            time.sleep(_nap(quiet_since, task_seconds / 2, TICK))
        replies += (latest := worker.collect())
        # A run's result is to be stored at once, but a block's is of no use before the rest of its bundle.
        if replies and not worker.on_blocks:
            comm.send(replies, 0, _TAG)
            quiet_since, task_seconds, replies = time.monotonic(), replies[-1][2], []
        if latest and worker.gathering:
            time.sleep(worker.gathering)
