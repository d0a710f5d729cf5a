"""One item: its arrays, held to what its _METADATA says that it has."""

from functools import lru_cache, partial
from typing import Any

from ....fs import CkptlensError, NotFound, StorageError, limits
from ....fs._internal import parallel_map
from ..._encodings.zstd import Decoders
from ..._engine.source import Source
from ..._model.listing import Check
from ..._model.variable import Variable
from ..._support.errors import CUT_SHORT, CorruptCheckpoint, parsing
from ..._support.names import unique_name
from ..base import Contents
from ..flax.contents import read_contents as read_flax
from ..target import Target
from . import layout
from .budget import Budget
from .ocdbt import read_database
from .store import Store, read_folder
from .zarr import DOCUMENTS, ZarrArray, parse_array

_ARRAY_TYPES = ("jax.Array", "np.ndarray", "scalar")
_PROCESS_FOLDER = "ocdbt.process_"
_STRINGS = "_strings.json"
_ALL_STORED = "store_array_data_equal_to_fill_value"


def read_item(folder: Target, decoders: Decoders) -> Contents:
    tree = layout.read_document(folder, layout.TREE_METADATA)
    promised, aggregated = _leaves(tree)
    aggregate = _read_aggregate(folder, is_needed=aggregated)
    others = dict(aggregate.metadata() if callable(aggregate.metadata) else {})
    for name, leaf in list(others.items()):
        if isinstance(leaf, str) and leaf.startswith(layout.PLACEHOLDER):
            del others[name]
            if not tree:  # Strings have placeholders too, and only _METADATA can tell them apart.
                promised.append(leaf.removeprefix(layout.PLACEHOLDER))

    store, checks = _open_store(folder, tree, promised)
    arrays, problems = _read_arrays(store, promised)
    # A key that ends in a slash is stored without it.
    if absent := {x for x in promised if x not in arrays and x.removesuffix("/") not in arrays}:
        absent -= layout.read_document(folder, _STRINGS).keys()
    if absent:
        more = f" So are {len(absent) - 1:,} more." if len(absent) > 1 else ""
        problems.append(
            NotFound(f"{folder.url}: the array {min(absent)!r} is missing.{more} {CUT_SHORT}")
        )

    variables = {variable.name: variable for variable in aggregate.variables}
    absences = parallel_map(
        lambda entry: _first_absent_chunk(store, *entry),
        arrays.items(),
        1 if store.is_listed else store.width,
    )
    budget = Budget(f"{folder.url}: its chunks", sum(store.files.values()))
    # TensorStore stores every chunk of an array that has no fill value. Early versions may not.
    recent = bool(tree) or folder.has_file(layout.MANIFEST)
    unset = 0
    for (path, array), key in zip(arrays.items(), absences, strict=True):
        all_stored = tree.get(_ALL_STORED) is True or (array.fill is None and recent)
        if key and all_stored:
            problems.append(
                CorruptCheckpoint(f"{folder.url}: {path!r} lacks its chunk {key!r}. {CUT_SHORT}")
            )
        unset += bool(key) and not all_stored
        name = unique_name(path or "tensor", variables)
        source = partial(_source, store, path, array, all_stored, decoders, budget)
        variables[name] = Variable(name, array.shape, array.dtype, source)
    note = (
        f"{unset:,} of the arrays in {folder.url} have chunks that are not stored, and read as "
        "their fill value. This writer leaves such chunks out, so a lost one cannot be told apart."
    )

    def metadata() -> dict[str, Any]:
        custom = {"custom_metadata": tree["custom_metadata"]} if tree.get("custom_metadata") else {}
        return others | layout.read_document(folder, _STRINGS) | custom

    documents = [folder.child(layout.TREE_METADATA).blob] if tree else []
    tree.pop("tree_metadata", None)  # `metadata` would otherwise keep it alive.
    return Contents(
        list(variables.values()),
        {blob.url: blob.size for blob in documents} | dict(aggregate.files) | store.files,
        metadata,
        [*aggregate.problems, *store.problems, *problems],
        [note] if unset else [],
        [*aggregate.checks, *checks],
    )


def _read_aggregate(folder: Target, *, is_needed: bool) -> Contents:
    if folder.has_file(layout.AGGREGATE) and (is_needed or layout.has_aggregate(folder)):
        return read_flax(folder.child(layout.AGGREGATE).blob, ".", numbers_are_variables=True)
    lost = NotFound(f"{folder.url}: the file {layout.AGGREGATE!r} is missing. {CUT_SHORT}")
    return Contents([], {}, problems=[lost] if is_needed else [])


def _leaves(tree: dict[str, Any]) -> tuple[list[str], bool]:
    """The names of the leaves that are zarr arrays, and whether any are in the aggregate file."""
    names, aggregated = [], False
    for leaf in tree.get("tree_metadata", {}).values():
        value = leaf["value_metadata"]
        if value["value_type"] in _ARRAY_TYPES:
            if value.get("skip_deserialize"):
                aggregated = True
            else:
                names.append(".".join(str(part["key"]) for part in leaf["key_metadata"]))
    return names, aggregated


def _open_store(
    folder: Target, tree: dict[str, Any], promised: list[str]
) -> tuple[Store, list[Check]]:
    processes = [f"{x}/" for x in layout.subfolders(folder) if x.startswith(_PROCESS_FOLDER)]
    if folder.has_file(layout.MANIFEST):
        bases = [""]
    elif processes:  # The save stopped before it joined them.
        bases, processes = processes, []
    elif tree.get("use_ocdbt") and promised:
        raise NotFound(f"{folder.url}: its {layout.MANIFEST} is missing. {CUT_SHORT}")
    else:
        return read_folder(folder), []
    checks = [
        Check(folder.child(base + layout.MANIFEST).url, partial(_check_database, folder, base))
        for base in (*bases, *processes)
    ]
    return read_database(folder, bases), checks


def _check_database(folder: Target, base: str) -> bool:
    # Orbax never looks at a process's own index again, so a copy may well leave it out.
    if not folder.has_file(base + layout.MANIFEST):
        return False
    read_database(folder, [base])
    return True


def _read_arrays(
    store: Store, promised: list[str]
) -> tuple[dict[str, ZarrArray], list[CkptlensError]]:
    endings = tuple(f"/{name}" for name in DOCUMENTS)
    keys = [key for key in store.values if key.endswith(endings) or key in DOCUMENTS]
    url = store.folder.url
    if not store.is_listed:
        found = parallel_map(partial(_find_document, store), promised, store.width)
        keys = list(dict.fromkeys([*keys, *filter(None, found)]))
    limits.check("variables", len(keys), f"{url}: the number of arrays")
    parse_shared = lru_cache(1024)(partial(parse_array, what=url))  # Layers repeat.

    def read(key: str) -> ZarrArray | CkptlensError | None:
        try:
            with parsing(url, key):
                text = store.values.get(key)
                if not isinstance(text, bytes):
                    blob = store.get(key)
                    assert blob is not None
                    limits.check("header_bytes", blob.size, f"{url}: the size of {key!r}")
                    text = blob.read()
                try:
                    return parse_shared(text)
                except CkptlensError:
                    return parse_array(text, f"{url}/{key}")  # Again, to name the array.
        except StorageError:
            raise  # It says nothing about the checkpoint.
        except CkptlensError as error:
            return error

    parsed = dict(zip(keys, parallel_map(read, keys, store.width), strict=True))
    arrays = {key.rpartition("/")[0]: x for key, x in parsed.items() if isinstance(x, ZarrArray)}
    return arrays, [error for error in parsed.values() if isinstance(error, CkptlensError)]


def _key(path: str, name: str) -> str:
    return f"{path}/{name}" if path else name  # An array saved by itself has no path.


def _find_document(store: Store, path: str) -> str | None:
    return next((key for name in DOCUMENTS if store.get(key := _key(path, name))), None)


def _first_absent_chunk(store: Store, path: str, array: ZarrArray) -> str | None:
    keys = array.chunk_keys()
    if store.is_listed:
        return next((key for key in keys if _key(path, key) not in store.values), None)
    # Each would take a request, and reading finds them. One shows how much the array may expand.
    first = next(keys, None)
    return None if first is None or store.get(_key(path, first)) else first


def _source(
    store: Store,
    path: str,
    array: ZarrArray,
    all_stored: bool,
    decoders: Decoders,
    budget: Budget,
) -> Source:
    from .chunks import Context, array_source

    what = f"{store.folder.url}: {path!r}"
    context = Context(what, all_stored, decoders, store.folder.location.is_local, budget)
    return array_source(array, lambda key: store.get(_key(path, key)), context)
