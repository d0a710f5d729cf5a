"""Runs work on the workers of Dask distributed. Only names go out, and summaries come back.

A worker opens the checkpoint for itself, once, and refuses a version other than the caller's.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from ....fs import CkptlensError, StorageError
from ....fs._internal import Job, add_progress, check_cancelled, slowest_io
from ..._model.listing import Listing
from ..._opening.provenance import Provenance, opening_of
from .threads import Done, Part, row_bytes, run_on_threads

if TYPE_CHECKING:
    from distributed import Client, Future

_MAX_TASK_BYTES = 256 << 20
_MAX_TASK_ROWS = 2000
_MIN_TASKS = 32  # So that a small job still reaches several workers.
_MAX_PENDING = 1000
_POLL_SECONDS = 0.02
_MAX_THREADS = 8  # Dask runs a task per core, so a task has threads only to wait for storage.


def run_on_cluster(
    client: Client, work: Callable[..., Part], sides: Sequence[Listing]
) -> list[Done[Part]]:
    """Do what `run_on_threads` does, in tasks of consecutive rows."""
    provenances = [opening_of(side).provenance() for side in sides]
    job_id, sizes = os.urandom(16), row_bytes(sides).tolist()
    spans = list(_task_spans(sizes))
    done: list[Done[Part]] = []
    futures: dict[int, Future] = {}
    try:
        for number, span in enumerate(spans):
            for ahead in range(number + len(futures), min(number + _MAX_PENDING, len(spans))):
                names = [side.names[spans[ahead]] for side in sides]
                task = _Task(job_id, work, provenances, names)
                futures[ahead] = client.submit(_run_task, task, pure=False)
            parts = _result(futures[number], sides[0].origin.url)
            del futures[number]
            done += [Done(rows + span.start, part) for rows, part in parts]
            add_progress(sum(sizes[span]))
    finally:
        for future in futures.values():
            future.release()  # Which cancels it, and does not wait for a scheduler that is gone.
    return done


def _task_spans(sizes: Sequence[float]) -> Iterator[slice]:
    goal = min(sum(sizes) / _MIN_TASKS, _MAX_TASK_BYTES)
    start, nbytes = 0, 0.0
    for end, size in enumerate(sizes, 1):
        nbytes += size
        if nbytes > goal or end - start == _MAX_TASK_ROWS or end == len(sizes):
            yield slice(start, end)
            start, nbytes = end, 0


def _result(future: Future, uri: str) -> list[Done[Any]]:
    from distributed import KilledWorker

    check_cancelled()
    while future.status in ("pending", "lost"):  # What a dead worker held is computed again.
        time.sleep(_POLL_SECONDS)
        check_cancelled()
    try:
        outcome: list[Done[Any]] | CkptlensError = future.result()
    except KilledWorker:
        raise StorageError(f"{uri}: every worker that took a part of it died.") from None
    except Exception as error:
        raise StorageError(
            f"{uri}: the cluster failed ({error!r}). Its scheduler and workers must stay up, "
            "and have this version of ckptlens."
        ) from error
    if isinstance(outcome, CkptlensError):
        raise outcome
    return outcome


class _Task:
    """One task's arguments. Dask would search a tuple or list for keys, which names resemble."""

    def __init__(
        self,
        job_id: bytes,
        work: Callable[..., object],
        provenances: Sequence[Provenance],
        names: Sequence[Sequence[str]],
    ) -> None:
        self.job_id = job_id
        self.work = work
        self.sides = list(zip(provenances, names, strict=True))


def _run_task(task: _Task) -> list[Done[object]] | CkptlensError:
    """Run on a worker. Our errors are returned, since Dask logs a raised one as its own fault."""
    try:
        sides = [source.shared_listing(task.job_id).named(names) for source, names in task.sides]
        io = slowest_io(opening_of(side).io for side in sides)
        with Job(io, min(io.small_width, _MAX_THREADS)):
            return run_on_threads(task.work, sides, io)
    except CkptlensError as error:
        return error
