"""An HDF5 file that a child process answers questions about, while we serve its reads."""

import signal
import threading
from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any

from ....fs import Blob, CkptlensError, StorageError, limits
from ....fs._internal import check_cancelled
from ..._encodings.deflate import check_inflated_metadata
from ..._support.errors import CorruptCheckpoint, UnsupportedFeature
from .child.wire import DATA, FAILED, MAX_READ, MESSAGE, READ, Hangup
from .pool import pool
from .prefetch import prefetch
from .process import Child
from .superblock import read_superblock

Read = Callable[[int, int], bytes | bytearray]
Answer = tuple[Any, bytearray]
"""A job's result, and its payload."""

_MAX_METADATA_READ = 128 << 10
# A small file cannot need long, and is refused the sooner.
_SIZE_FOR_FULL_TIME = 1 << 20
_LEAST_TIME_SHARE = 1 / 4
# A file that has ended one child gets less time from the next, and soon none, so that a hundred
# damaged variables do not take a hundred times as long to refuse as one does.
_MAX_DEATHS = 5
_TIME_SHARE_AFTER_DEATH = 1 / 16

_tokens = count()


class _Died(Exception):
    """Holds the error to report, unless another child should try first."""

    def __init__(self, error: CkptlensError, *, is_final: bool) -> None:
        self.error = error
        self.is_final = is_final


class _Metered(Blob):
    """A deflated file, for one survey. It refuses to give more metadata than its size is worth."""

    def __init__(self, blob: Blob, stored_bytes: int, what: str) -> None:
        super().__init__(blob.url, blob.size, blob.signature, is_local=blob.is_local)
        self._in_turn = True
        self._blob, self._stored_bytes, self._what = blob, stored_bytes, what
        self._given = 0

    def _read_into(self, offset: int, view: memoryview) -> None:
        self._given += len(view)
        check_inflated_metadata(self._given, self._stored_bytes, self._what)
        self._blob.read_into(offset, view)


class File:
    """`blob` starts at the superblock, so HDF5's addresses are offsets in it."""

    def __init__(self, blob: Blob, stored_bytes: int) -> None:
        """`stored_bytes` is its size in storage, where an archive may hold it deflated."""
        self.blob = blob
        self.stored_bytes = stored_bytes
        self._charging = threading.Lock()  # Guards the next two.
        self._charges: Counter[str] = Counter()
        self._charged = 0
        self.superblock = read_superblock(blob)
        self._token = next(_tokens)
        self._deaths: Counter[int] = Counter()  # By time limit: raising it gives a new start.
        scheme, _, rest = blob.url.partition("://")
        host = rest.partition("/")[0] if scheme in ("http", "https") else ""
        self._backend = "" if blob.is_local else f"{scheme}://{host}"

    def charge(self, name: str, work: int) -> None:
        """Refuse datasets that are each within the limit, but together far past it.

        `work` is in bytes. Only a dataset's largest counts, so reading it again costs nothing.
        """
        with self._charging:
            total = self._charged + max(work - self._charges[name], 0)
            what = f"{self.blob.url}: the chunks of {name!r} and of the datasets read before it"
            limits.check_expansion(total, self.stored_bytes, what)
            self._charged, self._charges[name] = total, max(work, self._charges[name])

    def survey(self, job: str, what: str, header: int, **arguments: Any) -> Answer:
        """Run a job that reads all the metadata below the object header at `header`."""
        blob = _Metered(self.blob, self.stored_bytes, what) if self.blob._in_turn else self.blob
        pages = prefetch(blob, self.superblock, header, chunks=job == "chunks")
        numbers, payload = pages.for_child()
        # A walk of the tree starts with nothing cached, since only reading earns it time.
        token = next(_tokens) if header == self.superblock.root else self._token
        request = {"job": job, "arguments": arguments, "token": token, "pages": numbers}
        return self._run(request, payload, what, partial(_fetch, blob, pages.read), 0)

    def ask(self, job: str, what: str, extra_memory: int = 0, **arguments: Any) -> Answer:
        """Run a job on one dataset. `what` names the file and the thing."""
        request = {"job": job, "arguments": arguments, "token": self._token, "pages": []}
        read = partial(_fetch, self.blob, self.blob.read)
        return self._run(request, b"", what, read, extra_memory)

    def _run(
        self, request: dict[str, Any], pages: bytes, what: str, read: Read, extra_memory: int
    ) -> Answer:
        seconds, size = limits.hdf5_seconds, self.blob.size
        share = min(max(self.stored_bytes / _SIZE_FOR_FULL_TIME, _LEAST_TIME_SHARE), 1)
        request["size"], request["claimed_size"] = size, max(size, self.superblock.size)
        request["memory_bytes"] = limits.hdf5_memory_bytes + extra_memory
        outcome: Answer | Exception | None = None
        fresh = False
        while outcome is None:
            if (deaths := self._deaths[seconds]) >= _MAX_DEATHS:
                raise CorruptCheckpoint(
                    f"{what} is not read: the file is damaged, and has crashed or hung h5py "
                    f"{deaths} times."
                )
            request["seconds"] = seconds * (_TIME_SHARE_AFTER_DEATH if deaths else share)
            try:
                with pool.lend(self._backend, request["token"], fresh=fresh) as child:
                    outcome = self._converse(child, request, pages, read, what)
            except _Died as death:
                fresh = True
                if death.is_final:
                    outcome = death.error
                    self._deaths[seconds] += not isinstance(outcome, StorageError)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _converse(
        self, child: Child, request: dict[str, Any], pages: bytes, read: Read, what: str
    ) -> Answer | Exception:
        """An error is returned, not raised, if the child is fit for another request."""
        wire, was_used, child.token = child.wire, child.token is not None, request["token"]
        started = False
        failure: Exception | None = None  # Whatever h5py makes of it, this is what gets raised.
        try:
            wire.send_message(request, pages)
            while (header := wire.receive_header())[0] == READ:
                _, offset, length = header
                started = True
                if failure or length > MAX_READ or offset + length > self.blob.size:
                    raise Hangup
                try:
                    check_cancelled()
                    data = read(offset, length)
                except Exception as error:
                    failure = error
                    wire.send(FAILED)
                else:
                    wire.send(DATA, 0, length, data)
            kind, text_bytes, payload_bytes = header
            if kind != MESSAGE:
                raise Hangup
            limits.check("header_bytes", text_bytes, f"{what}: the size of its description")
            limits.check("decoded_bytes", payload_bytes, f"{what}: the size of one piece")
            limits.check_expansion(text_bytes + payload_bytes, self.stored_bytes, what)
            reply, payload = wire.receive_json(text_bytes), wire.receive(payload_bytes)
        except Hangup:
            status = child.stop()
            if failure:
                return failure
            raise _death(status, what, started=started, was_used=was_used) from None
        if "refused" in reply:
            return failure or refusal(what, *reply["refused"])
        return failure or (reply["result"], payload)


def _fetch(blob: Blob, read_small: Read, offset: int, length: int) -> bytes | bytearray:
    if length <= _MAX_METADATA_READ:
        return read_small(offset, length)
    blob.read_into(offset, values := bytearray(length))
    return values


def refusal(what: str, kind: str, detail: str) -> CkptlensError:
    """The error for what the child said."""
    if kind == "damaged":
        return CorruptCheckpoint(f"{what} is damaged: {detail}.")
    if kind == "unsupported":
        return UnsupportedFeature(f"{what} {detail}.")
    return limits.exceeded(kind, f"{what}: {detail}")


def _death(status: int, what: str, *, started: bool, was_used: bool) -> _Died:
    cause = next((s.name for s in signal.Signals if s == -status), f"exit status {status}")
    error: CkptlensError
    if cause == "SIGPROF":
        error = limits.exceeded("hdf5_seconds", f"{what} is probably damaged: h5py got stuck on it")
        return _Died(error, is_final=True)
    if cause in ("SIGKILL", "SIGTERM") or not (started or was_used):
        error = StorageError(f"{what} was not read: the process that runs h5py ended ({cause}).")
    else:
        error = CorruptCheckpoint(f"{what} is damaged: it crashed h5py ({cause}).")
    # A child may have timed out idle just then, or have been harmed by an earlier file.
    return _Died(error, is_final=not was_used and cause != "SIGALRM")
