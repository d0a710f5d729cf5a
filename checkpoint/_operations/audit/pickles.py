"""Collects what pickles name, and the byte strings in them that may be pickles too.

A pickle can call only what it names, so the names are all that is judged, whether or not they seem
to be called. They count even if the pickle then breaks, since a loader runs it as it reads.
"""

import re
from typing import Any

from ....fs import Blob
from ..._encodings.pickle.budget import Budget
from ..._encodings.pickle.objects import Dict, Global, Record, Span, is_record
from ..._encodings.pickle.unpickler import Unpickler
from ..._formats.pytorch.arrays import inline_blob
from ..._formats.pytorch.store import Store
from ..._formats.pytorch.stream import PlainStore, StreamStore
from ..._formats.pytorch.tar import TarStore
from ..._support.errors import Malformed
from .allowed import NESTED_LOADER

_DUP, _STACK_GLOBAL = 0x32, 0x93
_SAVED_OBJECT = re.compile(rb"\x80[\x02-\x05]|PK\x03\x04|\x93NUMPY|c[\w.]+\n[\w.]+\n|\([dlc]")


class Watch:
    """What the pickles in one file have shown so far."""

    def __init__(self) -> None:
        self.names: dict[str, None] = {}
        self.pickles = 0
        self.loaded: dict[int, Any] = {}
        """The arguments of `NESTED_LOADER`, by their `id`."""
        self.carried: dict[int, Any] = {}
        """Other byte strings that start as a saved object does."""
        self.loose_loaders = 0
        """How often `NESTED_LOADER` was put on the stack, and not then called on plain bytes."""
        self._seen: dict[int, Any] = {}

    def nested(self, url: str) -> list[tuple[Blob, bool]]:
        """Return the nested objects, each with whether the pickle itself would load it."""
        values = (self.carried | self.loaded).items()
        return [(inline_blob(value, url), key in self.loaded) for key, value in values]

    def note_push(self, value: Any) -> None:
        if type(value) is Global and value.name == NESTED_LOADER:
            self.loose_loaders += 1

    def look_through(self, root: Any) -> None:
        pending = [root]
        while pending:
            value = pending.pop()
            is_container = type(value) in (tuple, list, Dict)
            if not (is_container or isinstance(value, Record | Span | bytes)):
                continue
            if id(value) in self._seen:
                continue
            self._seen[id(value)] = value
            if is_container:
                pending += value
            elif (head := _head_of_bytes(value)) is not None:
                if _SAVED_OBJECT.match(head):
                    self.carried[id(value)] = value
            elif isinstance(value, Record):
                pending += value.args, value.state, value.items, value.entries
                is_loader = value.kind == NESTED_LOADER and len(value.args) == 1
                if is_loader and _head_of_bytes(value.args[0]) is not None:
                    self.loaded[id(value.args[0])] = value.args[0]
                    self.loose_loaders -= 1


def _head_of_bytes(value: Any) -> bytes | None:
    """Return how `value` starts, if it is bytes that the file spells out."""
    if type(value) is bytes:
        return value[:256]
    if type(value) is Span:
        return None if value.is_text else value.head
    if not is_record(value, "_codecs.encode") or len(value.args) != 2:
        return None
    text, codec = value.args
    if type(text) is Span and text.is_text:
        text = text.head.decode(errors="ignore")
    if type(text) is not str or type(codec) is not str or codec != "latin1":
        return None
    return text.encode("latin-1")[:256] if max(text, default="") <= "\xff" else None


class _Memo(list[Any]):
    watch: Watch

    def __getitem__(self, index: Any) -> Any:
        self.watch.note_push(value := super().__getitem__(index))
        return value


class _WatchedUnpickler(Unpickler):
    watch: Watch
    _has_gaps = _trusts_memo = False

    def load(self, memo: list[Any] | None = None) -> Any:
        watched = _Memo(memo or ())
        watched.watch = self.watch
        self._spend(len(watched) // 16)
        self.watch.pickles += 1
        root = super().load(watched)
        if memo is not None:
            memo[:] = watched
        self.watch.look_through(root)
        return root

    def _with_argument(
        self, code: int, stack: list[Any], marked: list[list[Any]], memo: list[Any]
    ) -> list[Any]:
        if code == _DUP and stack:
            self.watch.note_push(stack[-1])
        self._trusts_memo |= code == _STACK_GLOBAL
        stack = super()._with_argument(code, stack, marked, memo)
        self._check_memo()
        return stack

    def _global(self, module: Any, name: Any) -> Global:
        found = super()._global(module, name)
        self.watch.names[found.name] = None
        self.watch.note_push(found)
        self._trusts_memo |= self.is_joblib or found.name == NESTED_LOADER
        return found

    def _remember(self, memo: list[Any], index: int, value: Any) -> None:
        self._has_gaps |= index > len(memo)
        self._check_memo()
        super()._remember(memo, index, value)

    def _check_memo(self) -> None:
        # After a gap, MEMOIZE overwrites an entry, which serves only to disguise a name.
        if self._has_gaps and self._trusts_memo:
            raise Malformed("its memo is numbered as no pickler would")


class WatchedStore(Store):
    """A layout of pickles, read for what they name."""

    def __init__(self, blob: Blob, budget: Budget) -> None:
        super().__init__(blob, budget)
        self.watch = Watch()

    def _unpickler(self, blob: Blob, expected_bytes: int = 0) -> Unpickler:
        unpickler = _WatchedUnpickler(blob, self.budget, {}, expected_bytes, self._resolve)
        unpickler.watch = self.watch
        return unpickler


class Plain(WatchedStore, PlainStore):
    def _resolve(self, reference: Any) -> Any:
        return Record(None, (reference,))  # No storage has to be found, so any id will do.


class Stream(WatchedStore, StreamStore):
    pass


class Tar(WatchedStore, TarStore):
    pass
