"""Publishes what `convert` writes, so that the result appears whole or not at all.

One file is atomic by itself. Shards count only through their index, which is written last. New
shards never take the name of one that the present index lists, so until the index is replaced the
old checkpoint is intact, whenever the process dies. Files that go beside the weights, such as a
config, appear just before them, and are put back as they were if the weights then fail to.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from typing import BinaryIO

from ....fs import AlreadyExists, CkptlensError, InvalidArgument, IsAFolder, Location, NotFound
from ....fs._internal import require_writable, translated
from ..._encodings.json_text import read_json
from ..._opening.checkpoint import Checkpoint
from ..._support.errors import CorruptCheckpoint
from ..inputs import identity_of
from .writers import Entry

INDEX_SUFFIX = ".index.json"

_MAX_OPEN_DRAFTS = 200  # Each holds a descriptor.


class Output:
    """The files that a conversion is to write. Nothing changes before `publishing`."""

    def __init__(
        self,
        single: Location,
        shards: Sequence[Sequence[Entry]],
        sources: Sequence[Checkpoint],
        force: bool,
        beside: Mapping[str, bytes],
    ) -> None:
        """Choose the names and check that they are free. One shard is written to `single`."""
        require_writable(single)
        self._folder = single.parent
        self._shards = shards
        self._force = force
        self.beside = {self._folder.child(name): data for name, data in beside.items()}
        self._index = self._folder.child(single.name + INDEX_SUFFIX)
        stem, suffix = os.path.splitext(single.name)
        old_shards = self._listed(re.compile(rf"{re.escape(stem)}-\d+-of-\d+{re.escape(suffix)}"))

        self.files = [single]
        self.entry = single
        if len(shards) > 1:
            for digits in count(5):
                total = f"{len(shards):0{digits}}"
                names = [f"{stem}-{n + 1:0{digits}}-of-{total}{suffix}" for n in range(len(shards))]
                if old_shards.isdisjoint(names):
                    break
            self.files = [*map(self._folder.child, names), self._index]
            self.entry = self._index
        # Either form would hide the other from whoever opens the folder.
        other_form = [self._index if self.entry is single else single]
        other_form += map(self._folder.child, sorted(old_shards))
        self._outdated = [location for location in other_form if location._stat_before_writing()]
        taken = [location for location in reversed(self.files) if location._stat_before_writing()]
        self._replaced = [location for location in self.beside if location._stat_before_writing()]
        for source in sources:
            refuse_to_replace([*taken, *self._outdated, *self._replaced], source, force)

    @contextmanager
    def publishing(self) -> Iterator[Callable[[Callable[[BinaryIO, Sequence[Entry]], None]], None]]:
        """Yield a function that writes all the shards, with the one that it is given."""
        with ExitStack() as undo:
            self._make_folder(self._folder, undo)
            with ExitStack() as drafts:
                yield lambda write: self._write_shards(write, drafts, undo)
                self._write_beside(undo)
            if self.entry is self._index:
                with self._index.create(overwrite=self._force) as file:
                    file.write(self._index_text())
            undo.pop_all()
        for location in self._outdated:
            with suppress(NotFound):
                location.remove()

    def _write_shards(
        self, write: Callable[[BinaryIO, Sequence[Entry]], None], drafts: ExitStack, undo: ExitStack
    ) -> None:
        for number, (location, entries) in enumerate(zip(self.files, self._shards, strict=False)):
            # Local drafts have no name yet, so they wait and appear together. Others are gathered
            # in a temporary file, and would need room for the whole checkpoint.
            if number % (_MAX_OPEN_DRAFTS if location.is_local else 1) == 0:
                drafts.close()
            file = drafts.enter_context(self._created(location, undo))
            write(file, entries)
            if location.is_local and location is not self.entry:
                with translated(location.url):
                    file.flush()
                    os.fsync(file.fileno())  # Now, so that publishing them all takes no time.

    def _write_beside(self, undo: ExitStack) -> None:
        for location, data in self.beside.items():
            old = location.open() if location in self._replaced else None
            before = None if old is None else bytes(old.read(0, old.size))
            with location.create(overwrite=self._force) as file:
                file.write(data)
            undo.callback(_put_back, location, before)

    @contextmanager
    def _created(self, location: Location, undo: ExitStack) -> Iterator[BinaryIO]:
        with location.create(overwrite=self._force) as file:
            yield file
        if location is not self.entry:
            undo.callback(self._withdraw, location)

    def _withdraw(self, shard: Location) -> None:
        with suppress(CkptlensError):
            # Storage can report a failure for an index that it did take.
            if shard.name not in self._listed(re.compile(".*")):
                shard.remove()

    def _make_folder(self, folder: Location, undo: ExitStack) -> None:
        if folder.parent != folder and not folder._stat_before_writing():
            self._make_folder(folder.parent, undo)
            folder.mkdir(parents=True)
            undo.callback(_remove_if_empty, folder)

    def _listed(self, pattern: re.Pattern[str]) -> set[str]:
        """Return the files of the present index that `pattern` shows to be its own."""
        try:
            index = read_json(self._index.open())
        except (IsAFolder, CorruptCheckpoint):
            return set()
        except self._index._root.backend.absence_errors:
            return set()
        files = index.get("weight_map") if isinstance(index, dict) else None
        names = set(map(str, files.values())) if isinstance(files, dict) else set()
        return set(filter(pattern.fullmatch, names))

    def _index_text(self) -> bytes:
        placed = list(zip(self.files, self._shards, strict=False))
        document = {
            "metadata": {"total_size": sum(e.nbytes for _, entries in placed for e in entries)},
            "weight_map": {e.name: file.name for file, entries in placed for e in entries},
        }
        return f"{json.dumps(document, indent=2)}\n".encode()


def _put_back(location: Location, data: bytes | None) -> None:
    with suppress(CkptlensError):
        if data is None:
            location.remove()
        else:
            with location.create(overwrite=True) as file:
                file.write(data)


def _remove_if_empty(folder: Location) -> None:
    with suppress(CkptlensError):
        folder.rmdir()


def refuse_to_replace(existing: list[Location], source: Checkpoint, force: bool) -> None:
    if not existing:
        return
    own = {
        identity_of(file.location)
        for file in source._opening.targets()
        if file._blob is not None or file.url in source.files
    }
    for location in existing:
        if identity_of(location) in own:
            raise InvalidArgument(
                f"{location.url}: is a file of the source, {source.uri}, which is never replaced."
            )
        if location.stat().is_folder:
            raise IsAFolder(f"{location.url}: is a folder.")
    if not force:
        raise AlreadyExists(f"{existing[0].url}: already exists. Replace it with --force.")
