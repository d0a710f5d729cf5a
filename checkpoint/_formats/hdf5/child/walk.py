"""Visits each object of a file once, under the name that h5py's `visititems` gives it."""

from abc import ABC, abstractmethod
from typing import Any

from h5py import h5g, h5l, h5o

from .refusal import Refusal


def text(raw: bytes) -> str:
    return raw.decode(errors="surrogateescape")


def address_of(node: Any) -> int:
    """Where an object's header is. `h5o.get_info` would walk its whole index to size it."""
    low, high = h5g.get_objinfo(node).objno
    return int(low | high << 32)


class Walk(ABC):
    """Unlike HDF5's own walk, this one can carry on past a damaged object."""

    def __init__(self, max_depth: int) -> None:
        self.external_links: list[str] = []
        self._max_depth = max_depth
        self._seen: set[int] = set()
        self._failure: Exception | None = None

    @abstractmethod
    def visit(self, name: str, node: Any) -> None: ...

    def on_error(self, name: str, error: Exception) -> None:
        """Raise to end the walk."""
        raise error

    def run(self, root: Any) -> None:
        self._seen.add(address_of(root))
        self._enter(root, "", 0)
        if self._failure:
            raise self._failure

    def _enter(self, group: Any, prefix: str, depth: int) -> None:
        # Members are opened during the iteration, which keeps the group's names in memory.
        # Afterwards, names that outgrow HDF5's cache would be read again for every member.
        def follow(key: bytes, link: Any) -> bool:
            name = prefix + text(key)
            try:
                if link.type == h5l.TYPE_EXTERNAL:
                    self.external_links.append(name)
                elif link.type == h5l.TYPE_HARD and link.u not in self._seen:
                    self._seen.add(link.u)
                    self._open(group, key, name, depth)
            except Exception as error:
                self._report(name, error)
            return self._failure is not None

        try:
            group.links.iterate(follow, info=True)
        except Exception as error:
            self._report(prefix[:-1] or "/", error)

    def _open(self, group: Any, key: bytes, name: str, depth: int) -> None:
        if b"/" in key or key == b".":  # It would be followed as a path.
            raise Refusal("damaged", "no link can have that name")
        node = h5o.open(group, key)
        self.visit(name, node)
        if isinstance(node, h5g.GroupID):
            if depth >= self._max_depth:
                raise Refusal("nesting", f"groups are nested more than {self._max_depth:,} deep")
            self._enter(node, f"{name}/", depth + 1)

    def _report(self, name: str, error: Exception) -> None:
        """An exception is not let through HDF5's frames, where h5py can lose it."""
        try:
            self.on_error(name, error)
        except Exception as failure:
            self._failure = self._failure or failure
