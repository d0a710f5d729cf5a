"""An open checkpoint: a mapping from names to variables."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import ItemsView, Iterable, Iterator, Mapping, ValuesView
from itertools import chain
from operator import attrgetter
from typing import Any, Self

from ..fs import CkptlensError, Location, Registry, default_registry, limits
from ..fs._parallel import REMOTE_WIDTH, parallel_map
from ._detect import detect
from ._engine.source import Array
from ._errors import CorruptCheckpoint, UnknownVariable, parsing
from ._format import Contents
from ._names import matcher, near_names, suggestion
from ._order import natural_order
from ._target import Target
from ._variable import Origin, Variable

_MAX_DIMENSION = 2**63 - 1
_BYTES_TO_SORT_A_CHARACTER = 32


class Checkpoint(Mapping[str, Variable]):
    """Variables by name, in natural order. Threads may share one. Get it from `open_checkpoint`."""

    def __init__(
        self, location: Location, target: Target, format: str, contents: Contents, forced: bool
    ) -> None:
        self.uri = target.url
        """The path that was opened, free of secrets."""
        self.format = contents.format or format
        self.files = list(contents.files)
        self.problems: list[CkptlensError] = list(contents.problems)
        """The damage that `partial=True` let pass."""
        self.notes = list(contents.notes)
        """Anything unusual that a person should know about this checkpoint."""
        self._location = location
        self._forced_format = format if forced else None
        self._contents = contents
        self._origin = Origin(self.uri, sum(contents.files.values()))
        self._variables = _by_name(contents, self._origin)
        self._order: list[Variable] | None = None
        self._metadata: dict[str, Any] | None = None
        self._consulted = [each for each in target._family.values() if each._blob or each._entries]
        self._versions = [
            (each.name, each._blob.signature) for each in self._consulted if each._blob
        ]

    @property
    def metadata(self) -> dict[str, Any]:
        """What the checkpoint stores besides tensors, as plain data."""
        if self._metadata is None:
            stored = self._contents.metadata
            with parsing(self.uri):
                self._metadata = dict(stored() if callable(stored) else stored or {})
        return self._metadata

    def __getitem__(self, name: str) -> Variable:
        try:
            return self._variables[name]
        except KeyError:
            near = near_names(str(name), self)
        raise UnknownVariable(f"{self.uri}: there is no variable {name!r}.{suggestion(near)}", near)

    def __iter__(self) -> Iterator[str]:
        return map(attrgetter("name"), self._in_order())

    def __len__(self) -> int:
        return len(self._variables)

    def __contains__(self, name: object) -> bool:
        return name in self._variables

    def get(self, name: str, default: Any = None) -> Any:
        return self._variables.get(name, default)  # Mapping's would search for near names first.

    def values(self) -> ValuesView[Variable]:
        return _Values(self)

    def items(self) -> ItemsView[str, Variable]:
        return _Items(self)

    def select(
        self, include: str | Iterable[str] | None = None, exclude: str | Iterable[str] | None = None
    ) -> list[Variable]:
        """The variables that match a glob in `include`, if there is any, and none in `exclude`."""
        variables = self._in_order()
        if include:
            included = matcher(include)
            variables = [variable for variable in variables if included(variable.name)]
        if exclude:
            excluded = matcher(exclude)
            variables = [variable for variable in variables if not excluded(variable.name)]
        return list(variables)

    def read_all(self, names: Iterable[str] | None = None) -> dict[str, Array]:
        """The values of the named variables, or of all, read in parallel."""
        from ._read_all import read_together

        if isinstance(names, str):
            names = [names]
        variables = self.select() if names is None else [self[name] for name in names]
        self._check_expansion(variables)
        return read_together(variables, is_local=self._location.is_local)

    def close(self) -> None:
        """Release what the format holds, such as a child process."""
        if self._contents.close is not None:
            self._contents.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Checkpoint {self.uri!r}, {self.format}, {len(self):,} variables>"

    def _in_order(self) -> list[Variable]:
        if self._order is None:
            unsorted = list(self._variables.values())
            self._order = list(map(unsorted.__getitem__, natural_order(list(self._variables))))
        return self._order

    def _check_expansion(self, variables: Iterable[Variable]) -> None:
        """Refuse a job over variables that together claim more than the files could hold."""
        claimed = sum(max(variable.nbytes, variable.size) for variable in variables)
        limits.check_expansion(claimed, self._origin.stored_bytes, f"{self.uri}: its variables")

    @property
    def _signature(self) -> str:
        """Differs between versions of the files that the listing came from."""
        import hashlib

        files = self._contents.files
        listed = [version for each in self._consulted for version in each._listed_versions(files)]
        return hashlib.sha256(ascii(sorted(self._versions + listed)).encode()).hexdigest()[:32]

    def _is_current(self) -> bool:
        """Whether opening the same path again would give the same checkpoint."""
        width = 1 if self._location.is_local else REMOTE_WIDTH
        now = self._location._pinned()  # A branch of the Hub may have moved since.
        files = self._contents.files
        return all(parallel_map(lambda each: each._is_current(now, files), self._consulted, width))


class _Values(ValuesView[Variable]):
    """Mapping's own views make two Python calls for each variable."""

    _mapping: Checkpoint

    def __iter__(self) -> Iterator[Variable]:
        return iter(self._mapping._in_order())


class _Items(ItemsView[str, Variable]):
    _mapping: Checkpoint

    def __iter__(self) -> Iterator[tuple[str, Variable]]:
        return zip(self._mapping, self._mapping.values(), strict=True)


def open_checkpoint(
    uri: str | os.PathLike[str] | Location,
    *,
    registry: Registry | None = None,
    storage_options: Mapping[str, Any] | None = None,
    format: str | None = None,
    partial: bool = False,
) -> Checkpoint:
    """Read the metadata of the checkpoint at `uri`: a file, an index, a prefix or a folder.

    The format is told from the content unless `format` names one. A missing shard or a cut-off
    file is an error; with `partial` it goes to `problems`, and what is whole can be read.
    """
    if not isinstance(uri, Location):
        uri = (registry or default_registry()).locate(uri, storage_options)
    target = Target(uri._pinned())
    with parsing(target.url):
        reader, entry = detect(target, format)
    with parsing(entry.url):
        contents = reader.open(entry)
        try:
            if contents.problems and not partial:
                raise contents.problems[0]
            return Checkpoint(uri, target, reader.name, contents, forced=format is not None)
        except BaseException:
            if contents.close is not None:
                contents.close()
            raise


def _by_name(contents: Contents, origin: Origin) -> dict[str, Variable]:
    """Holds every format to the same limits."""
    url, variables = origin.url, contents.variables
    limits.check("variables", len(variables), f"{url}: the number of variables")
    by_name = {}
    shapes = []  # As a set, a file could pick collisions.
    shape = None
    letters = 0
    for variable in variables:  # Once only: a large listing is far larger than a core's cache.
        variable._origin = origin
        by_name[variable.name] = variable
        letters += len(variable.name)
        if variable.shape is not shape:
            shapes.append(shape := variable.shape)
    limits.check("rank", max(map(len, shapes), default=0), f"{url}: the rank of a variable")
    for size in set(chain.from_iterable(shapes)):
        if type(size) is not int or not 0 <= size <= _MAX_DIMENSION:
            name = next(variable.name for variable in variables if size in variable.shape)
            raise CorruptCheckpoint(f"{url}: {name!r} has a dimension of {size!r}.")
    if len(by_name) < len(variables):
        [(name, _)] = Counter(variable.name for variable in variables).most_common(1)
        raise CorruptCheckpoint(f"{url}: more than one variable is named {name!r}.")
    # Names that share their beginnings are stored once, and can be far longer than the files.
    sorting = _BYTES_TO_SORT_A_CHARACTER * letters
    limits.check_expansion(sorting, origin.stored_bytes, f"{url}: its names, once sorted,")
    return by_name
