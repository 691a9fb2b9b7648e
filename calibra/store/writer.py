"""The store's one writer."""

import os
import shutil
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path
from types import TracebackType
from typing import Self

from calibra.interfaces.values import Array, InputError, State
from calibra.store.contents import read_contents
from calibra.store.document import Document
from calibra.store.journal import Segment, segments
from calibra.store.lock import HEARTBEAT, Lock
from calibra.store.records import pack, unpack
from calibra.store.root import Root
from calibra.store.table import Facts, Runs

_SYNC_SECONDS = 0.1
_PUBLISH_SECONDS = 30.0
_PUBLISH_RECORDS = 16384


def create(path: Path) -> None:
    """Make an empty store, unless something is there. It appears whole or not at all."""
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        return
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        (draft / "journal").mkdir(parents=True, exist_ok=True)
        Root(0, {}).commit(draft, journal=0)
        draft.replace(path.resolve())
    except OSError as error:
        shutil.rmtree(draft, ignore_errors=True)
        if not path.exists():  # Otherwise another job was quicker, and its lock will say so.
            raise InputError(f"{path}: cannot make the store here ({error.strerror}). Use --store.") from None


def set_aside(path: Path) -> Path:
    """Rename a store that no job is using, and give its new path."""
    Root.read(path)
    Lock(path).release()
    aside = next(each for n in count(1) if not (each := path.with_name(f"{path.name}.{n}")).exists())
    return path.rename(aside)


class Store:
    """An open store, for any thread of one process. What a method has written survives a kill."""

    def __init__(self, path: Path) -> None:
        self.path = path
        create(path)
        Root.read(path)
        with ExitStack() as undo:
            self._lock = Lock(path)
            undo.callback(self._lock.release)
            self._root, self._contents = read_contents(path)
            (path / "journal").mkdir(exist_ok=True)
            self.damaged = [shutil.copy(each, each.with_suffix(".damaged")) for each in self._contents.damaged]
            """Copies of journal files from which a record was lost."""
            self._segment = Segment(path, max([self._root.journal, *segments(path)]) + 1)
            undo.pop_all()
        self._guard = threading.Lock()
        self._syncing = threading.Lock()
        self._closing = threading.Event()
        self._error: BaseException | None = None
        self._records = 0
        self._last_beat = self._last_published = time.monotonic()
        self._threads = [
            threading.Thread(target=self._repeat, args=[chore], daemon=True)
            for chore in (self._sync, self._publish_if_due)
        ]
        for thread in self._threads:
            thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        self._closing.set()
        self._threads[1].join()
        try:
            if self._error is None and not isinstance(error, OSError):
                self._publish()
        finally:
            self._threads[0].join()
            with suppress(OSError):
                self._segment.close()
            self._lock.release()

    @property
    def runs(self) -> Runs:
        with self._guard:
            return self._contents.table.view()

    @property
    def row(self) -> dict[int, int]:
        """The row of each stored run."""
        return self._contents.table.row

    @property
    def documents(self) -> dict[str, Document]:
        return self._contents.documents

    @property
    def next_run(self) -> int:
        """The least id above those of all runs, finished or proposed."""
        promised = [unpack(record)[2].get("horizon", 0) for record in self._contents.checkpoints.values()]
        return max([max(self.row, default=-1) + 1, *promised])

    def checkpoint(self, name: str) -> State | None:
        record = self._contents.checkpoints.get(name)
        return None if record is None else dict(unpack(record)[2])

    def add_runs(self, runs: list[tuple[Facts, str, Array, str, Array]]) -> None:
        """Store runs, each as facts, then the layout and values of its inputs, then those of its outputs."""
        records = [pack(["run", *run]) for run in runs]
        with self._guard:
            self._append(records)
            for run in runs:
                self._contents.add_run(*run)

    def save_checkpoint(self, name: str, state: State) -> None:
        """Keep the state in place of any of that name. Its "horizon", if any, reserves the run ids below it."""
        record = pack(["checkpoint", name, state])
        with self._guard:
            self._append([record])
            self._contents.checkpoints[name] = record

    def save_document(self, name: str, document: Document | None) -> None:
        """Store a document in place of any of that name, or with None just drop that one."""
        record = pack(["drop", name] if document is None else ["document", name, document.attributes, document.arrays])
        with self._guard:
            self._append([record])
            self._contents.apply(record)

    def _append(self, records: list[bytes]) -> None:
        if self._error is not None:
            raise self._error
        if time.monotonic() - self._last_beat > 5 * HEARTBEAT:  # The job was suspended, and may have been replaced.
            self._lock.beat()
        self._segment.append(records)
        self._records += len(records)

    def _repeat(self, chore: Callable[[], None]) -> None:
        try:
            while not self._closing.wait(_SYNC_SECONDS):
                chore()
        except Exception as error:
            self._error = error

    def _sync(self) -> None:
        with self._syncing:
            self._segment.sync()
        if time.monotonic() - self._last_beat > HEARTBEAT:
            self._lock.beat()
            self._last_beat = time.monotonic()

    def _publish_if_due(self) -> None:
        overdue = time.monotonic() - self._last_published > _PUBLISH_SECONDS
        if self._records >= _PUBLISH_RECORDS or (self._records and overdue):
            self._publish()

    def _publish(self) -> None:
        """Move the journal's runs and documents into zarr. Checkpoints move to the next journal file."""
        self._lock.beat()
        contents = self._contents
        following = Segment(self.path, self._segment.number + 1)
        with self._syncing:
            with self._guard:
                following.append(list(contents.checkpoints.values()))
                finished, self._segment, self._records = self._segment, following, 0
                runs, first = contents.table.view(), contents.first_unpublished
                documents = {name: contents.documents.get(name) for name in contents.unpublished_documents}
                contents.first_unpublished, contents.unpublished_documents = None, set()
            finished.close()
            following.sync()
        written = self._write_groups(runs, first, documents) if documents or first is not None else []
        self._root = self._root.commit(self.path, journal=following.number, written=written)
        for number, path in segments(self.path).items():
            if number < following.number:
                path.unlink()
        self._last_published = time.monotonic()

    def _write_groups(self, runs: Runs, first: int | None, documents: dict[str, Document | None]) -> list[str]:
        from calibra.store import groups

        if documents.keys() & self._root.groups:
            self._root = self._root.commit(self.path, journal=self._root.journal, without=documents)
        written = []
        for name, document in documents.items():
            if document is None:
                shutil.rmtree(self.path / name, ignore_errors=True)
            else:
                groups.write_document(self.path / name, document)
                written.append(name)
        if first is not None:
            groups.write_runs(self.path, self._root, runs, first)
            written.append("runs")
        return written
