"""A listing is the table of a checkpoint's tensors. Formats make them, and views rewrite them."""

from __future__ import annotations

from array import array
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, compress, repeat
from operator import itemgetter, not_
from typing import Any, NamedTuple

from ...fs import CkptlensError, limits
from ...fs._internal import cached_property
from .._support.errors import CorruptCheckpoint, UnknownVariable
from .._support.names import matcher, near_names, suggestion
from .rows import Place, Row, TensorSpec, Traits
from .variable import NO_ORIGIN, Variable, VariableOrigin, variable_of_row

Globs = str | Iterable[str] | None
Metadata = Mapping[str, Any] | Callable[[], Mapping[str, Any]] | None


class Check(NamedTuple):
    """Something for `verify` to test that belongs to no variable."""

    what: str
    run: Callable[[], bool]
    """Raises if it finds damage, and otherwise returns whether it tested a checksum."""


class FileCheck(Check):
    """A check of all of a file or an archive, whose URL is `what`, and so of all that it holds."""


class Totals(NamedTuple):
    variables: int
    parameters: int
    nbytes: int


class Listing:
    """An immutable table with a column for each field of `Row`, and facts about its files.

    The columns are lists and arrays, so that a million rows need no object each and no NumPy.
    Listings share them, so nothing may change a column once it is in a listing. The other fields
    mean what those of `Contents` do.
    """

    def __init__(
        self,
        names: Sequence[str] = (),
        specs: Sequence[TensorSpec] = (),
        places: Sequence[Place] = (),
        offsets: Sequence[int] = (),
        *,
        files: Mapping[str, int] | None = None,
        metadata: Metadata = None,
        problems: Sequence[CkptlensError] = (),
        notes: Sequence[str] = (),
        checks: Sequence[Check] = (),
        steps: Sequence[str] = (),
        sections: Collection[str] | None = None,
        format: str | None = None,
        close: Callable[[], None] | None = None,
        origin: VariableOrigin = NO_ORIGIN,
    ) -> None:
        self.names, self.specs, self.places, self.offsets = names, specs, places, offsets
        self.files = files or {}
        self.metadata = metadata
        self.problems = problems
        self.notes = notes
        self.checks = checks
        self.steps = steps
        """What views have done to the stored rows, a phrase each."""
        self.sections = sections
        """The keys of the saved dict that are no tensor, if the format can tell.

        They tell `{"model": state_dict}` from a state dict whose names start with `model.`.
        """
        self.format = format
        self.close = close or _nothing_to_close
        self.origin = origin
        """The checkpoint that these rows belong to, once it is open."""

    @classmethod
    def of(cls, rows: Iterable[Row], **facts: Any) -> Listing:
        """Build a listing from rows. `facts` are the constructor's keywords."""
        rows = list(rows)
        names, specs, places, offsets = ([*map(itemgetter(field), rows)] for field in range(4))
        return cls(names, specs, places, packed(offsets), **facts)

    @classmethod
    def join(cls, parts: Sequence[Listing]) -> Listing:
        """Put listings end to end. A later part's metadata wins, and the first format."""
        each_metadata, closers = [part.metadata for part in parts], [part.close for part in parts]

        def close() -> None:
            for close_part in closers:
                close_part()

        return cls(
            [*chain.from_iterable(part.names for part in parts)],
            [*chain.from_iterable(part.specs for part in parts)],
            [*chain.from_iterable(part.places for part in parts)],
            packed([*chain.from_iterable(part.offsets for part in parts)]),
            files={url: size for part in parts for url, size in part.files.items()},
            metadata=lambda: dict(item for each in each_metadata for item in _load(each).items()),
            problems=[problem for part in parts for problem in part.problems],
            notes=list(dict.fromkeys(note for part in parts for note in part.notes)),
            checks=[check for part in parts for check in part.checks],
            steps=list(dict.fromkeys(step for part in parts for step in part.steps)),
            format=next((part.format for part in parts if part.format), None),
            close=close,
        )

    def replace(self, **fields: Any) -> Listing:
        """Return a listing with other columns or facts."""
        kept = {name: value for name, value in vars(self).copy().items() if name[0] != "_"}
        changed = Listing(**kept | fields)
        for cached, column in ("_spec_counts", "specs"), ("_rows_by_name", "names"):
            if cached in vars(self) and column not in fields:
                vars(changed)[cached] = vars(self)[cached]
        return changed

    def with_rows(self, rows: Iterable[Row]) -> Listing:
        """Return a listing of other rows, with the same facts."""
        new = Listing.of(rows)
        return self.replace(
            names=new.names, specs=new.specs, places=new.places, offsets=new.offsets
        )

    def with_step(self, step: str) -> Listing:
        return self.replace(steps=[*self.steps, step])

    def row(self, name: str) -> Row:
        at = self.find(name)
        return Row(name, self.specs[at], self.places[at], self.offsets[at])

    def prefixed(self, prefix: str) -> Listing:
        """Put `prefix` before every name and every key of the metadata."""
        metadata = self.metadata
        return self.replace(
            names=[prefix + name for name in self.names],
            metadata=lambda: {prefix + key: value for key, value in _load(metadata).items()},
        )

    def take(self, rows: Sequence[int]) -> Listing:
        """Keep the rows with these numbers, in this order."""
        if rows == range(len(self)):
            return self
        return self.replace(
            names=[*map(self.names.__getitem__, rows)],
            specs=[*map(self.specs.__getitem__, rows)],
            places=[*map(self.places.__getitem__, rows)],
            offsets=packed([*map(self.offsets.__getitem__, rows)]),
        )

    def where(self, wanted: Iterable[object]) -> Listing:
        """Keep the rows for which `wanted` is true."""
        rows = array("q", compress(range(len(self)), wanted))
        return self if len(rows) == len(self) else self.take(rows)

    def without(self, names: Collection[str]) -> Listing:
        """Drop the rows with these names."""
        return self.where(map(not_, map({*names}.__contains__, self.names))) if names else self

    def ending_in(self, *endings: str) -> list[str]:
        """Return the names that have one of these endings."""
        return [*compress(self.names, map(str.endswith, self.names, repeat(endings)))]

    def named(self, names: Iterable[str]) -> Listing:
        """Keep the rows with these names, in this order."""
        return self.take([*map(self.find, names)])

    def select(self, include: Globs = None, exclude: Globs = None) -> Listing:
        """Keep the rows that match a glob in `include`, if there is any, and none in `exclude`."""
        chosen = self.where(map(matcher(include), self.names)) if include else self
        return chosen.where(map(not_, map(matcher(exclude), chosen.names))) if exclude else chosen

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[Row]:
        return map(Row, self.names, self.specs, self.places, self.offsets)

    def __contains__(self, name: object) -> bool:
        return name in self._rows_by_name

    def __getitem__(self, name: str) -> Variable:
        return self.variable(self.find(name))

    def find(self, name: str) -> int:
        """Return the number of the row called `name`, or raise `UnknownVariable`."""
        if (row := self._rows_by_name.get(name)) is not None:
            return row
        near = near_names(str(name), self.names)
        message = f"{self.origin.url}: there is no variable {name!r}.{suggestion(near)}"
        raise UnknownVariable(message, near)

    def traits(self, name: str) -> Traits:
        return self.specs[self.find(name)].traits

    def variable(self, number: int) -> Variable:
        """Make a new variable for a row."""
        row = self.names[number], self.specs[number], self.places[number], self.offsets[number]
        return variable_of_row(*row, self.origin)

    def variables(self) -> Iterator[Variable]:
        columns = self.names, self.specs, self.places, self.offsets
        return map(variable_of_row, *columns, repeat(self.origin))

    def load_metadata(self) -> dict[str, Any]:
        return dict(_load(self.metadata))

    def spec_counts(self) -> Mapping[TensorSpec, int]:
        """Return how many rows have each spec, for work that need be done only once for each."""
        return self._spec_counts

    def totals(self) -> Totals:
        counts = self.spec_counts().items()
        parameters = sum(spec.parameters * count for spec, count in counts)
        return Totals(len(self), parameters, sum(spec.nbytes * count for spec, count in counts))

    def check_names_differ(self, where: str) -> None:
        if len(set(self.names)) < len(self):
            [(name, _)] = Counter(self.names).most_common(1)
            raise CorruptCheckpoint(f"{where} more than one variable is named {name!r}.")

    def check_expansion(self) -> None:
        """Refuse a job over variables that together claim more than the files could hold."""
        claimed = sum(max(spec.nbytes, spec.size) * n for spec, n in self.spec_counts().items())
        what = f"{self.origin.url}: its variables"
        limits.check_expansion(claimed, self.origin.stored_bytes, what)

    @cached_property
    def _spec_counts(self) -> Mapping[TensorSpec, int]:
        return Counter(self.specs)

    @cached_property
    def _rows_by_name(self) -> dict[str, int]:
        return dict(zip(self.names, range(len(self)), strict=True))


def _load(metadata: Metadata) -> Mapping[str, Any]:
    return metadata() if callable(metadata) else metadata or {}


def packed(numbers: list[int]) -> Sequence[int]:
    """Return the numbers in eight bytes each, if they fit."""
    try:
        return array("q", numbers)
    except OverflowError:  # A damaged header can name any offset, and reading will say so.
        return numbers


def _nothing_to_close() -> None:
    pass
