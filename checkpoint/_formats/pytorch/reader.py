"""Lists the tensors and metadata of one saved object."""

from collections.abc import Callable
from typing import Any

from ..._encodings.pickle.budget import Budget
from ..._encodings.pickle.objects import items_of, pairs_of
from ..._model.listing import Listing
from ..._support.names import unique_name
from ..._support.notes import Part
from ..target import Target
from .archive import ArchiveStore
from .signatures import is_export, is_main_pickle, is_stream, is_tar
from .store import Store
from .stream import PlainStore, StreamStore
from .tree import Tree
from .view import View

_ZERO_3_NOTE = Part(
    "This is a DeepSpeed ZeRO-3 model file, whose parameters are empty placeholders. Their values "
    "are in the *_optim_states.pt files, flattened and split between the ranks."
)
_DTENSOR_NOTE = Part("It holds DTensors. Each is shown as the part that the saving rank had.")
_SHARDED_NOTE = Part("It holds ShardedTensors. Only the saving rank's shards of each are shown.")
_NO_STATE_NOTE = "Its state_dict() is empty, so every other tensor in the file is shown."
_UNREACHED_NOTE = "No key leads to its tensors, so their storages are shown, flat."
_FULL_NOTE = "It has more plain values than can be kept as metadata. The later ones are left out."


def list_store(
    store: Store, name: str | None = None, unwrap: Callable[[Any], Any] | None = None
) -> Listing:
    """Load the store's object, or what `unwrap` takes out of it, and list it under `name`."""
    root = store.load()
    tree = _read_tree(store, name, unwrap(root) if unwrap else root)
    tree.add_module_attributes()
    store.budget.kept_bytes, store.embedded = tree.leaves.size, {}
    store.notes += _distribution_notes(tree)
    if _is_zero_3(tree):
        store.notes.append(_ZERO_3_NOTE)
    if tree.leaves.is_full:
        store.notes.append(_FULL_NOTE)
    # These keys are ours, so the file cannot use them to hide what its pickle names.
    metadata = {"pytorch_layout": store.layout, "pickle_globals": sorted(store.globals)}
    for key, value in tree.leaves.values.items():
        metadata[unique_name(key, metadata)] = value
    # Verifying a row tests the checksum of its storage, so that needs no check of its own.
    storages = (row.place.storage for row in tree.rows.values() if type(row.place) is View)
    return Listing.of(
        tree.rows.values(),
        metadata=metadata,
        problems=store.problems,
        notes=store.notes,
        sections=tree.sections,
        checks=store.checks(covered={x.key for x in storages if x.store is store and not x.window}),
    )


def store_of(target: Target, budget: Budget) -> Store:
    blob = target.blob
    if archive := target._zip():
        if not any(map(is_main_pickle, archive.members)) and is_export(archive.members):
            from .export import ExportStore

            return ExportStore(archive, budget)
        return ArchiveStore(archive, budget)
    if is_tar(target.head):
        from .tar import TarStore

        return TarStore(blob, budget)
    return StreamStore(blob, budget) if is_stream(target.head) else PlainStore(blob, budget)


def _read_tree(store: Store, name: str | None, root: Any) -> Tree:
    """Walk the saved object, and look further afield for as long as that finds no tensor."""
    storages, store.storages = store.storages, []  # A cycle would keep a closed file in memory.
    script = store if isinstance(store, ArchiveStore) and store.is_script else None
    classes = {}
    if script:
        from .script import module_classes

        classes = module_classes(script)
    tree = Tree(store, classes)
    tree.visit(name, root)
    if name is None and (entries := pairs_of(root, store.budget)):
        tree.sections = {key for key, _ in entries if type(key) is str and key not in tree.rows}
    if tree.rows:
        tree.leave_out_of_state_dict(store.outside_state_dict)
        return tree

    # A frozen TorchScript module has only constants, and any module may have only attributes.
    wider = Tree(store, classes, every_attribute=True)
    wider.visit(name, root)
    for number, constant in enumerate(items_of(script.load("constants")) if script else ()):
        wider.visit(f"CONSTANTS.c{number}", constant)
    if wider.rows:
        store.notes.append(_NO_STATE_NOTE)
        return wider
    for storage in storages:
        if (label := f"storages.{storage.key.rpartition('/')[2]}") not in tree.rows:
            tree.visit(label, storage)
    if tree.rows:
        store.notes.append(_UNREACHED_NOTE)
    return tree


def _distribution_notes(tree: Tree) -> list[str]:
    """Return a caveat if any tensor is a piece of one that was spread over several ranks."""
    kinds = {name.rpartition(".")[2] for name in tree.store.globals if name.startswith("torch.")}
    if "ShardedTensor" in kinds:
        return [_SHARDED_NOTE]
    specs = (row.spec for row in tree.rows.values()) if "DTensorSpec" in kinds else ()
    is_cut = any(spec.traits.global_shape not in (None, spec.shape) for spec in specs)
    return [_DTENSOR_NOTE] if is_cut or kinds & {"Partial", "_Partial", "_NormPartial"} else []


def _is_zero_3(tree: Tree) -> bool:
    leaves = tree.leaves.values
    if "ds_version" not in leaves and not any(name.startswith("param_shapes.") for name in leaves):
        return False
    return any(x.spec.shape == (0,) and x.name.startswith("module.") for x in tree.rows.values())
