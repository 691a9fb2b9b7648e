"""The journal: numbered files of checksummed records, each appended with one write."""

import struct
import zlib
from pathlib import Path

from calibra.store.files import naming, sync, sync_descriptor
from calibra.store.names import JOURNAL, numbered

_MARK = b"\xca\x11\xb2\xa0"
_HEADER = struct.Struct("<4sQI")


def segments(store: Path) -> dict[int, Path]:
    """The store's journal files by number, oldest first."""
    return {number: path for number, path in numbered(store / JOURNAL, ".wal").items() if path.is_file()}


def free_number(store: Path, after: int) -> int:
    """A number above this one and those of all journal files, which no folder or link has taken either."""
    return max([after, *numbered(store / JOURNAL, ".wal")]) + 1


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
        self.path = store / JOURNAL / f"{number}.wal"
        self._file = self.path.open("xb", buffering=0)
        self._unsynced = False
        sync(store / JOURNAL)

    def append(self, records: list[bytes]) -> None:
        """After an error the file may end in part of a record, and nothing more may be appended."""
        headers = (_HEADER.pack(_MARK, len(each), zlib.crc32(each)) for each in records)
        content = memoryview(b"".join(part for pair in zip(headers, records, strict=True) for part in pair))
        with naming(self.path):
            while content:
                content = content[self._file.write(content) :]
        self._unsynced = True

    def sync(self) -> None:
        if self._unsynced:
            self._unsynced = False
            with naming(self.path):
                sync_descriptor(self._file.fileno())

    def close(self) -> None:
        with self._file:
            self.sync()
