"""Walks an unpickled object, naming each leaf by the keys and indices that lead to it.

An object that is reached twice is listed twice, as tied weights are in `state_dict()`. But one
that is part of a cycle is listed once, and one without tensors is repeated only while there is
room for metadata. What is left can still be exponential, and is stopped by the budget.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from ....fs import LimitExceeded, limits
from ..._encodings.pickle.objects import (
    Dict,
    Instance,
    Record,
    Span,
    attributes_of,
    fields_of,
    pairs_of,
    unpack,
)
from ..._model.rows import NO_TRAITS, Row
from ..._support.errors import CorruptCheckpoint, UnsupportedFeature, parsing
from ..._support.names import unique_name
from ..._support.notes import Caveat
from . import modules
from .leaves import NOT_PLAIN, Leaves
from .store import Store
from .tensors import Tensors

_Children = Iterable[tuple[str | None, Any]]
"""Each child's key, or None if it stands for its parent."""

_EMBEDDED_CODE = ("cloudpickle.", "dill.", "ray.cloudpickle.")
_SIMPLE = frozenset((type(None), bool, float, str))
_MAY_BE_BYTES = frozenset((bytes, Span, Record))
_UNREADABLE = (CorruptCheckpoint, LimitExceeded, UnsupportedFeature)
_MAX_BARREN_REPEATS = 10_000


class Tree:
    """The rows and the plain leaves that have been found in a saved object."""

    def __init__(
        self,
        store: Store,
        script_classes: dict[str, frozenset[str] | None],
        *,
        every_attribute: bool = False,
    ) -> None:
        """Start empty. With `every_attribute`, modules show what `state_dict()` leaves out too."""
        self.store = store
        self._tensors = Tensors(store)
        self.rows = self._tensors.rows
        self.leaves = Leaves(store.budget)
        self.sections: set[str] | None = None
        """As `Listing.sections`."""
        self._budget = store.budget
        self._script_classes = script_classes
        self._every_attribute = every_attribute
        self._max_depth = limits.nesting
        self._max_variables = limits.variables
        # By id. The dicts hold the objects too, so that no id is used again.
        self._path: set[int] = set()
        self._cyclic: dict[int, Any] = {}
        self._barren: dict[int, Any] = {}
        self._cycles_met = self._barren_repeats = self._inside_code = self._inside_module = 0
        self._owner: tuple[str | None, int] | None = None  # The nearest object: name and depth.
        self._attributes: list[tuple[str, Any]] = []  # Those of modules, left for last.
        self._is_in_attributes = False

    def visit(self, name: str | None, value: Any) -> None:
        """Add all that is in `value`. `name` is None for the object that was saved."""
        label = "tensor" if name is None else name
        self._budget.spend(3 + len(label) // 32)
        if type(value) in _SIMPLE and name is not None:  # It needs none of the checks below.
            if not self._inside_code:
                self.leaves.keep(name, value)
            return
        if label in self.rows:
            label = unique_name(label, self.rows)
            self._budget.spend(8 + len(label) // 2)
        value, traits = self._tensors.unwrap(label, value)
        if traits is not NO_TRAITS:
            for field, fact in traits.metadata().items():
                self.leaves.keep(f"{label}.{field}", self.leaves.plain(fact))
        if type(value) is Row:
            if len(self.rows) > self._max_variables:
                what = f"{self._budget.url}: the number of variables"
                limits.check("variables", len(self.rows), what)
        elif id(value) in self._path:
            self._cycles_met += 1
        elif self._is_worth_visiting(value):
            if (plain := self.leaves.plain(value)) is NOT_PLAIN:
                self._descend(name, value)
            elif not self._inside_code:
                self.leaves.keep("value" if name is None else name, plain)
                if type(value) in _MAY_BE_BYTES or (
                    type(plain) is list and not _MAY_BE_BYTES.isdisjoint(map(type, value))
                ):
                    self._visit_embedded(name, value)

    def add_module_attributes(self) -> None:
        """Keep the plain attributes of modules, after all else so that they crowd out nothing."""
        if not self._attributes:
            return
        walk, notes = Tree(self.store, self._script_classes), [*self.store.notes]
        walk.leaves, walk._is_in_attributes = self.leaves, True
        try:
            with parsing(self._budget.url):
                for name, value in self._attributes:
                    walk.visit(name, value)
        except _UNREADABLE as error:
            notes.append(f"Some attributes of its modules are left out of the metadata. {error}")
        self.store.notes = notes  # The tensors among them are not listed, so need no note.

    def leave_out_of_state_dict(self, keys: set[str]) -> None:
        if keys:
            self._rename(len(self.rows), None, None, lambda path: None if path in keys else path)

    def _visit_embedded(self, name: str | None, value: Any) -> None:
        """Visit the objects that are pickled inside a byte string, or inside a list of them."""
        is_list = type(value) is list or type(value) is tuple
        if self._is_in_attributes:
            return
        for key, item in _numbered(value) if is_list else [(None, value)]:
            if type(item) in _MAY_BE_BYTES:
                from .embedded import object_in  # Most files have no bytes.

                label = _joined(name, key)
                if (inner := object_in(label or "value", item, self.store)) is not None:
                    self._descend(label, item, [(None, inner)])

    def _is_worth_visiting(self, value: Any) -> bool:
        if id(value) in self._barren:
            self._barren_repeats += 1
            return not self.leaves.is_full and self._barren_repeats <= _MAX_BARREN_REPEATS
        return id(value) not in self._cyclic

    def _descend(self, name: str | None, value: Any, children: _Children | None = None) -> None:
        if len(self._path) >= self._max_depth:
            raise limits.exceeded("nesting", f"{self._budget.url}: its pickle is nested deeper")
        kind = value.kind if isinstance(value, Record) else ""
        is_code = kind.startswith(_EMBEDDED_CODE)
        found, cycles_met = len(self.rows), self._cycles_met
        store, depth, owner = self.store, len(self._path), self._owner
        in_paddle = store.in_paddle
        if kind and value.entries is None and value.items is None:
            self._owner = name, depth
        if kind in ("", "builtins.tuple") and modules.is_paddle(value):
            store.in_paddle = True
        self._path.add(id(value))
        self._inside_code += is_code
        for key, child in children or self._children(name, value):
            self.visit(name if key is None else key if name is None else f"{name}.{key}", child)
        self._inside_code -= is_code
        self._path.remove(id(value))
        self._owner, store.in_paddle = owner, in_paddle
        if added := len(self.rows) - found:
            if not kind and modules.is_module_dict(value):
                # A class that pickles itself has it among its arguments or state, or one deeper.
                module = owner[0] if owner and depth - owner[1] <= 2 else name
                self._rename(added, name, module, modules.state_dict_paths(value, self._budget))
            elif kind and (own := modules.own_paths(value, self._budget)):
                self._rename(added, name, name, own)
        if self._cycles_met > cycles_met:
            self._cyclic[id(value)] = value
        elif len(self.rows) == found:
            self._barren[id(value)] = value

    def _rename(self, count: int, old: str | None, new: str | None, own: modules.Renaming) -> None:
        """Record what the model calls the last `count` rows, whose names begin with `old`."""
        for row in [*islice(reversed(self.rows.values()), count)]:
            self._budget.spend(1 + len(row.name) // 32)
            traits = row.spec.traits
            _, before = traits.state_dict_name or (None, row.name)
            if before is None:
                continue
            path = own(before if old is None else before[len(old) + 1 :])
            after = None if path is None else _joined(new, path or None) or "tensor"
            if after != before:
                traits = traits._replace(state_dict_name=(row.name, after))
                self.rows[row.name] = row.with_traits(traits)

    def _children(self, name: str | None, value: Any) -> _Children:
        if type(value) is Dict:
            return self._entries(value.pairs())
        return self._parts(name, value) if isinstance(value, Record) else _numbered(value)

    def _entries(self, pairs: Iterable[Sequence[Any]]) -> Iterator[tuple[str, Any]]:
        for position, (key, value) in enumerate(pairs):
            text = key if type(key) is str else self.leaves.key(key)
            yield str(position) if text is None else text, value

    def _parts(self, name: str | None, record: Record) -> _Children:
        budget, kind = self._budget, record.kind
        attributes = attributes_of(record, budget)
        if kind == "torch.fx.graph_module.reduce_graph_module":
            attributes = fields_of(unpack(record.args, 1)[0], budget)
        if attributes and all(part in attributes for part in modules.PARTS):
            state = self._module_state(attributes, is_quantized=".quantized." in kind)
            yield from self._module(name, kind, attributes, state)
            return
        if attributes and kind in self._script_classes and not self._every_attribute:
            state = self._script_state(attributes, self._script_classes[kind])
            yield from self._module(name, kind, attributes, state)
            return
        if kind.endswith(modules.PERSISTENT) and [*map(type, record.args)] == [Dict]:
            yield None, modules.without_source(record, budget)
            return
        if kind in modules.NESTED_TENSORS and not self.store.problems:
            yield "components", self._components(name, record)
        if attributes and kind.startswith("omegaconf."):  # Hydra's settings, without their typing.
            yield None, attributes.get("_content", attributes.get("_val"))
            return

        yield from _arguments(record)
        yield from _numbered(record.items or ())
        pairs = pairs_of(record, budget)
        yield from self._entries(pairs)
        if attributes is None:
            yield None, record.state
        elif attributes:
            # Dicts with attribute access store each entry twice. `_metadata` is the version of
            # each module that a state dict came from.
            entries = {key: value for key, value in pairs if type(key) is str}
            if kind == "collections.OrderedDict":
                attributes.pop("_metadata", None)
            for key, value in attributes.items():
                may_hold_more = isinstance(value, Record | list) or type(value) is tuple
                if key not in entries or (may_hold_more and value is not entries[key]):
                    yield key, value

    def _components(self, name: str | None, record: Record) -> Dict:
        from .nested import components

        try:
            with parsing(self._budget.url, name):
                each = components(record, self.store)
        except _UNREADABLE as error:
            self.store.notes.append(Caveat(f"A nested tensor is shown only in parts. {error}"))
            each = []
        return Dict(item for pair in _numbered(each) for item in pair)

    def _module(
        self, name: str | None, kind: str, attributes: dict[str, Any], state: _Children
    ) -> _Children:
        """Yield a module's `state`, and put its other attributes aside."""
        if self._is_in_attributes:
            return
        if not (self._every_attribute or (self._inside_module and modules.is_stock_layer(kind))):
            state = [*state]
            shown = {key for key, _ in state}
            self._budget.spend(len(attributes) * (len(name or "") // 256))
            self._attributes += (
                (key if name is None else f"{name}.{key}", value)
                for key, value in attributes.items()
                if key not in shown and not modules.is_bookkeeping(key)
            )
        self._inside_module += 1
        yield from state
        self._inside_module -= 1

    def _module_state(self, attributes: dict[str, Any], *, is_quantized: bool) -> _Children:
        left_out = modules.transient_buffers(
            {} if self._every_attribute else attributes, self._budget
        )
        for part in modules.PARTS:
            for key, value in self._entries(pairs_of(attributes[part], self._budget)):
                if value is not None and not (part == "_buffers" and key in left_out):
                    yield key, value
        # A quantized layer adds these to its state by hand.
        added = ("_packed_params", "scale", "zero_point") if is_quantized else ("_packed_params",)
        for key, value in attributes.items():
            if key in added or (self._every_attribute and key not in modules.PARTS):
                yield key, value

    def _script_state(self, attributes: dict[str, Any], state: frozenset[str] | None) -> _Children:
        for key, value in attributes.items():
            if isinstance(value, Record) and (
                state is None
                or key in state
                or value.kind in self._script_classes
                or value.kind.startswith("__torch__.torch.classes.")  # Packed weights.
            ):
                yield key, value


def _arguments(record: Record) -> _Children:
    args, kind = record.args, record.kind
    if kind in ("collections.OrderedDict", "collections.defaultdict"):
        return ()
    if kind == "copyreg._reconstructor":  # (class, base class, the value as the base class)
        return [(None, value) for value in args[2:3] if value is not None]
    if kind == "collections.deque":
        return [(None, items) for items in args[:1] if items]
    if len(args) == 1 and type(record) is not Instance:  # A set, a size, an enum's member...
        return [(None, args[0])]
    return _numbered(args)


def _joined(name: str | None, key: str | None) -> str | None:
    return name if key is None else key if name is None else f"{name}.{key}"


def _numbered(items: Iterable[Any]) -> _Children:
    return ((str(position), item) for position, item in enumerate(items))
