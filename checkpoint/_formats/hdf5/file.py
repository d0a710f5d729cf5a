"""Runs the child's jobs on one HDF5 file within that file's limits, and reports how they fail."""

from collections import Counter
from functools import partial
from itertools import count
from typing import Any

from ....fs import Blob, CkptlensError, StorageError, limits
from ....fs._internal import ForkSafeLock, Shelf, WrappingBlob, check_inflated_metadata
from ..._support.errors import CorruptCheckpoint, UnsupportedFeature, parsing
from .child.wire import Hangup
from .pool import pool
from .prefetch import prefetch
from .superblock import read_superblock

Answer = tuple[Any, bytes]
"""A job's result, and its payload."""

# A small file cannot need long, and is refused the sooner.
_SIZE_FOR_FULL_TIME = 1 << 20
_LEAST_TIME_SHARE = 1 / 4
# A file that has ended one child gets less time from the next, and soon none, so that a hundred
# damaged variables do not take a hundred times as long to refuse as one does.
_MAX_DEATHS = 5
_TIME_SHARE_AFTER_DEATH = 1 / 16

_tokens = count()


class ChildBug(ValueError):
    """Our own code failed in the child. `parsing` treats it as it does such a failure here."""


class _Metered(WrappingBlob):
    """A deflated file that refuses to give one survey more metadata than its size is worth."""

    def __init__(self, blob: Blob, stored_bytes: int, what: str) -> None:
        super().__init__(blob, blob.size)
        self._blob, self._stored_bytes, self._what = blob, stored_bytes, what
        self._given = 0

    def _read_into(self, offset: int, view: memoryview) -> None:
        self._given += len(view)
        check_inflated_metadata(self._given, self._stored_bytes, self._what)
        self._blob.read_into(offset, view)


class File:
    """An HDF5 file. `blob` starts at the superblock, so HDF5's addresses are offsets in it."""

    def __init__(self, blob: Blob, stored_bytes: int) -> None:
        self.blob = blob
        self.stored_bytes = stored_bytes
        """The file's size in storage, where an archive may hold it deflated."""
        self.superblock = read_superblock(blob)
        self.kept: Shelf[tuple[str, object], Any] = Shelf()
        """Tables of chunks, and decoded chunks, under the name of their dataset."""
        self._charging = ForkSafeLock()  # Guards the next two.
        self._charges: Counter[str] = Counter()
        self._charged = 0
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
        is_inflated = self.blob.size > self.stored_bytes
        blob = _Metered(self.blob, self.stored_bytes, what) if is_inflated else self.blob
        pages = prefetch(blob, self.superblock, header, chunks=job == "chunks")
        numbers, payload = pages.for_child()
        # A walk of the tree starts with nothing cached, since only reading earns it time.
        token = next(_tokens) if header == self.superblock.root else self._token
        request = {"job": job, "arguments": arguments, "token": token, "pages": numbers}
        return self._run(request, payload, what, pages, 0)

    def ask(self, job: str, what: str, extra_memory: int = 0, **arguments: Any) -> Answer:
        """Run a job on one dataset. `what` names the file and the thing."""
        request = {"job": job, "arguments": arguments, "token": self._token, "pages": []}
        return self._run(request, b"", what, self.blob, extra_memory)

    def _run(
        self, request: dict[str, Any], pages: bytes, what: str, blob: Blob, extra_memory: int
    ) -> Answer:
        seconds, fresh = limits.hdf5_seconds, False
        share = min(max(self.stored_bytes / _SIZE_FOR_FULL_TIME, _LEAST_TIME_SHARE), 1)
        request["size"], request["claimed_size"] = blob.size, max(blob.size, self.superblock.size)
        request["memory_bytes"] = limits.hdf5_memory_bytes + extra_memory
        while (deaths := self._deaths[seconds]) < _MAX_DEATHS:
            request["seconds"] = seconds * (_TIME_SHARE_AFTER_DEATH if deaths else share)
            with pool.lend(self._backend, request["token"], fresh=fresh) as child:
                was_used = child.token is not None
                try:
                    reply, payload = child.call(request, pages, blob, partial(self._check, what))
                except Hangup:
                    cause = child.stop()
                else:
                    if "refused" in reply:
                        raise refusal(what, *reply["refused"])
                    return reply["result"], payload
            # A child may have timed out idle just then, or have been harmed by an earlier file.
            fresh = cause == "SIGALRM" or (was_used and cause != "SIGPROF")
            if fresh:
                continue
            if cause in ("SIGKILL", "SIGTERM") or not (child.has_read or cause == "SIGPROF"):
                raise StorageError(
                    f"{what} was not read: the process that runs h5py ended ({cause})."
                )
            self._deaths[seconds] += 1
            raise _death(what, cause)
        raise CorruptCheckpoint(
            f"{what} is not read: the file is damaged, and has crashed or hung h5py {deaths} times."
        )

    def _check(self, what: str, text_bytes: int, payload_bytes: int) -> None:
        limits.check("header_bytes", text_bytes, f"{what}: the size of its description")
        limits.check("decoded_bytes", payload_bytes, f"{what}: the size of one piece")
        limits.check_expansion(text_bytes + payload_bytes, self.stored_bytes, what)


def refusal(what: str, kind: str, detail: str) -> CkptlensError:
    """Return the error for a refusal by the child, or raise if its own code failed."""
    if kind == "bug":
        with parsing(what):
            raise ChildBug(detail)
    if kind == "damaged":
        return CorruptCheckpoint(f"{what} is damaged: {detail}.")
    if kind == "unsupported":
        return UnsupportedFeature(f"{what} {detail}.")
    return limits.exceeded(kind, f"{what}: {detail}")


def _death(what: str, cause: str) -> CkptlensError:
    """Return the error for a file that has ended a child."""
    if cause == "SIGPROF":
        return limits.exceeded("hdf5_seconds", f"{what} is probably damaged: h5py got stuck on it")
    kind = "bug" if cause == "exit status 1" else "damaged"  # An uncaught exception.
    return refusal(what, kind, f"it crashed h5py ({cause})")
