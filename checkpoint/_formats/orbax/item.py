"""Lists the arrays of one item, and checks them against what its _METADATA promises."""

from functools import cache, lru_cache, partial
from typing import Any

from ....fs import CkptlensError, NotFound, StorageError, limits
from ....fs._internal import parallel_map
from ..._encodings.json_schema import check_json
from ..._encodings.zstd import Decoders
from ..._engine.source import Source
from ..._model.listing import Listing
from ..._model.rows import Row
from ..._support.errors import CUT_SHORT, CutShort, parsing
from ..flax.leaves import read_listing as read_flax
from ..target import Target
from . import layout
from .expansion import ExpansionCounter
from .ocdbt import open_databases
from .store import Store, key_of, read_folder
from .zarr import DOCUMENTS, ZarrArray, parse_array

_ARRAY_TYPES = ("jax.Array", "np.ndarray", "scalar")
_STRINGS = "_strings.json"
_ALL_STORED = "store_array_data_equal_to_fill_value"


def read_item(folder: Target, decoders: Decoders) -> Listing:
    """List the item in `folder`. Two of its rows may have one name."""
    tree = layout.read_document(folder, layout.TREE_METADATA)
    promised, aggregated = _leaves(tree, folder.child(layout.TREE_METADATA).url)
    aggregate = _read_aggregate(folder, is_needed=aggregated)
    others = {}
    for name, leaf in aggregate.load_metadata().items():
        if not (isinstance(leaf, str) and leaf.startswith(layout.PLACEHOLDER)):
            others[name] = leaf
        elif not tree:  # Strings have placeholders too, and only _METADATA can tell them apart.
            promised.append(leaf.removeprefix(layout.PLACEHOLDER))

    store = open_databases(folder)
    if store is None and tree.get("use_ocdbt") and promised:
        raise NotFound(f"{folder.url}: its {layout.MANIFEST} is missing. {CUT_SHORT}")
    arrays = _list_arrays(store or read_folder(folder), tree, promised, decoders)
    custom = {"custom_metadata": tree["custom_metadata"]} if tree.get("custom_metadata") else {}
    own = Listing(files=layout.file_sizes(folder, layout.TREE_METADATA) if tree else None)
    item = Listing.join([own, aggregate, arrays])
    if not item.files:
        raise NotFound(f"{folder.url}: the Orbax item is missing or empty. {CUT_SHORT}")
    return item.replace(metadata=lambda: others | layout.read_document(folder, _STRINGS) | custom)


def _leaves(tree: dict[str, Any], url: str) -> tuple[list[str], bool]:
    """Return the names of the leaves that are zarr arrays, and whether any is in the aggregate."""
    check_json(tree, {"tree_metadata?": dict}, url)
    names, aggregated = [], False
    for key, leaf in tree.get("tree_metadata", {}).items():
        check_json(leaf, {"value_metadata": {"value_type": object}}, url, key)
        if leaf["value_metadata"]["value_type"] not in _ARRAY_TYPES:
            continue
        if leaf["value_metadata"].get("skip_deserialize"):
            aggregated = True
        else:
            check_json(leaf, {"key_metadata": [{"key": object}]}, url, key)
            names.append(".".join(str(part["key"]) for part in leaf["key_metadata"]))
    return names, aggregated


def _read_aggregate(folder: Target, *, is_needed: bool) -> Listing:
    if folder.has_file(layout.AGGREGATE) and (is_needed or layout.has_aggregate(folder)):
        return read_flax(folder.child(layout.AGGREGATE).blob, ".", numbers_are_variables=True)
    lost = NotFound(f"{folder.url}: the file {layout.AGGREGATE!r} is missing. {CUT_SHORT}")
    return Listing(problems=[lost] if is_needed else [])


def _list_arrays(
    store: Store, tree: dict[str, Any], promised: list[str], decoders: Decoders
) -> Listing:
    """List the zarr arrays in `store`, with a problem for any array or chunk that is lost."""
    folder, url = store.folder, store.folder.url
    arrays = _read_descriptions(store, promised)
    # A key that ends in a slash is stored without it.
    if absent := {x for x in promised if x not in arrays and x.removesuffix("/") not in arrays}:
        absent -= layout.read_document(folder, _STRINGS).keys()
    if absent:
        more = f" So are {len(absent) - 1:,} more." if len(absent) > 1 else ""
        store.problems.append(
            NotFound(f"{url}: the array {min(absent)!r} is missing.{more} {CUT_SHORT}")
        )

    absences = parallel_map(
        lambda entry: _first_absent_chunk(store, *entry),
        arrays.items(),
        1 if store.is_listed else store.width,  # Only without a listing does it make requests.
    )
    expansion = ExpansionCounter(f"{url}: its chunks", sum(store.files.values()))

    @cache  # So that an array counts against `expansion` once, however often it is read.
    def source(path: str, all_stored: bool) -> Source:
        from .chunks import array_source

        return array_source(store, path, arrays[path], all_stored, decoders, expansion)

    # TensorStore stores every chunk of an array that has no fill value. Early versions may not.
    recent = bool(tree) or folder.has_file(layout.MANIFEST)
    rows, unset = [], 0
    for (path, array), key in zip(arrays.items(), absences, strict=True):
        all_stored = tree.get(_ALL_STORED) is True or (array.fill is None and recent)
        if key and all_stored:
            store.problems.append(CutShort(f"{url}: {path!r} lacks its chunk {key!r}."))
        unset += bool(key) and not all_stored
        rows.append(Row(path or "tensor", array.spec, partial(source, path, all_stored)))
    note = (
        f"{unset:,} of the arrays in {url} have chunks that are not stored, and read as "
        "their fill value. This writer leaves such chunks out, so a lost one cannot be told apart."
    )
    notes = [note] if unset else []
    return Listing.of(
        rows, files=store.files, problems=store.problems, notes=notes, checks=store.checks
    )


def _read_descriptions(store: Store, promised: list[str]) -> dict[str, ZarrArray]:
    """Return each array's description by its path. A damaged one becomes a problem of the store."""
    endings = tuple(f"/{name}" for name in DOCUMENTS)
    keys = [key for key in store.values if key.endswith(endings) or key in DOCUMENTS]
    url = store.folder.url
    if not store.is_listed:
        found = parallel_map(partial(_find_description, store), promised, store.width)
        keys = list(dict.fromkeys([*keys, *filter(None, found)]))
    limits.check("variables", len(keys), f"{url}: the number of arrays")
    parse_shared = lru_cache(1024)(partial(parse_array, what=url))  # Layers repeat.

    def read(key: str) -> ZarrArray | CkptlensError | None:
        try:
            with parsing(url, key):
                text = store.read(key)
                try:
                    return parse_shared(text)
                except CkptlensError:
                    return parse_array(text, f"{url}/{key}")  # Again, to name the array.
        except StorageError:
            raise  # It says nothing about the checkpoint.
        except CkptlensError as error:
            return error

    parsed = dict(zip(keys, parallel_map(read, keys, store.width), strict=True))
    store.problems += [error for error in parsed.values() if isinstance(error, CkptlensError)]
    return {key.rpartition("/")[0]: x for key, x in parsed.items() if isinstance(x, ZarrArray)}


def _find_description(store: Store, path: str) -> str | None:
    return next((key for name in DOCUMENTS if store.get(key := key_of(path, name))), None)


def _first_absent_chunk(store: Store, path: str, array: ZarrArray) -> str | None:
    keys = array.chunk_keys()
    if store.is_listed:
        return next((key for key in keys if key_of(path, key) not in store.values), None)
    # Each would take a request, and reading finds them. One shows how much the array may expand.
    first = next(keys, None)
    return None if first is None or store.get(key_of(path, first)) else first
