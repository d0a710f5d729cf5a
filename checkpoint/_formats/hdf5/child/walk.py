"""Visits each object of a file once, under the name that h5py's `visititems` gives it."""

from collections.abc import Callable
from typing import Any

from h5py import h5g, h5l, h5o

from .refusal import Refusal, explain

_MAX_PROBLEMS = 100


def text(raw: bytes) -> str:
    return raw.decode(errors="surrogateescape")


def address_of(node: Any) -> int:
    """Return the address of an object's header. `h5o.get_info` would walk its whole index."""
    low, high = h5g.get_objinfo(node).objno
    return int(low | high << 32)


class Walk:
    """A walk that, unlike HDF5's own, can carry on past a damaged object."""

    def __init__(self, visit: Callable[[str, Any], None], max_depth: int, *, skip_damage: bool):
        self.problems: list[tuple[str, str]] = []
        """The name of each object that was skipped, and what is wrong with it."""
        self.external_links: list[str] = []
        self._visit, self._max_depth, self._skip_damage = visit, max_depth, skip_damage
        self._seen: set[int] = set()
        self._failure: Exception | None = None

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
        self._visit(name, node)
        if isinstance(node, h5g.GroupID):
            if depth >= self._max_depth:
                raise Refusal("nesting", f"groups are nested more than {self._max_depth:,} deep")
            self._enter(node, f"{name}/", depth + 1)

    def _report(self, name: str, error: Exception) -> None:
        """Skip the object or end the walk. h5py can lose an error that passes through HDF5."""
        try:
            kind, detail = explain(error)
            if kind != "damaged" or not self._skip_damage:
                raise error
            if len(self.problems) < _MAX_PROBLEMS:
                self.problems.append((name, detail))
        except Exception as failure:
            self._failure = self._failure or failure
