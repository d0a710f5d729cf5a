"""Chooses the step, and joins its items into one listing."""

from typing import Any

from ....fs import NotFound, limits
from ....fs._internal import parallel_map
from ..._encodings.json_text import read_json
from ..._encodings.zstd import Decoders
from ..._model.listing import Listing
from ..._support.errors import CUT_SHORT, CorruptCheckpoint
from ..._support.names import unique_name
from ..._support.notes import Caveat
from ..parts import open_parts
from ..target import Target
from . import layout
from .item import read_item

_ARRAY_HANDLERS = ("PyTreeCheckpointHandler", "StandardCheckpointHandler", "PyTreeHandler")
_JSON_FILES = ("metadata", "metrics", "data.json")
_STEP_FACTS = ("metrics", "custom_metadata", "commit_timestamp_nsecs")


def read_step(folder: Target) -> Listing:
    """List an item, a step, or the latest step in a manager's folder."""
    notes = []
    if not layout.is_checkpoint(folder) and (latest := layout.latest_step(folder)):
        folder = latest
        notes.append(f"This is step {folder.name!r}, the latest in the folder.")
    if not layout.is_finished(folder):
        notes.append(Caveat("The save that wrote this checkpoint has not finished, or never did."))
    step = layout.read_document(folder, layout.STEP_METADATA)
    paths, others = _find_items(folder, step.get("item_handlers"))
    decoders = Decoders()
    items = open_parts(folder, paths, folder.child, lambda _, item: read_item(item, decoders))
    if paths not in ([""], [layout.DEFAULT_ITEM]):
        items = [
            item.prefixed(path.replace("/", ".") + ".")
            for path, item in zip(paths, items, strict=True)
        ]

    own = Listing(
        files=layout.file_sizes(folder, layout.STEP_METADATA) if step else None,
        metadata={key: step[key] for key in _STEP_FACTS if step.get(key)},
        notes=notes,
        close=decoders.clear,
    )
    joined = Listing.join([own, *items, Listing(metadata=lambda: _json_items(folder, others))])
    if joined.problems and not joined.names:
        raise joined.problems[0]
    names: dict[str, None] = {}  # Keys may hold dots, so two leaves can come to one name.
    for name in joined.names:
        names[unique_name(name, names)] = None
    return joined.replace(names=list(names))


def _find_items(folder: Target, handlers: Any) -> tuple[list[str], list[str]]:
    """Return the paths of the items that hold arrays, and the names of the other items."""
    if layout.is_item(folder) or (isinstance(handlers, str) and handlers.endswith(_ARRAY_HANDLERS)):
        return [""], []
    handlers = handlers if isinstance(handlers, dict) else {}

    def array_items(name: str) -> list[str]:
        item = folder.child(name)
        if layout.is_item(item) or str(handlers.get(name)).endswith(_ARRAY_HANDLERS):
            return [name]
        # An item can be made of items, as a random key is.
        return [f"{name}/{x}" for x in layout.subfolders(item) if layout.is_item(item.child(x))]

    names = list(dict.fromkeys([*handlers, *layout.subfolders(folder)]))
    if not names:
        raise NotFound(f"{folder.url}: the Orbax step has no items. {CUT_SHORT}")
    limits.check("shards", len(names), f"{folder.url}: the number of its items")
    found = parallel_map(array_items, names, folder.location._io.small_width)
    paths = dict.fromkeys(path for each in found for path in each)
    return list(paths), [name for name in names if name not in paths]


def _json_items(folder: Target, names: list[str]) -> dict[str, Any]:
    """Read those of the named items that are JSON files."""
    values = {}
    for name in names:
        if file := folder.child(name)._first_file(_JSON_FILES):
            try:
                values[name] = read_json(file.blob)
            except CorruptCheckpoint:
                values[name] = "<not JSON>"  # A handler of the user's own may write anything.
    return values
