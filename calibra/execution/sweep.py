"""Ending a child with all that it started. As a program, this does so for a worker that has died."""

import os
import shutil
import signal
import sys
from collections import defaultdict
from contextlib import suppress

import psutil


def _members(sessions: set[int]) -> set[int]:
    """The sessions' processes, and their descendants: some, such as a nested mpiexec's ranks, leave."""
    children, found = defaultdict(list), []
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            children[psutil.Process(pid).ppid()].append(pid)
            if os.getsid(pid) in sessions:
                found.append(pid)
    for pid in found:
        found.extend(children.pop(pid, ()))
    return set(found)


def sweep(sessions: dict[int, str]) -> None:
    """Kill each of these sessions, and then remove its folder."""
    killed = {os.getpid()}
    # Again, for any that was forked meanwhile.
    while found := _members(set(sessions)) - killed:
        for pid in found:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        killed |= found
    for folder in sessions.values():
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    sweep({os.getsid(0): sys.argv[1]})
