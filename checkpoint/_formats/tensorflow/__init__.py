"""TensorFlow checkpoints: V2 bundles, SavedModels, and V1 tables.

    checkpoint                      text that names the latest prefix P       state.py
    P.index, P.data-00000-of-0000N  V2: a table of entries, and their bytes   bundle.py
    P, or P-00000-of-0000N          V1: tables that hold the values too       v1.py
    P.meta                          the graph, which is not read
    saved_model.pb                  a graph whose prefix is variables/variables

Both versions are sorted tables whose first key is empty, and its value tells them apart.
"""

from collections.abc import Iterable

from ..._model.listing import Listing
from ..base import Format, Group
from ..target import Target
from . import paths
from .signatures import is_table, is_v1


class TensorFlow(Format):
    name = "tensorflow"
    # No suffixes: `.index` is FAISS's too, and `.ckpt` is more often PyTorch's.

    def sniff(self, file: Target) -> bool:
        return is_table(file)

    def find(self, folder: Target) -> Target | None:
        return paths.latest_in(folder)

    def redirect(self, target: Target) -> Target | None:
        return paths.table_meant_by(target, self)

    def groups(self, folder: Target) -> Iterable[Group]:
        return paths.groups(folder)

    def open(self, target: Target) -> Listing:
        table = paths.table_to_open(target)
        if is_v1(table):
            from .v1 import open_v1

            return open_v1(table)
        from .bundle import open_bundle

        return open_bundle(table)


FORMAT = TensorFlow()
