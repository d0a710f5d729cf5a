"""Runs work units, on threads or on a Dask cluster.

A unit is plain data: the name of a variable in each of some checkpoints. It is never less than a
variable, since a checksum or a compressed stream can only be finished where all of it is read.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

from ...fs import InvalidArgument, Location, Registry, default_registry
from .._checkpoint import Checkpoint, open_checkpoint
from .._engine.source import Array, Region
from .._names import near_names
from .._variable import Variable
from .chunks import Chunks, chunks_of, read_box
from .crew import Crew

if TYPE_CHECKING:
    from distributed import Client

Result = TypeVar("Result")
Values = TypeVar("Values")
Uri: TypeAlias = str | os.PathLike[str] | Location
Globs: TypeAlias = str | Iterable[str] | None

_SMALL_BYTES = 64 << 10


class Unit(NamedTuple):
    names: tuple[str, ...]
    nbytes: int
    """What it counts for in the progress."""
    detail: tuple[Any, ...] = ()
    """Passed to the work after the variables."""


class Hand:
    """What the work on one unit uses to spread its chunks over the crew."""

    __slots__ = ("_amount", "_reported", "crew")

    def __init__(self, crew: Crew, amount: float) -> None:
        self.crew = crew
        self._amount = amount
        self._reported = 0.0

    def over(
        self, variable: Variable, work: Callable[[Array], Result], share: float = 1.0
    ) -> list[Result]:
        """`work` on each chunk. `share` is how much of the unit's progress this pass stands for."""
        return self.map(partial(read_box, variable), work, chunks_of(variable), share)

    def map(
        self,
        read: Callable[[Region], Values],
        work: Callable[[Values], Result],
        chunks: Chunks,
        share: float = 1.0,
    ) -> list[Result]:
        crew = self.crew
        if chunks.nbytes <= _SMALL_BYTES:
            return [work(read(box)) for box in chunks.boxes]
        amount = max(min(self._amount * share, self._amount - self._reported), 0)
        self._reported += amount

        def run(box: Region) -> Result:
            with crew.holding(chunks.nbytes):
                result = crew.compute(work, read(box))
            crew.advance(amount / len(chunks.boxes))
            return result

        return crew.map(run, chunks.boxes, 1 if chunks.in_turn else None)


def run_units(
    crew: Crew,
    client: Client | None,
    work: Callable[..., Result],
    checkpoints: Sequence[Checkpoint],
    units: Sequence[Unit],
    weight: float | None = None,
) -> list[Result]:
    """`work(hand, *variables, *unit.detail)` for each unit, in order. `work` must be picklable.

    The progress grows by the units' bytes, or else takes up `weight` that is already expected.
    """
    nbytes = sum(unit.nbytes for unit in units)
    if weight is None:
        crew.expect(nbytes)
    elif not nbytes:
        crew.advance(weight)
    scale = 1.0 if weight is None else weight / max(nbytes, 1)
    if client is not None:
        from .cluster import run_on_cluster

        return run_on_cluster(crew, client, work, checkpoints, units, scale)

    is_local = all(checkpoint._location.is_local for checkpoint in checkpoints)

    def run_batch(batch: Sequence[Unit]) -> list[Result]:
        results = []
        all_python = is_local and batch[0].nbytes <= _SMALL_BYTES
        with crew.interpreter if all_python and len(batch) > 1 else nullcontext():
            for unit in batch:
                crew.pulse()
                hand = Hand(crew, unit.nbytes * scale)
                variables = map(Checkpoint.__getitem__, checkpoints, unit.names)
                results.append(work(hand, *variables, *unit.detail))
                crew.advance(hand._amount - hand._reported)
        return results

    batches = list(_batches(units, batch_length(is_local)))
    return [result for results in crew.map(run_batch, batches) for result in results]


def batch_length(is_local: bool) -> int:
    """Small variables to give a thread at once. Each remote one may cost it a round trip."""
    return 128 if is_local else 4


def _batches(units: Iterable[Unit], most: int) -> Iterator[list[Unit]]:
    """Runs of small units, and each large one alone."""
    batch: list[Unit] = []
    for unit in units:
        if batch and (len(batch) == most or max(unit.nbytes, batch[0].nbytes) > _SMALL_BYTES):
            yield batch
            batch = []
        batch.append(unit)
    if batch:
        yield batch


def units_of(variables: Iterable[Variable]) -> list[Unit]:
    return [Unit((variable.name,), variable.nbytes) for variable in variables]


@contextmanager
def opened(
    source: Uri | Checkpoint, registry: Registry | None, *, partial: bool = False
) -> Iterator[Checkpoint]:
    """A checkpoint that the caller opened stays open."""
    if isinstance(source, Checkpoint):
        yield source
    else:
        with open_checkpoint(source, registry=registry, partial=partial) as checkpoint:
            yield checkpoint


def located(uri: Uri, registry: Registry | None) -> Location:
    return uri if isinstance(uri, Location) else (registry or default_registry()).locate(uri)


def identity_of(location: Location) -> Hashable:
    """What `Location.is_same_file` compares, for when there are many to compare."""
    return location._root.backend.identity(location._path, location.url)


def as_list(texts: Globs) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts or ())


def selected(checkpoint: Checkpoint, include: Globs, exclude: Globs) -> list[Variable]:
    """Selecting nothing is an error, so that a mistyped pattern cannot pass for a clean result."""
    include, exclude = as_list(include), as_list(exclude)
    variables = checkpoint.select(include, exclude)
    if not variables and (include or exclude):
        raise nothing_selected(checkpoint.uri, checkpoint, include, exclude)
    checkpoint._check_expansion(variables)
    return variables


def nothing_selected(
    what: str, names: Iterable[str], include: list[str], exclude: list[str]
) -> InvalidArgument:
    rules = [
        f"{verb} {', '.join(map(repr, globs))}"
        for verb, globs in (("including", include), ("excluding", exclude))
        if globs
    ]
    near = near_names(include[0].strip("*"), names) if include and not exclude else []
    hint = f" A pattern must match a whole name, such as {near[0]!r}." if near else ""
    return InvalidArgument(f"{what}: {' and '.join(rules)} selects no variable.{hint}")
