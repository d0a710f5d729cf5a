"""The limits on what an input may make ckptlens do.

Defaults sit above what real models bring. They hold for the whole process.
"""

import os
from typing import overload

from .errors import InvalidArgument, LimitExceeded
from .units import parse_size


class Limit:
    """One limit: the value that was assigned, else its environment variable, else its default."""

    def __init__(self, default: int, meaning: str) -> None:
        self.default = default
        self.meaning = meaning

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name
        self.variable = f"CKPTLENS_LIMIT_{name.upper()}"

    @overload
    def __get__(self, limits: None, owner: type) -> "Limit": ...
    @overload
    def __get__(self, limits: "Limits", owner: type) -> int: ...
    def __get__(self, limits: "Limits | None", owner: type) -> "Limit | int":
        if limits is None:
            return self
        if self.name in limits._assigned:
            return limits._assigned[self.name]
        text = os.environ.get(self.variable)
        try:
            return parse_size(text) if text else self.default
        except InvalidArgument as error:
            raise InvalidArgument(f"{self.variable}: {error}") from None

    def __set__(self, limits: "Limits", value: int | str) -> None:
        limits._assigned[self.name] = parse_size(value)

    def __delete__(self, limits: "Limits") -> None:
        limits._assigned.pop(self.name, None)


class Limits:
    """The limits of this process. Assign to one to change it, and delete it to go back."""

    __slots__ = ("_assigned",)

    header_bytes = Limit(512 << 20, "Bytes of one header, index, pickle or other metadata")
    variables = Limit(5_000_000, "Variables in a checkpoint, or members in an archive")
    rank = Limit(32, "Dimensions of a variable")
    nesting = Limit(100, "Depth of nested containers, groups or subgraphs")
    shards = Limit(100_000, "Files that one checkpoint refers to")
    chunks = Limit(10_000_000, "Separately stored pieces of one variable")
    pickle_steps = Limit(200_000_000, "Opcodes in one pickle")
    decoded_bytes = Limit(4 << 30, "Bytes of one piece that can only be decoded whole")
    expansion_bytes = Limit(256 << 20, "Bytes that any input may expand to, however small it is")
    expansion_ratio = Limit(1100, "Beyond that, how many times its stored size it may expand to")
    download_bytes = Limit(1 << 30, "Bytes downloaded whole from a server that ignores Range")
    drift_bytes = Limit(1 << 30, "Values that a scan for drift keeps, to read each step only once")
    hdf5_seconds = Limit(4, "CPU seconds that h5py may spend without reading anything new")
    hdf5_memory_bytes = Limit(768 << 20, "Memory that h5py may use, plus a share of what it reads")
    json_values = Limit(1_000_000, "Values of a tensor in one JSON reply of the service")
    request_bytes = Limit(64 << 10, "Bytes of the query or body of a request to the service")

    def __init__(self) -> None:
        self._assigned: dict[str, int] = {}

    def check(self, name: str, amount: int, what: str) -> None:
        """Refuse `amount` if it is past the limit `name`. `what` names the file and the thing."""
        if amount > getattr(self, name):
            raise self.exceeded(name, f"{what} is {amount:,}")

    def check_expansion(self, expanded: int, stored: int, what: str) -> None:
        """Refuse to turn `stored` bytes into `expanded` bytes if no honest file would ask."""
        if expanded > self.expansion_bytes and expanded > stored * self.expansion_ratio:
            raise self.exceeded(
                "expansion_bytes",
                f"{what} would expand to {expanded:,} bytes from {stored:,} stored, "
                f"over {self.expansion_ratio:,} times as many",
            )

    def exceeded(self, name: str, fact: str) -> LimitExceeded:
        """Return the error for the limit `name`, which states `fact` and how to raise it."""
        limit: Limit = getattr(Limits, name)
        return LimitExceeded(
            f"{fact}, past the limit {name} = {getattr(self, name):,}. If you trust the input, "
            f"raise it with {limit.variable} or under [limits] in the config file."
        )


limits = Limits()
