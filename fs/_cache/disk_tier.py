"""The block cache's optional second tier: a hash table in one sparse file, `blocks-v1`.

    file:    | bucket | bucket | ...           as many as fit in the byte bound
    bucket:  | 16 entries, padded to 4 KiB | 16 slots of 16 KiB |
    entry:   0        16         32       36          44        52
             | name   | checksum | length | stored at | used at |    little-endian u32, f64, f64

A name is the first 16 bytes of a key's SHA-256, and picks the bucket. The checksum is the same of
the name, the time stored and the slot's bytes. A full bucket gives up its least recently used slot.
A bulk read dates its uses a day back, so that streaming a large file does not evict headers.

Processes share the file without locks. A write that is torn by a race, a kill or a power cut fails
its checksum and reads as a miss, and no write lands past the bound, so nothing needs recovery.

Each file has a record, which holds its size, its signature and a random generation that is part of
the keys of its blocks. Erasing the record thus disowns them all. Paths are only ever hashed.
"""

import hashlib
import json
import os
import struct
import time
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from io import FileIO

from .._support.errors import InvalidArgument
from .._support.fork import ForkSafeLock
from .file_version import FileVersion

_FILE_NAME = "blocks-v1"
_ENTRY = struct.Struct("<16s16sIdd")
_USED_AT = struct.Struct("<d")
_INDEX_BYTES = 4 << 10
_SLOT_BYTES = 16 << 10
_SLOTS = 16
_BUCKET_BYTES = _INDEX_BYTES + _SLOTS * _SLOT_BYTES
_BULK_BACKDATING_SECONDS = 86_400


def _name(*key: str | int) -> bytes:
    return hashlib.sha256(json.dumps(key).encode()).digest()[:16]


def _checksum(name: bytes, stored_at: float, data: bytes | memoryview) -> bytes:
    return hashlib.sha256(name + struct.pack("<d", stored_at) + data).digest()[:16]


def _used_at(is_bulk: bool) -> float:
    return time.time() - (_BULK_BACKDATING_SECONDS if is_bulk else 0)


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0), 0o600)


class _Table:
    """The open file, as a map from names to at most one slot of bytes."""

    def __init__(self, file: FileIO, buckets: int) -> None:
        self.file = file
        self._buckets = buckets

    def get(self, name: bytes, is_bulk: bool = False) -> tuple[bytes, float] | None:
        """Return the bytes under `name` and when they were stored, or None."""
        bucket, entries = self._bucket(name)
        for slot, (found, checksum, length, stored_at, used_at) in enumerate(entries):
            if found == name and length <= _SLOT_BYTES:
                data = self._read(bucket + _INDEX_BYTES + slot * _SLOT_BYTES, length)
                if _checksum(name, stored_at, data) == checksum:
                    entry_end = bucket + (slot + 1) * _ENTRY.size
                    used_at = max(used_at, _used_at(is_bulk))
                    self._write(entry_end - _USED_AT.size, _USED_AT.pack(used_at))
                    return data, stored_at
        return None

    def put(self, name: bytes, data: bytes | memoryview, is_bulk: bool = False) -> None:
        bucket, entries = self._bucket(name)
        slot = min(range(_SLOTS), key=lambda n: (entries[n][0] != name, entries[n][4]))
        now = time.time()
        entry = _ENTRY.pack(name, _checksum(name, now, data), len(data), now, _used_at(is_bulk))
        # The entry goes first, so that another process sees sooner that the slot is taken.
        self._write(bucket + slot * _ENTRY.size, entry)
        self._write(bucket + _INDEX_BYTES + slot * _SLOT_BYTES, data)

    def erase(self, name: bytes) -> None:
        bucket, entries = self._bucket(name)
        for slot, entry in enumerate(entries):
            if entry[0] == name:
                self._write(bucket + slot * _ENTRY.size, bytes(_ENTRY.size))

    def _bucket(self, name: bytes) -> tuple[int, list[tuple[bytes, bytes, int, float, float]]]:
        start = int.from_bytes(name[:8], "little") % self._buckets * _BUCKET_BYTES
        length = _SLOTS * _ENTRY.size
        return start, list(_ENTRY.iter_unpack(self._read(start, length).ljust(length, b"\0")))

    def _read(self, offset: int, length: int) -> bytes:
        self.file.seek(offset)
        return self.file.read(length)

    def _write(self, offset: int, data: bytes | memoryview) -> None:
        self.file.seek(offset)
        self.file.write(data)


class DiskTier:
    """The blocks that are kept on disk. If the disk fails, it warns once and acts as if empty."""

    def __init__(self, folder: str, max_bytes: int) -> None:
        if max_bytes < _BUCKET_BYTES:
            raise InvalidArgument(
                f"disk_max_bytes is {max_bytes:,}, but must be at least {_BUCKET_BYTES:,}."
            )
        self._folder = folder
        self._buckets = max_bytes // _BUCKET_BYTES
        self._warned = False
        self._lock = ForkSafeLock()  # Only keeps our own threads from picking one free slot.

    def known_version(self, namespace: str, path: str) -> FileVersion | None:
        with self._warn_on_failure(), self._table() as table:
            if record := self._record(table, namespace, path):
                return record[0]
        return None

    def note_version(self, version: FileVersion) -> None:
        """Make `version` the one whose blocks are kept."""
        with self._warn_on_failure(), self._table() as table:
            if not self._generation(table, version):
                record = json.dumps([version.signature, version.size, os.urandom(16).hex()])
                if len(record) <= _SLOT_BYTES:
                    table.put(_name(version.namespace, version.path), record.encode())

    def load(
        self, version: FileVersion, spans: Iterable[tuple[int, int]], is_bulk: bool
    ) -> dict[int, tuple[bytes, float]]:
        """Return the bytes and age in seconds of each stored (offset, length), by offset."""
        found = {}
        with self._warn_on_failure(), self._table() as table:
            if generation := self._generation(table, version):
                for offset, length in spans:
                    names = self._slot_names(generation, offset, length)
                    slots = [slot for name in names if (slot := table.get(name, is_bulk))]
                    if len(slots) == len(names):
                        age = max(time.time() - min(stored_at for _, stored_at in slots), 0)
                        found[offset] = b"".join(data for data, _ in slots), age
        return found

    def save(
        self,
        version: FileVersion,
        blocks: Iterable[tuple[int, bytes | memoryview]],
        is_bulk: bool = False,
    ) -> None:
        """Keep each (offset, bytes), unless another version has been noted since."""
        with self._warn_on_failure(), self._table() as table:
            if generation := self._generation(table, version):
                for offset, block in blocks:
                    for n, name in enumerate(self._slot_names(generation, offset, len(block))):
                        table.put(name, block[n * _SLOT_BYTES : (n + 1) * _SLOT_BYTES], is_bulk)

    def remove_file(self, namespace: str, path: str) -> None:
        with self._warn_on_failure(), self._table() as table:
            table.erase(_name(namespace, path))

    def clear(self) -> None:
        with self._warn_on_failure(), self._table() as table:
            table.file.truncate(0)

    @staticmethod
    def _slot_names(generation: str, offset: int, length: int) -> list[bytes]:
        end = offset + length
        return [
            _name(generation, start, min(start + _SLOT_BYTES, end))
            for start in range(offset, end, _SLOT_BYTES)
        ]

    @staticmethod
    def _record(table: _Table, namespace: str, path: str) -> tuple[FileVersion, str] | None:
        slot = table.get(_name(namespace, path))
        if slot is None:
            return None
        signature, size, generation = json.loads(slot[0])
        return FileVersion(namespace, path, signature, size), generation

    def _generation(self, table: _Table, version: FileVersion) -> str | None:
        record = self._record(table, version.namespace, version.path)
        return record[1] if record and record[0] == version else None

    @contextmanager
    def _table(self) -> Iterator[_Table]:
        """Open the table anew for each use, so that the folder may be deleted at any time."""
        os.makedirs(self._folder, 0o700, exist_ok=True)
        with FileIO(os.path.join(self._folder, _FILE_NAME), "r+", opener=_open_private) as file:
            status = os.fstat(file.fileno())
            # Whoever can write the file can forge its checksums.
            if os.name == "posix" and (status.st_uid != os.geteuid() or status.st_mode & 0o022):
                raise PermissionError(0, f"another user can write to {_FILE_NAME}")
            if status.st_size > self._buckets * _BUCKET_BYTES:  # The bound has been lowered.
                file.truncate(self._buckets * _BUCKET_BYTES)
            with self._lock:
                yield _Table(file, self._buckets)

    @contextmanager
    def _warn_on_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if not self._warned:
                self._warned = True
                warnings.warn(
                    f"{self._folder}: the disk cache cannot be used ({error.strerror}). "
                    "Reading goes on without it.",
                    stacklevel=1,
                )
