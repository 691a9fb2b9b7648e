"""Results on standard output, and progress on standard error."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TextIO

from rich.console import Console

from calibra.execution.environment import under_launcher
from calibra.kinds.findings import TextTable
from calibra.report.sections import Section
from calibra.report.text import as_plain_text, print_sections


def _is_terminal(stream: TextIO) -> bool:
    # Open MPI gives its ranks a terminal even when their output goes to a log.
    return stream.isatty() and not under_launcher()


def print_results(sections: Iterable[Section]) -> None:
    if _is_terminal(sys.stdout):
        print_sections(sections, Console())
    else:
        print(as_plain_text(sections), flush=True)


@contextmanager
def watching() -> Iterator[None]:
    """Show the study's progress meanwhile."""
    from calibra.cli.progress import Bars, Lines
    from calibra.registry.installed import registry

    with ExitStack() as cleanup:
        watcher = cleanup.enter_context(Bars() if _is_terminal(sys.stderr) else Lines())
        registry().manager.register(watcher)
        cleanup.callback(registry().manager.unregister, watcher)
        yield


def describe_plugins() -> Section:
    from calibra.registry.installed import KINDS, registry

    rows = [
        [kind, name, " ".join((plugin.__doc__ or "").strip().partition("\n\n")[0].split())]
        for kind, base in KINDS.items()
        for name, plugin in registry().classes(base).items()
    ]
    broken = [f"The package {name} failed to load: {error}" for name, error in registry().broken.items()]
    return Section("Plugins", [], [TextTable(["kind", "name", ""], rows)], broken)
