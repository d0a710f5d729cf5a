"""Copies and moves many files: first a plan that changes nothing, then the work in parallel."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from .._scheduler.io_profile import LOCAL_IO, slowest_io
from .._scheduler.parallel import parallel_each
from .._support.errors import (
    AlreadyExists,
    FailedPrecondition,
    InvalidArgument,
    IsAFolder,
    NotAFolder,
    NotFound,
)
from .location import CopyProgress, Location
from .writing import (
    copy_width,
    is_link,
    refuse_top,
    rename_folder,
    require_writable,
    shares_backend,
)


class Step(NamedTuple):
    source: Location
    destination: Location
    size: int


class Plan(NamedTuple):
    """The files and folders that one copy or move will handle."""

    files: list[Step]
    folders: list[Step]
    """The folders to make, each before those inside it."""
    whole_folders: list[Step]
    """The folders that a move may be able to rename, without a look inside."""
    move: bool

    @property
    def size(self) -> int:
        return sum(step.size for step in self.files)


def plan(
    sources: Sequence[Location],
    destination: Location,
    *,
    into_folder: bool = False,
    recursive: bool = False,
    move: bool = False,
) -> Plan:
    """Plan a cp or mv: the sources go into `destination` if it is a folder, else become it."""
    require_writable(destination)
    found = destination._stat_before_writing()
    into_folder = into_folder or len(sources) > 1
    if into_folder and found and not found.is_folder:
        raise NotAFolder(f"{destination.url}: is a file, not a folder.")
    into_folder = into_folder or bool(found and found.is_folder)

    pairs = [
        (source, destination._below(source.name) if into_folder and source.name else destination)
        for source in sources
    ]
    work = plan_pairs(pairs, recursive=recursive, move=move)
    if into_folder and found is None:
        work.folders.insert(0, Step(destination, destination, 0))
    return work


def plan_pairs(pairs: Iterable[tuple[Location, Location]], *, recursive: bool, move: bool) -> Plan:
    """Plan a copy or move in which each source becomes its own target."""
    work = Plan([], [], [], move)
    for source, target in pairs:
        info = source.stat()
        if move:
            require_writable(source)
            refuse_top(source)
        if recursive and not info.size:  # A folder, or what may be the marker of one.
            source._root.backend.refuse_unlisted(source._path, source.url)
        if not info.is_folder:
            work.files.append(Step(source, target, info.size))
            continue
        if not recursive:
            raise IsAFolder(f"{source.url}: is a folder. Ask for a recursive copy (-r).")
        _refuse_nesting(source, target)
        has_real_folders = source._root.backend.has_links
        if move and has_real_folders and shares_backend(source, target) and not target.exists():
            work.whole_folders.append(Step(source, target, 0))
        else:
            _add_tree(work, source, target)
    _refuse_clashes(work)
    return work


def _refuse_nesting(source: Location, target: Location) -> None:
    if type(source._root.unpinned) is not type(target._root.unpinned):
        return
    # Up past the root of the target's mount, which may itself lie inside the source.
    for depth in range(len(target._parts), -1, -1):
        above = Location(target._root, target._parts[:depth], False)
        if not source.is_local and depth < target._root.mount_depth and above._path != source._path:
            continue  # The mount's credentials may not reach there.
        if above.is_same_file(source):
            raise InvalidArgument(f"{source.url}: cannot go inside itself, to {target.url}.")


def _add_tree(work: Plan, source: Location, target: Location) -> None:
    if work.move and is_link(source):
        raise _linked_folder(source)
    work.folders.append(Step(source, target, 0))
    depth = len(source._parts)
    for below, entry in source.walk():
        if entry.is_folder and entry.is_link:
            raise _linked_folder(below)
        step = Step(below, target._below(*below._parts[depth:]), entry.size)
        (work.folders if entry.is_folder else work.files).append(step)


def _linked_folder(link: Location) -> FailedPrecondition:
    return FailedPrecondition(
        f"{link.url}: is a symbolic link to a folder, which is neither followed nor recreated. "
        "Name it by itself to copy what it holds."
    )


def _refuse_clashes(work: Plan) -> None:
    sources: dict[Location, Location] = {}
    for source, destination, _ in work.files + work.whole_folders:
        if (other := sources.setdefault(destination, source)) is not source:
            raise InvalidArgument(f"{other.url} and {source.url} would both be {destination.url}.")
    # Files go side by side, so one could be overwritten before it has been read.
    by_path = {step.source._path: step.source for step in work.files}
    for source, destination, _ in work.files:
        other = by_path.get(destination._path, source)
        if other is not source and other.is_same_file(destination):
            raise InvalidArgument(f"{source.url} would replace {other.url}, which is a source too.")


def carry_out(work: Plan, *, overwrite: bool = True, progress: CopyProgress | None = None) -> None:
    """Do what a plan says. A move removes each file only once its own copy is whole.

    Without `overwrite`, a file whose destination exists is left where it is.
    """
    holding_files = {step.destination.parent for step in work.files}
    for _, folder, _ in work.folders:
        # On an object store, a folder with a file in it needs no marker.
        if not (folder in holding_files and folder._root.auto_mkdir):
            folder.mkdir(parents=True)
    for source, destination, _ in work.whole_folders:
        if not rename_folder(source, destination):
            piecemeal = Plan([], [], [], move=True)
            _add_tree(piecemeal, source, destination)
            carry_out(piecemeal, overwrite=overwrite, progress=progress)

    kept: list[Location] = []

    def transfer(step: Step, move: bool) -> None:
        operation = step.source.rename if move else step.source.copy
        try:
            operation(step.destination, overwrite=overwrite, progress=progress)
        except AlreadyExists:
            if overwrite:
                raise
            kept.append(step.source)
            if progress:
                progress(step.size)

    # Links are all copied first, while what they point to is still there.
    links = {step for step in work.files if work.move and is_link(step.source)}
    ends = (end._io for step in work.files for end in (step.source, step.destination))
    io = slowest_io([LOCAL_IO, *ends])
    width = io.bulk_width // copy_width(io)  # Each file is itself read several parts at a time.
    parallel_each(lambda step: transfer(step, False), links, width)
    for link in {step.source for step in links}.difference(kept):
        link.remove()
    files = [step for step in work.files if step not in links]
    parallel_each(lambda step: transfer(step, work.move), files, width)

    for source, destination, _ in reversed(work.folders if work.move else []):
        if source is not destination:
            with suppress(NotFound):  # On an object store, a folder goes with its last file.
                if not (kept and source.children()):
                    source.rmdir()
