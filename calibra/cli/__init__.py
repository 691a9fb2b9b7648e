"""The command line. Each command imports what it needs when it runs, so that none waits for another's libraries."""

import os
import sys

from calibra.execution.environment import launched_rank, limit_threads, under_launcher
from calibra.interfaces.errors import InputError, StoppedError, StudyError

BAD_INPUT, STOPPED, FAILED = 2, 75, 1


def main() -> None:
    """Run a command, and end with its exit status."""
    from calibra.cli.commands import app

    limit_threads(1)
    try:
        app()
    except InputError as error:
        # Under a launcher that does not match, every process finds the same fault.
        _exit(BAD_INPUT, "" if os.environ.get("CALIBRA_MPI", "1") == "1" and _is_worker() else str(error))
    except StoppedError as error:
        _exit(STOPPED, f"{error} Finished runs are stored: run the same command again to go on.")
    except StudyError as error:
        _exit(FAILED, str(error))
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        _exit(FAILED, f"{place}{error.strerror or error}. Finished runs are stored: mend that, and run again.")


def _is_worker() -> bool:
    return under_launcher() and bool(launched_rank())


def _exit(status: int, message: str) -> None:
    from calibra.report.text import inert

    if message:
        print(inert(message), file=sys.stderr)
    sys.exit(status)
