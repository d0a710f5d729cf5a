"""Work units on Dask distributed. Only names go out and summaries come back.

A worker opens the checkpoint for itself, once, and refuses a version other than the caller's.
"""

from __future__ import annotations

import os
import pickle
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from hashlib import sha256
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from ...fs import CkptlensError, FileChanged, NotFound, StorageError, default_registry
from .._checkpoint import Checkpoint, open_checkpoint
from .crew import Crew
from .runner import Unit, run_units

if TYPE_CHECKING:
    from distributed import Client, Future

Result = TypeVar("Result")

_MAX_TASK_BYTES = 256 << 20
_MAX_TASK_UNITS = 2000
_MIN_TASKS = 32  # So that a small job still reaches several workers.
_MAX_PENDING = 1000
_POLL_SECONDS = 0.02
# Dask runs a task per core, so a task needs threads only to cover the waits for storage.
_LOCAL_THREADS = 1
_REMOTE_THREADS = 8

_opening = threading.Lock()  # Makes a worker's threads share one listing.


class Recipe(NamedTuple):
    """How another process opens the same checkpoint."""

    location: bytes
    """A pickled `LocationSpec`, so that it is hashable and no log shows its credentials."""
    format: str | None
    partial: bool
    signature: str
    sizes: str
    is_versioned: bool
    """Where storage gives no version, each opening has its own signature, and sizes must do."""

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> Recipe:
        return cls(
            pickle.dumps(checkpoint._location._spec()),
            checkpoint._forced_format,
            bool(checkpoint.problems),
            checkpoint._signature,
            sha256(ascii(sorted(checkpoint._contents.files.values())).encode()).hexdigest(),
            not any(version.startswith("unversioned-") for _, version in checkpoint._versions),
        )

    def __repr__(self) -> str:
        return f"<Recipe {self.signature}>"


def run_on_cluster(
    crew: Crew,
    client: Client,
    work: Callable[..., Result],
    checkpoints: Sequence[Checkpoint],
    units: Sequence[Unit],
    scale: float,
) -> list[Result]:
    recipes = tuple(map(Recipe.of, checkpoints))
    job = os.urandom(16)
    tasks = list(_tasks(units))
    results: list[list[Result]] = []
    futures: dict[int, Future] = {}
    try:
        while len(results) < len(tasks):
            crew.pulse()
            for number in range(len(results) + len(futures), len(tasks)):
                if len(futures) == _MAX_PENDING:
                    break
                # Dask would search a bare list for keys of other tasks, which a name can resemble.
                order = _Order(job, work, recipes, tasks[number])
                futures[number] = client.submit(_fulfil, order, pure=False)
            number = len(results)
            result: list[Result] | None = _result_if_ready(futures[number], checkpoints[0].uri)
            if result is not None:
                results.append(result)
                del futures[number]
                crew.advance(scale * sum(unit.nbytes for unit in tasks[number]))
    finally:
        for future in futures.values():
            future.release()  # Which cancels it, and does not wait for a scheduler that is gone.
    return [result for task in results for result in task]


def _tasks(units: Sequence[Unit]) -> Iterator[Sequence[Unit]]:
    goal = min(sum(unit.nbytes for unit in units) / _MIN_TASKS, _MAX_TASK_BYTES)
    start = nbytes = 0
    for end, unit in enumerate(units, 1):
        nbytes += unit.nbytes
        if nbytes > goal or end - start == _MAX_TASK_UNITS or end == len(units):
            yield units[start:end]
            start, nbytes = end, 0


def _result_if_ready(future: Future, uri: str) -> list[Result] | None:
    from distributed import KilledWorker

    if future.status in ("pending", "lost"):  # What a dead worker held is computed again.
        time.sleep(_POLL_SECONDS)
        return None
    try:
        outcome: list[Result] | CkptlensError = future.result()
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


class _Order:
    def __init__(
        self,
        job: bytes,
        work: Callable[..., object],
        recipes: Sequence[Recipe],
        units: Sequence[Unit],
    ) -> None:
        self.job = job
        self.work = work
        self.recipes = recipes
        self.units = units


def _fulfil(order: _Order) -> list[object] | CkptlensError:
    """Our errors are returned, since Dask would log a raised one as a fault of the worker."""
    try:
        with _opening:
            checkpoints = [_reopened(recipe, order.job) for recipe in order.recipes]
        is_local = all(checkpoint._location.is_local for checkpoint in checkpoints)
        with Crew(_LOCAL_THREADS if is_local else _REMOTE_THREADS, None, is_local=is_local) as crew:
            return run_units(crew, None, order.work, checkpoints, order.units)
    except CkptlensError as error:
        return error


@lru_cache(maxsize=8)
def _reopened(recipe: Recipe, job: bytes) -> Checkpoint:
    """Each job opens it anew, since an open checkpoint remembers the checksums that passed."""
    location = default_registry()._restore(pickle.loads(recipe.location))
    try:
        checkpoint = open_checkpoint(location, format=recipe.format, partial=recipe.partial)
    except NotFound as error:
        raise StorageError(
            f"A worker cannot see the checkpoint. Workers read storage themselves. {error}"
        ) from None
    seen = Recipe.of(checkpoint)
    if seen.sizes != recipe.sizes or (recipe.is_versioned and seen.signature != recipe.signature):
        checkpoint.close()
        raise FileChanged(
            f"{checkpoint.uri}: a worker sees another version of it. The files may have changed, "
            "or each machine may have its own copy."
        )
    return checkpoint
