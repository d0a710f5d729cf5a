"""Finds the table that lists a TensorFlow checkpoint's variables, from any way of naming it."""

import re
from collections.abc import Iterator

from ....fs import AccessDenied, InvalidArgument, NotFound
from ..._support.errors import CUT_SHORT, NoSingleCheckpoint, UnsupportedFeature
from ..._support.names import some_names
from ..base import Format, Group
from ..discovery import checkpoints_in
from ..target import Target
from .signatures import is_table, is_v1
from .state import latest_paths, paths_within

V1_SHARD = r"(?s)(.*)-([0-9]{5})-of-([0-9]{5})"

_DATA_SHARD = r"(?s)(.*)\.data-[0-9]{5,}-of-[0-9]{5,}"
_GRAPHS = ("saved_model.pb", "saved_model.pbtxt")
_SAVED_MODEL_FILES = (*_GRAPHS, "keras_metadata.pb", "fingerprint.pb")
_SAVED_MODEL_FOLDERS = ("variables", "assets", "assets.extra", "debug")
_BYSTANDERS = (".pb", ".pbtxt", ".json", ".md", ".txt", ".yaml", ".yml", "LICENSE")


def latest_in(folder: Target) -> Target | None:
    """Return the table that the folder's state file names, or else its SavedModel's variables."""
    if folder.has_file("checkpoint") and (table := _latest(folder.child("checkpoint"))):
        return table
    if folder.entries is None:
        known = "variables.index" if folder.name == "variables" else "variables/variables.index"
        return folder.child(known) if folder.has_file(known) else None
    if "variables" in folder.entries and any(name in folder.entries for name in _GRAPHS):
        return _with_prefix(folder.child("variables/variables"))
    return None


def table_meant_by(target: Target, tensorflow: Format) -> Target | None:
    """Return the table that `target` stands for, or None if it is one itself or is unrelated."""
    try:
        is_file = target.is_file
    except AccessDenied:  # A bucket that hides its listing says so of a prefix too.
        return None if target.parent is target else _try_prefix(target.parent, target.name)
    if not is_file:
        return _with_prefix(target) or _matching_glob(target)
    if not target.blob.size:  # Some savers leave an empty file at the prefix.
        return _with_prefix(target) or _owning_table(target)
    if latest_paths(target):
        return _latest(target) or _only_beside(target, tensorflow)
    return _owning_table(target)


def table_to_open(target: Target) -> Target:
    """Return the table for a path that this module found, or raise to say why there is none."""
    if not target.is_file:
        return _variables_of(target)
    return _owning_table(target) or target


def _with_prefix(prefix: Target) -> Target | None:
    """Return the V2 index, V1 file or first V1 shard that TensorFlow saves under `prefix`."""
    folder = prefix.parent
    if folder is prefix or "\\" in prefix.name:
        return None
    index = folder.child(f"{prefix.name}.index")
    # An index that is something else, such as a Git LFS pointer, still explains a missing prefix.
    if index.is_file and (is_table(index) or not (prefix.is_file or prefix.entries)):
        return index
    if sharded := re.fullmatch(r"(?s)(.*)-\?{5}-of-([0-9]{5})", prefix.name):
        first = folder.child(f"{sharded[1]}-00000-of-{sharded[2]}")
        if first.is_file:
            return first
        return _first_shard(folder, sharded[1], sharded[2])
    if prefix.is_file:
        return prefix if is_v1(prefix) else None
    return None if prefix.entries else _first_shard(folder, prefix.name, "")


def can_be_stored(prefix: str) -> bool:
    """Tell whether `prefix` is valid text, and short enough for a file's name with `.index`."""
    encoded = prefix.encode(errors="replace")
    longest = max(map(len, encoded.split(b"/")))
    return encoded.decode() == prefix and "\0" not in prefix and longest <= 255 - len(".index")


def groups(folder: Target) -> Iterator[Group]:
    entries = folder.entries or {}
    if any(name in entries for name in _GRAPHS) and all(
        name in _SAVED_MODEL_FOLDERS if entry.is_folder else name.endswith(_BYSTANDERS)
        for name, entry in entries.items()
        if not name.startswith(".")
    ):
        # With other checkpoints beside or below it, a SavedModel is found in `variables`.
        yield Group(folder)
        return
    bundles: dict[str, list[str]] = {}
    shards: dict[tuple[str, str], list[str]] = {}
    for name, entry in entries.items():
        if "-of-" in name and not entry.is_folder:
            if data := re.fullmatch(_DATA_SHARD, name):
                bundles.setdefault(data[1], []).append(name)
            elif shard := re.fullmatch(V1_SHARD, name):
                shards.setdefault((shard[1], shard[3]), []).append(name)
    for prefix, names in bundles.items():
        # Data without an index is a save that was interrupted, and worth reporting.
        entry_name = f"{prefix}.index" if f"{prefix}.index" in entries else names[0]
        yield Group(folder.child(entry_name), [*names, f"{prefix}.meta"])
    for (prefix, _), names in shards.items():
        if is_v1(first := folder.child(names[0])):  # TFRecord files are named alike.
            yield Group(first, [*names, f"{prefix}.meta"])


def _owning_table(file: Target) -> Target | None:
    """Return the table of the checkpoint that has `file` as its data or its graph."""
    name = file.name
    if name in _SAVED_MODEL_FILES:
        return _variables_of(file.parent)
    if name.endswith(".meta"):
        return _try_prefix(file.parent, name.removesuffix(".meta"))
    if ".data-" in name and (data := re.fullmatch(_DATA_SHARD, name)):
        index = file.sibling(f"{data[1]}.index")
        if not index.is_file:
            raise NotFound(
                f"{file.url}: this is a TensorFlow data shard, but {index.name!r}, which says what "
                "it holds, is not beside it. The save or the copy may have stopped early."
            )
        return index
    return None


def _variables_of(saved_model: Target) -> Target:
    if table := _with_prefix(saved_model.child("variables/variables")):
        return table
    if saved_model.child("variables").entries:
        raise NotFound(f"{saved_model.url}: 'variables/variables.index' is missing. {CUT_SHORT}")
    raise UnsupportedFeature(
        f"{saved_model.url}: the SavedModel has no 'variables/variables.index'. Either that folder "
        "was not copied, or the weights are constants in the graph, which ckptlens does not read."
    )


def _latest(state: Target) -> Target | None:
    folder = state.parent
    for recorded in latest_paths(state):
        for path in paths_within(folder.name, recorded):
            table = _try_prefix(folder, path)
            # Hand-edited state files also name the index or a data file.
            prefix = re.sub(r"\.(index|meta|data-[0-9]+-of-[0-9]+)$", "", path)
            if table or (prefix != path and (table := _try_prefix(folder, prefix))):
                return table
    return None


def _only_beside(state: Target, tensorflow: Format) -> Target:
    """Return the only checkpoint in the folder of a state file that names one that is gone."""
    found = [each.entry for each in checkpoints_in(state.parent, [tensorflow], by_content=True)]
    if len(found) == 1:
        return found[0]
    raise NotFound(
        f"{state.url}: it names the checkpoint {latest_paths(state)[0]!r}, which is not in its "
        "folder." + (f" These are: {_listed(found)}." if found else "")
    )


def _try_prefix(folder: Target, prefix: str) -> Target | None:
    """Call `_with_prefix`, but return None if storage cannot or will not look up the name."""
    if not can_be_stored(prefix):
        return None
    try:
        return _with_prefix(folder.child(prefix))
    except (AccessDenied, InvalidArgument):
        return None


def _first_shard(folder: Target, prefix: str, count: str) -> Target | None:
    for name in folder.entries or ():
        shard = name.startswith(prefix) and re.fullmatch(V1_SHARD, name)
        if shard and shard[1] == prefix and count in ("", shard[3]):
            first = folder.child(name)
            return first if first.is_file and is_v1(first) else None
    return None


def _matching_glob(pattern: Target) -> Target | None:
    """Return the V1 checkpoint that matches a glob, which TensorFlow takes in place of a prefix."""
    if not {"*", "?"} & set(pattern.name) or pattern.entries:
        return None
    from fnmatch import fnmatchcase

    found: dict[str, Target] = {}
    for name, entry in (pattern.parent.entries or {}).items():
        if not entry.is_folder and fnmatchcase(name, pattern.name):
            found.setdefault(re.sub(V1_SHARD, r"\1-of-\3", name), pattern.sibling(name))
    tables = list(filter(is_v1, found.values()))
    if len(tables) > 1:
        raise NoSingleCheckpoint(
            f"{pattern.url}: matches {len(tables):,} checkpoints. Name one: {_listed(tables)}."
        )
    return tables[0] if tables else None


def _listed(files: list[Target]) -> str:
    return some_names([file.name for file in files])
