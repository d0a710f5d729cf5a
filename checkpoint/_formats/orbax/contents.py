"""Chooses the step, and joins its items into one checkpoint."""

from typing import Any

from ....fs import CkptlensError, NotFound, StorageError, limits
from ....fs._internal import parallel_map
from ..._encodings.json_text import read_json
from ..._encodings.zstd import Decoders
from ..._model.variable import Variable
from ..._support.errors import CUT_SHORT, CorruptCheckpoint, parsing
from ..._support.names import unique_name
from ..base import Contents
from ..target import Target
from . import layout
from .item import read_item

_ARRAY_HANDLERS = ("PyTreeCheckpointHandler", "StandardCheckpointHandler", "PyTreeHandler")
_JSON_FILES = ("metadata", "metrics", "data.json")
_STEP_FACTS = ("metrics", "custom_metadata", "commit_timestamp_nsecs")


def read_contents(folder: Target) -> Contents:
    notes = []
    if not layout.is_checkpoint(folder) and (latest := layout.latest_step(folder)):
        folder = latest
        notes.append(f"This is step {folder.name!r}, the latest in the folder.")
    if not layout.is_finished(folder):
        notes.append("The save that wrote this checkpoint has not finished, or never did.")
    step = layout.read_document(folder, layout.STEP_METADATA)
    decoders = Decoders()
    items, plain = _read_items(folder, step.get("item_handlers"), decoders)
    problems = [problem for item in items.values() for problem in item.problems]

    variables: dict[str, Variable] = {}
    prefixes = {name: name.replace("/", ".") + "." for name in items}
    if list(items) in ([""], [layout.DEFAULT_ITEM]):
        prefixes = dict.fromkeys(items, "")
    for name, item in items.items():
        for variable in item.variables:
            variable.name = unique_name(prefixes[name] + variable.name, variables)
            variables[variable.name] = variable
    if problems and not variables:
        raise problems[0]

    def metadata() -> dict[str, Any]:
        merged = {key: step[key] for key in _STEP_FACTS if step.get(key)}
        for name, item in items.items():
            own = item.metadata() if callable(item.metadata) else {}
            merged |= {prefixes[name] + key: value for key, value in own.items()}
        for name in plain:
            if file := next(filter(folder.child(name).has_file, _JSON_FILES), None):
                merged[name] = _json_item(folder.child(name).child(file))
        return merged

    documents = [folder.child(layout.STEP_METADATA).blob] if step else []
    files = {url: size for item in items.values() for url, size in item.files.items()}
    return Contents(
        list(variables.values()),
        {blob.url: blob.size for blob in documents} | files,
        metadata,
        problems,
        notes + [note for item in items.values() for note in item.notes],
        [check for item in items.values() for check in item.checks],
        close=decoders.clear,
    )


def _read_items(
    folder: Target, handlers: Any, decoders: Decoders
) -> tuple[dict[str, Contents], list[str]]:
    """The items that hold arrays, and the names of the others."""
    if layout.is_item(folder) or (isinstance(handlers, str) and handlers.endswith(_ARRAY_HANDLERS)):
        return {"": _checked_item(folder, decoders)}, []
    handlers = handlers if isinstance(handlers, dict) else {}

    def array_items(name: str) -> list[str]:
        item = folder.child(name)
        if layout.is_item(item) or str(handlers.get(name)).endswith(_ARRAY_HANDLERS):
            return [name]
        # An item can be made of items, as a random key is.
        return [f"{name}/{x}" for x in layout.subfolders(item) if layout.is_item(item.child(x))]

    def read(path: str) -> Contents:
        try:
            return _checked_item(folder.child(path), decoders)
        except StorageError:
            raise  # It says nothing about the checkpoint.
        except CkptlensError as error:
            return Contents([], {}, problems=[error])

    names = list(dict.fromkeys([*handlers, *layout.subfolders(folder)]))
    if not names:
        raise NotFound(f"{folder.url}: the Orbax step has no items. {CUT_SHORT}")
    limits.check("shards", len(names), f"{folder.url}: the number of its items")
    width = folder.location._io.small_width
    paths = [path for found in parallel_map(array_items, names, width) for path in found]
    items = dict(zip(paths, parallel_map(read, paths, width), strict=True))
    return items, [name for name in names if name not in items]


def _checked_item(folder: Target, decoders: Decoders) -> Contents:
    with parsing(folder.url):
        item = read_item(folder, decoders)
    if not item.files:
        raise NotFound(f"{folder.url}: the Orbax item is missing or empty. {CUT_SHORT}")
    return item


def _json_item(file: Target) -> Any:
    try:
        return read_json(file.blob)
    except CorruptCheckpoint:
        return "<not JSON>"  # A handler of the user's own may write anything under these names.
