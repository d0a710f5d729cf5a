"""JSON indexes that join several files, each a checkpoint by itself, into one.

    {"metadata": {...}, "weight_map": {"lm_head.weight": "model-00002-of-00002.safetensors"}}

Transformers writes one for safetensors, PyTorch, HDF5 and Flax shards. Keras writes one whose keys
are HDF5 groups and whose values can be lists of files. The shards say what they hold; the index
only finds them, and is held to its word where its keys are variables' names.
"""

import re
from collections.abc import Iterable

from ..._model.listing import Listing
from ..base import Format, Group
from ..target import Target

_INDEX_NAME = r".+\.(index(\.\w+)?|weights)\.json"
_KERAS_NUMBER = r"_\d{5}(?=\.weights\.h5$)"


class ShardIndex(Format):
    name = "shard-index"
    suffixes = (".index.json", ".weights.json")

    def sniff(self, file: Target) -> bool:
        if file.head[5:8] == bytes(3):  # A safetensors length, whose low byte can be a brace.
            return False
        # Without its zero bytes and mark, UTF-16 looks like the UTF-8 that is searched for.
        text = file.head.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
        named = file.name.endswith(".json") and re.fullmatch(_INDEX_NAME, file.name) is not None
        # Any two of the three signs will do, so that an index with a comment is called bad JSON.
        return text.startswith(b"{") + named + (b'"weight_map"' in text) >= 2

    def groups(self, folder: Target) -> Iterable[Group]:
        from ..._support.shard_names import without_shard_number

        names = list(folder.entries or ())
        for index in filter(re.compile(_INDEX_NAME).fullmatch, names):
            # model.safetensors.index.json has model-00001-of-00002.safetensors, and so on.
            whole = index.removesuffix(".json").replace(".index", "")
            shards = {
                name
                for name in names
                if (single := re.sub(_KERAS_NUMBER, "", without_shard_number(name))) != name
                and sorted(single.removesuffix(".h5").split("."))
                == sorted(whole.removesuffix(".h5").split("."))
            }
            if not shards:
                from .spare import shards_if_readable

                shards = shards_if_readable(folder.child(index))
            yield Group(folder.child(index), shards)

    def open(self, target: Target) -> Listing:
        from .shards import open_shards

        return open_shards(target)


FORMAT = ShardIndex()
