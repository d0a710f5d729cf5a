"""TensorFlow checkpoints: V2 bundles, SavedModels, and V1 tables.

    checkpoint                      text that names the latest prefix P       state.py
    P.index, P.data-00000-of-0000N  V2: a table of entries, and their bytes   bundle.py
    P, or P-00000-of-0000N          V1: tables that hold the values too       v1.py
    P.meta                          the graph, which is not read
    saved_model.pb                  a graph whose prefix is variables/variables

Both versions are sorted tables whose first key is empty, and its value tells them apart.
"""

import re
from collections.abc import Iterable

from ..base import Contents, Format, Group
from ..target import Target

_VARINT = rb"[\x80-\xff]{0,4}[\x00-\x7f]"
# In a snappy block the same bytes follow the block's length and the tag of a literal.
_FIRST_KEY = rb"(?s)(?:[\x80-\xff]{0,4}[\x01-\x7f].{1,3}?)??\0\0"
_V2_START = _FIRST_KEY + rb"[\x04-\x20](?:\x08%b)?(?:\x10\x01)?\x1a.\x08" % _VARINT
_V1_START = _FIRST_KEY + rb"%b\x0a%b(?:\x0a%b\x0a|\x12.\x08)" % ((_VARINT,) * 3)
_ENOUGH_TO_TELL = 24


class TensorFlow(Format):
    name = "tensorflow"
    # No suffixes: `.index` is FAISS's too, and `.ckpt` is more often PyTorch's.

    def sniff(self, file: Target) -> bool:
        if _starts_as(_V2_START, file) or is_v1(file):
            return True
        if not file.name.endswith(".index"):
            return False
        from ..._encodings.sorted_table import MAGIC

        size = file.blob.size
        return size < _ENOUGH_TO_TELL or file.blob.read(size - len(MAGIC)) == MAGIC

    def find(self, folder: Target) -> Target | None:
        from . import paths

        return paths.in_folder(folder)

    def redirect(self, target: Target) -> Target | None:
        from . import paths

        return paths.meant_by(target)

    def groups(self, folder: Target) -> Iterable[Group]:
        from . import paths

        return paths.groups(folder)

    def open(self, target: Target) -> Contents:
        from . import paths

        table = paths.table_of(target)
        if is_v1(table):
            from .v1 import open_v1

            return open_v1(table)
        from .bundle import open_bundle

        return open_bundle(table)


def is_v1(file: Target) -> bool:
    return _starts_as(_V1_START, file)


def _starts_as(pattern: bytes, file: Target) -> bool:
    return b"\0\0" in file.head[:10] and re.match(pattern, file.head) is not None


FORMAT = TensorFlow()
