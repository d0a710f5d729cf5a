"""From the bytes of one saved object to its variables and metadata."""

from ....fs import Blob
from ..._encodings.pickled import Budget
from ..._encodings.zip import ZipArchive
from ..._support.errors import UnknownFormat
from ..._support.names import unique_name
from ..base import Contents
from . import is_stream, is_tar
from .archive import ArchiveStore
from .store import Storage, Store
from .stream import PlainStore, StreamStore
from .tree import Tree

_ZERO_3_NOTE = (
    "This is a DeepSpeed ZeRO-3 model file, whose parameters are empty placeholders. Their values "
    "are in the *_optim_states.pt files, flattened and split between the ranks."
)
_NO_STATE_NOTE = "Its state_dict() is empty, so every other tensor in the file is shown."
_UNREACHED_NOTE = "No key leads to its tensors, so their storages are shown, flat."
_FULL_NOTE = "It has more plain values than can be kept as metadata. The later ones are left out."


def read_contents(blob: Blob, head: bytes, archive: ZipArchive | None) -> Contents:
    store = _open_store(blob, head, archive)
    tree = _read_tree(store)
    if isinstance(store, PlainStore) and not tree.variables:
        raise UnknownFormat(f"{blob.url}: the file is a pickle, but has no tensor or array in it.")
    notes = store.notes
    if _is_zero_3(tree):
        notes.append(_ZERO_3_NOTE)
    if tree.leaves.is_full:
        notes.append(_FULL_NOTE)
    # These keys are ours, so the file cannot use them to hide what its pickle names.
    metadata = {"pytorch_layout": store.layout, "pickle_globals": sorted(set(store.globals))}
    for name, value in tree.leaves.values.items():
        metadata[unique_name(name, metadata)] = value
    return Contents(
        list(tree.variables.values()),
        {blob.url: blob.size},
        metadata,
        store.problems,
        notes,
        store.checks(tree.tensors.covered),
    )


def _open_store(blob: Blob, head: bytes, archive: ZipArchive | None) -> Store:
    budget = Budget(blob.url, blob.size)
    if archive is not None:
        return ArchiveStore(archive, budget)
    if is_tar(head):
        from .tar import TarStore

        return TarStore(blob, budget)
    return StreamStore(blob, budget) if is_stream(head) else PlainStore(blob, budget)


def _read_tree(store: Store) -> Tree:
    """Takes the unpickled object out of `store`, so that variables do not keep it in memory."""
    root, references = store.root, store.references
    store.root, store.references = None, []
    script = store if isinstance(store, ArchiveStore) and store.is_script else None
    classes = {}
    if script:
        from .script import module_classes

        classes = module_classes(script)
    tree = Tree(store, classes)
    tree.visit(None, root)
    if tree.variables:
        return tree

    # A frozen TorchScript module has only constants, and any module may have only attributes.
    wider = Tree(store, classes, every_attribute=True)
    wider.visit(None, root)
    for number, constant in enumerate(script.load("constants") if script else ()):
        wider.visit(f"CONSTANTS.c{number}", constant)
    if wider.variables:
        store.notes.append(_NO_STATE_NOTE)
        return wider
    for reference in references:
        if type(storage := store.resolve(reference.id)) is Storage:
            name = f"storages.{storage.key.rpartition('/')[2]}"
            if name not in tree.variables:
                tree.visit(name, storage)
    if tree.variables:
        store.notes.append(_UNREACHED_NOTE)
    return tree


def _is_zero_3(tree: Tree) -> bool:
    leaves = tree.leaves.values
    if "ds_version" not in leaves and not any(name.startswith("param_shapes.") for name in leaves):
        return False
    return any(
        variable.shape == (0,) and name.startswith("module.")
        for name, variable in tree.variables.items()
    )
