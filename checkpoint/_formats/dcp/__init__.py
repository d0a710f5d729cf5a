"""Reads a PyTorch Distributed Checkpoint: an index, and the files that each rank wrote.

    .metadata        a pickle: each tensor's shape and chunks, and each chunk's file and byte range
    __0_0.distcp     | archive | archive | ...      each is `torch.save` of one chunk or one object

Ranks that save without talking to each other write __0.metadata, __1.metadata and so on.
"""

from collections.abc import Iterable

from ..._model.listing import Listing
from ..base import Format, Group
from ..pytorch.signatures import is_dcp_index
from ..target import Target


class Dcp(Format):
    name = "pytorch-dcp"
    suffixes = (".distcp",)

    def sniff(self, file: Target) -> bool:
        is_data = file.name.endswith(".distcp") and file.head.startswith(b"PK")
        return is_data or is_dcp_index(file.head)

    def find(self, folder: Target) -> Target | None:
        for name in (".metadata", "__0.metadata"):
            if folder.has_file(name):
                index = folder.child(name)
                # Other programs have a .metadata too. Beside our files, it is ours, if damaged.
                if self.sniff(index) or _data_files(folder):
                    return index
        return None

    def redirect(self, target: Target) -> Target | None:
        if not target.name.endswith(".distcp") or not target.is_file:
            return None
        return self.find(target.parent) or target

    def groups(self, folder: Target) -> Iterable[Group]:
        names = _data_files(folder)
        if names:
            indexes = [name for name in folder.entries or () if name.endswith(".metadata")]
            # Without an index, a data file stands for the unfinished save.
            entry = folder if ".metadata" in indexes or "__0.metadata" in indexes else None
            yield Group(entry or folder.child(names[0]), [*names, *indexes])

    def open(self, target: Target) -> Listing:
        from .reader import read_listing

        return read_listing(target if target.is_file else self.find(target) or target)


def _data_files(folder: Target) -> list[str]:
    return [name for name in folder.entries or () if name.endswith(".distcp")]


FORMAT = Dcp()
