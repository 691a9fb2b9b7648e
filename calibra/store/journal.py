"""The journal: numbered files of checksummed records, each appended with one write."""

import os
import struct
import zlib
from pathlib import Path

from calibra.store.files import naming, sync

_MARK = b"\xca\x11\xb2\xa0"
_HEADER = struct.Struct("<4sQI")


def segments(store: Path) -> dict[int, Path]:
    """The store's journal files by number, oldest first."""
    return dict(sorted((int(path.stem), path) for path in (store / "journal").glob("[0-9]*.wal")))


def read_segment(path: Path) -> tuple[list[bytes], bool]:
    """The sound records, and whether any before the last is damaged. An unfinished last one is normal."""
    content = path.read_bytes()
    records, damaged, start, expected = [], False, 0, 0
    while 0 <= start <= len(content) - _HEADER.size:
        mark, length, checksum = _HEADER.unpack_from(content, start)
        body = start + _HEADER.size
        record = content[body : body + length]
        if mark == _MARK and len(record) == length > 0 and zlib.crc32(record) == checksum:
            records.append(record)
            damaged |= start != expected
            start = expected = body + length
        else:
            start = content.find(_MARK, start + 1)
    return records, damaged


class Segment:
    """A new journal file. A record survives a kill once appended, and a power cut once synced."""

    def __init__(self, store: Path, number: int) -> None:
        self.number = number
        self._path = store / "journal" / f"{number}.wal"
        self._file = self._path.open("xb", buffering=0)
        self._unsynced = False
        sync(store / "journal")

    def append(self, records: list[bytes]) -> None:
        """After an error the file may end in part of a record, and nothing more may be appended."""
        content = memoryview(b"".join(_HEADER.pack(_MARK, len(each), zlib.crc32(each)) + each for each in records))
        with naming(self._path):
            while content:
                content = content[self._file.write(content) :]
        self._unsynced = True

    def sync(self) -> None:
        if self._unsynced:
            self._unsynced = False
            with naming(self._path):
                os.fsync(self._file.fileno())

    def close(self) -> None:
        with self._file:
            self.sync()
