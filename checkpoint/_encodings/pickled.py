"""What a pickle is read into: inert stand-ins, and the budget that bounds the work on them.

None, bools, numbers, short strings, lists and tuples are themselves. The values can be cyclic, or
share so much that they are exponentially large, so they must never be hashed, compared or printed.
"""

from collections.abc import Iterator
from typing import Any

from ...fs import Blob, limits

STEP_BYTES = 256
"""The memory that one step may take, which is how steps are held to the expansion limits."""


class Budget:
    """Steps for reading one file's pickles and going through them, earned by the bytes read."""

    def __init__(self, url: str, stored_bytes: int, free_bytes: int | None = None) -> None:
        """`free_bytes` is what may be spent unearned, if that has to be shared with other files."""
        self.url = url
        self._free_bytes = limits.expansion_bytes if free_bytes is None else free_bytes
        self.justified_bytes = 0
        """The bytes read so far, or the file's size if they came from decompressing it."""
        self._stored_bytes = stored_bytes
        self._read = self._spent = 0
        self.earn(0)

    def earn(self, nbytes: int) -> None:
        """Call it before reading that many bytes."""
        self._read += nbytes
        limits.check("header_bytes", self._read, f"{self.url}: the size of its pickles")
        self.justified_bytes = min(self._read, self._stored_bytes)
        memory = max(self._free_bytes, self.justified_bytes * limits.expansion_ratio)
        self._allowed = min(limits.pickle_steps, memory // STEP_BYTES)

    def spend(self, steps: int) -> None:
        self._spent += steps
        if self._spent > self._allowed:
            limits.check("pickle_steps", self._spent, f"{self.url}: the number of pickle steps")
            what = f"{self.url}: its pickle"
            limits.check_expansion(self._spent * STEP_BYTES, self.justified_bytes, what)
            fact = f"{what} takes over {self._allowed:,} steps for {self.justified_bytes:,} bytes"
            raise limits.exceeded("expansion_ratio", fact)


class Global:
    """A class or function, by its dotted name."""

    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        self.name = name


class Dict(list[Any]):
    """A dict, as its keys and values in turn."""

    __slots__ = ()

    def pairs(self) -> Iterator[tuple[Any, Any]]:
        each = iter(self)
        return zip(each, each, strict=True)


class Record:
    """What calling `maker` would have given, and what the pickle then did to the result."""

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


class Persistent:
    """A reference to something that is stored outside the pickle."""

    __slots__ = ("id",)

    def __init__(self, id: Any) -> None:
        self.id = id


class Span:
    """Long bytes or UTF-8 text, left in the file."""

    __slots__ = ("decoded", "is_text", "offset", "size", "whole")

    def __init__(self, whole: Blob, offset: int, size: int, *, is_text: bool) -> None:
        self.whole = whole
        self.offset = offset
        self.size = size
        self.is_text = is_text
        self.decoded: Blob | None = None
        """The bytes that the text stands for, kept because finding them takes a pass over it."""

    @property
    def blob(self) -> Blob:
        return self.whole.window(self.offset, self.size)


def is_record(value: Any, *kinds: str) -> bool:
    return isinstance(value, Record) and value.kind in kinds


def pairs_of(mapping: Any, budget: Budget) -> list[tuple[Any, Any]]:
    """The entries of a dict or of an instance of a subclass. Anything else has none."""
    pairs: list[tuple[Any, Any]] = []
    if is_record(mapping, "collections.OrderedDict") and mapping.args:  # As Python 2 wrote it.
        pairs += ((key, value) for key, value in mapping.args[0])
    entries = mapping.entries if isinstance(mapping, Record) else mapping
    if type(entries) is Dict:
        pairs += entries.pairs()
    budget.spend(1 + len(pairs))
    return pairs


def fields_of(mapping: Any, budget: Budget) -> dict[str, Any]:
    """The entries whose keys are strings, which are safe to hash."""
    return {key: value for key, value in pairs_of(mapping, budget) if type(key) is str}


def attributes_of(record: Record, budget: Budget) -> dict[str, Any] | None:
    """The object's attributes, or None if its state means something only to its class."""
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
