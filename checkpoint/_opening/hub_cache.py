"""Finds the snapshot that a model's folder in the Hugging Face cache stands for.

models--org--name/
  refs/main              a commit's hash, as text
  snapshots/COMMIT/      the repository's files, which are links into blobs/
"""

import re

from ...fs import NotFound
from .._formats.target import Target
from .._support.errors import CorruptCheckpoint, NoSingleCheckpoint
from .._support.names import some_names


def snapshot_of(folder: Target) -> Target | None:
    """Return the snapshot that `refs/main` names or, for a download by commit, the only one."""
    if not (
        folder.name.startswith("models--") or {"refs", "snapshots"} <= {*(folder.entries or ())}
    ):
        return None
    snapshots = folder.child("snapshots")
    if not folder.has_file("refs/main"):
        commits = [name for name, entry in (snapshots.entries or {}).items() if entry.is_folder]
        if len(commits) > 1:
            raise NoSingleCheckpoint(
                f"{folder.url}: has {len(commits):,} snapshots, and no 'refs/main' to choose one. "
                f"Name one of them: {some_names([f'snapshots/{name}' for name in commits])}."
            )
        return snapshots.child(commits[0]) if commits else None
    from json import detect_encoding

    ref = folder.child("refs/main")
    commit = ref.head.decode(detect_encoding(ref.head), "replace").strip().lower()
    if not re.fullmatch(r"[0-9a-f]{4,64}", commit):
        raise CorruptCheckpoint(f"{ref.url}: holds {commit[:80]!r}, not the hash of a commit.")
    if snapshots.entries is not None and commit not in snapshots.entries:
        there = f" These are: {some_names(list(snapshots.entries))}." if snapshots.entries else ""
        raise NotFound(f"{ref.url}: names the snapshot {commit!r}, which is not there.{there}")
    return snapshots.child(commit)
