"""The transport over this machine's processes, and what every transport offers."""

import os
import resource
import select
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Protocol

from calibra.execution.messages import Order, Reply
from calibra.execution.worker import Worker

TICK = 0.05
"""The longest that anything waits before it looks at the clock and the children again."""


class Transport(Protocol):
    """The master's way to its workers. Only `wake` is for other threads."""

    workers: int

    def send(self, worker: int, order: Order) -> None: ...

    def receive(self) -> list[tuple[int, Reply]]:
        """Replies with their workers. It waits for the first of a reply, `wake` and `TICK`."""

    def wake(self) -> None: ...

    def close(self) -> None:
        """End the workers, busy or not."""


def readable(descriptors: Iterable[int | None], seconds: float) -> set[int]:
    """Those that can be read, after waiting this long at most for one."""
    poll = select.poll()
    for descriptor in descriptors:
        if descriptor is not None:
            poll.register(descriptor, select.POLLIN)
    return {descriptor for descriptor, _ in poll.poll(1000 * seconds)}


class LocalTransport:
    """Workers in the master's own process, each of which starts its child on its first task."""

    def __init__(self, workers: int) -> None:
        self.workers = workers
        allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= allowed < (needed := 4 * workers + 256):  # The usual limit suffices for about 200.
            resource.setrlimit(resource.RLIMIT_NOFILE, (needed if most < 0 else min(needed, most), most))
        self._workers = [Worker() for _ in range(workers)]
        self._alarm, self._button = os.pipe()
        os.set_blocking(self._button, False)
        self._last_round = 0.0

    def send(self, worker: int, order: Order) -> None:
        self._workers[worker].take(order)

    def receive(self) -> list[tuple[int, Reply]]:
        if gathering := min(worker.gathering for worker in self._workers):  # Many replies at once cost less.
            time.sleep(gathering)
        ready = readable([self._alarm, *(worker.descriptor for worker in self._workers)], TICK)
        if self._alarm in ready:
            os.read(self._alarm, 4096)
        if everyone := time.monotonic() - self._last_round >= TICK:
            self._last_round = time.monotonic()
        return [
            (number, reply)
            for number, worker in enumerate(self._workers)
            if everyone or worker.descriptor in ready
            for reply in worker.collect()
        ]

    def wake(self) -> None:
        with suppress(BlockingIOError):
            os.write(self._button, b"!")

    def close(self) -> None:
        Worker.close_all(self._workers)
        os.close(self._alarm)
        os.close(self._button)
