"""An Orbax checkpoint is a folder of zarr arrays, one for each leaf of a tree.

run/                          a CheckpointManager's folder
  1000/                       a step: _CHECKPOINT_METADATA, and a folder for each item
    state/                    an item, which is also what a plain Checkpointer writes
      _METADATA               the tree's leaves, as JSON
      params.kernel/.zarray   an array's description (zarr.json in zarr 3)
      params.kernel/0.0       one of its chunks
      manifest.ocdbt, d/      or those same names, as the keys of an OCDBT database
      checkpoint              in old versions, a Flax msgpack file with the small leaves
"""

from collections.abc import Iterable

from ..._model.listing import Listing
from ..base import Format, Group
from ..target import Target
from . import layout


class Orbax(Format):
    name = "orbax"

    def sniff(self, file: Target) -> bool:
        return layout.is_marker(file)

    def find(self, folder: Target) -> Target | None:
        return folder if layout.is_checkpoint(folder) or layout.latest_step(folder) else None

    def groups(self, folder: Target) -> Iterable[Group]:
        return [Group(folder)] if layout.is_checkpoint(folder) else []

    def open(self, target: Target) -> Listing:
        from .step import read_step

        is_marker = target.name in layout.MARKERS and target.is_file
        return read_step(target.parent if is_marker else target)


FORMAT = Orbax()
