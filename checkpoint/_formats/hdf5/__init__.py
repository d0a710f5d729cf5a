"""Reads HDF5 files, and the `.keras` archives that hold one.

    | user block (0, 512, 1024, ... bytes) | superblock | groups, headers and values, mixed |

Only the HDF5 library can say what that tree holds, and one changed byte can crash or hang it. So
h5py runs in a child process (`child/`), reads through the parent's blob, and answers with plain
data: names, types and addresses. The engine then reads the values wherever it is able to.
"""

from ..._model.listing import Listing
from ..base import Format
from ..target import Target
from .markers import KERAS_WEIGHTS, SIGNATURE

_USUAL_NAMES = (KERAS_WEIGHTS, "model.weights.json", "tf_model.h5", "tf_model.h5.index.json")


class Hdf5(Format):
    name = "hdf5"
    suffixes = (".h5", ".hdf5", ".keras")

    def sniff(self, file: Target) -> bool:
        if archive := file._zip():
            members = archive.members
            return KERAS_WEIGHTS in members or {"config.json", "model.weights.npz"} <= set(members)
        return self._find_superblock(file) is not None

    def find(self, folder: Target) -> Target | None:
        return folder._first_file(_USUAL_NAMES)

    def open(self, target: Target) -> Listing:
        from .pool import pool

        pool.warm()  # Importing h5py takes longer than all the rest, so it goes first.
        if archive := target._zip():
            from .keras import open_archive

            return open_archive(archive)
        from .listing import open_file

        return open_file(target.blob, self._find_superblock(target) or 0)

    def _find_superblock(self, file: Target) -> int | None:
        head, blob = file.head, file.blob
        if head.startswith(SIGNATURE):
            return 0
        if head[257:262] == b"ustar":  # A tar header would pass for a user block.
            return None
        starts = [1 << power for power in range(9, (blob.size - len(SIGNATURE)).bit_length())]
        found = next((start for start in starts if head.startswith(SIGNATURE, start)), None)
        # Looking past the head costs requests, so it takes a sign: the name, or padding.
        if found or not (
            blob.is_local or file.name.endswith(self.suffixes) or head.endswith(bytes(1024))
        ):
            return found
        starts = [start for start in starts if start >= len(head)]
        marks = blob.read_ranges((start, len(SIGNATURE)) for start in starts)
        return starts[marks.index(SIGNATURE)] if SIGNATURE in marks else None


FORMAT = Hdf5()
