"""Defines the inert stand-ins that a pickle is read into, and checked ways to look inside them.

None, bools, numbers, short strings, lists and tuples are themselves. The values can be cyclic, or
share so much that they are exponentially large, so they must never be hashed, compared or printed.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from ....fs import Blob
from ..._support.errors import Malformed
from .budget import Budget


class Global:
    """A class or function that is known only by its dotted name."""

    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        self.name = name


class Dict(list[Any]):
    """A dict that is kept as its keys and values in turn, so that no key is hashed."""

    __slots__ = ()

    def pairs(self) -> Iterator[tuple[Any, Any]]:
        each = iter(self)
        return zip(each, each, strict=True)


class Record:
    """A call of `maker` that was never made, with what the pickle then did to its result."""

    __slots__ = ("args", "entries", "items", "maker", "state")

    def __init__(self, maker: Any, args: tuple[Any, ...]) -> None:
        self.maker = maker
        self.args = args
        self.state: Any = None
        self.items: list[Any] | None = None
        self.entries: Dict | None = None

    @property
    def kind(self) -> str:
        """The maker's name, or nothing if the pickle builds the maker too."""
        return self.maker.name if type(self.maker) is Global else ""


class Instance(Record):
    """A record whose maker is a class and whose arguments go to `__new__`."""

    __slots__ = ()


class Span:
    """Long bytes or UTF-8 text that is left in the file."""

    def __init__(self, blob: Blob, *, is_text: bool, head: bytes = b"") -> None:
        self.blob = blob
        self.head = head
        """The first bytes as they are stored, if they were at hand."""
        self.is_text = is_text
        self.decoded = None if is_text else blob
        """The bytes that it stands for, kept because finding them takes a pass over any text."""


def unresolved(reference: Any) -> Record:
    """Return a stand-in for what a persistent id refers to, if the reader does not know."""
    record = Record(None, ())
    record.state = reference
    return record


def items_of(value: Any, count: int | None = None) -> Sequence[Any]:
    """Return `value` if it is a tuple or a list, of just `count` items if that is given."""
    if type(value) is not tuple and type(value) is not list:
        raise Malformed("a value that should be a tuple or a list is not one")
    if count not in (None, len(value)):
        raise Malformed(f"a tuple or a list has {len(value):,} items, and should have {count}")
    return value


def unpack(value: Any, required: int, optional: int = 0) -> Sequence[Any]:
    """Return the first items of a tuple or a list, with None for optional ones that it lacks."""
    items = (value if type(value) is tuple else items_of(value))[: required + optional]
    if len(items) < required:
        raise Malformed(f"a tuple or a list has {len(items)} items, and needs {required}")
    return (*items, *[None] * (required + optional - len(items))) if optional else items


def is_record(value: Any, *kinds: str) -> bool:
    return isinstance(value, Record) and value.kind in kinds


def pairs_of(mapping: Any, budget: Budget) -> list[Sequence[Any]]:
    """Return the entries of a dict or of an instance of a subclass. Anything else has none."""
    pairs: list[Sequence[Any]] = []
    if is_record(mapping, "collections.OrderedDict") and mapping.args:  # As Python 2 wrote it.
        pairs += (items_of(pair, 2) for pair in items_of(mapping.args[0] or ()))
    entries = mapping.entries if isinstance(mapping, Record) else mapping
    if type(entries) is Dict:
        pairs += entries.pairs()
    budget.spend(1 + len(pairs))
    return pairs


def fields_of(mapping: Any, budget: Budget) -> dict[str, Any]:
    """Return the entries whose keys are strings, which are safe to hash."""
    return {key: value for key, value in pairs_of(mapping, budget) if type(key) is str}


def attributes_of(record: Record, budget: Budget) -> dict[str, Any] | None:
    """Return the object's attributes, or None if its state means something only to its class."""
    state = record.state
    if state is None:
        return {}
    if type(state) is Dict or is_record(state, "collections.OrderedDict"):
        pairs = pairs_of(state, budget)
    elif type(state) is tuple and len(state) == 2 and type(state[1]) is Dict:
        if state[0] is not None and type(state[0]) is not Dict:
            return None
        pairs = pairs_of(state[0], budget) + pairs_of(state[1], budget)  # `__dict__`, `__slots__`.
    else:
        return None
    attributes = {key: value for key, value in pairs if type(key) is str}
    return attributes if len(attributes) == len(pairs) else None
