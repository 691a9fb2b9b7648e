"""Writing files so that a kill or a power cut leaves the old content or the new."""

import os
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

_SYNCS_AT_ONCE = 16


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """An error in writing, such as a full disk, does not say where unless it is told."""
    try:
        yield
    except OSError as error:
        error.filename = error.filename or str(path)
        raise


def replace_files(folder: Path, contents: Mapping[str, bytes]) -> None:
    """Put each content in place below the folder, whole and in order."""
    partials = {folder / f"{name}.partial": content for name, content in contents.items()}
    try:
        for partial, content in partials.items():
            partial.parent.mkdir(parents=True, exist_ok=True)
            with naming(partial.with_suffix("")):
                partial.write_bytes(content)
        sync(*partials)
        for partial in partials:
            partial.replace(partial.with_suffix(""))
    except OSError:
        for partial in partials:
            partial.unlink(missing_ok=True)
        raise
    sync(*{folder / parent for name in contents for parent in Path(name).parents})


def sync(*paths: Path) -> None:
    """Make files' contents, or folders' entries, survive a power cut."""
    if len(paths) > 1:
        with ThreadPoolExecutor(_SYNCS_AT_ONCE) as pool:  # A file system can then serve many with one flush.
            list(pool.map(sync, paths))
    elif paths:
        descriptor = os.open(paths[0], os.O_RDONLY)
        try:
            with naming(paths[0]):
                os.fsync(descriptor)
        finally:
            os.close(descriptor)
