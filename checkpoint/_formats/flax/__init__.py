"""A Flax file is one msgpack tree, with an extension for each array.

    {"params": {"kernel": ext 1}, "step": 7}
    ext 1  an array: [shape, dtype name, little-endian row-major bytes], itself msgpack
    ext 2  a complex number      ext 3  a NumPy scalar, as ext 1      ext 4  a tuple (Orbax)

An array over 1 GiB is flattened and cut up, and its place is taken by a map:
    {"__msgpack_chunked_array__": true, "shape": {"0": 9, ...}, "chunks": {"0": ext 1, ...}}
"""

import re

from ..._model.listing import Listing
from ..base import Format
from ..target import Target

_USUAL_NAMES = (
    "flax_model.msgpack",
    "flax_model.msgpack.index.json",
    "diffusion_flax_model.msgpack",
)
# A map, an array or an extension. An empty map is left out, since pickles start with its byte.
_OPENING = rb"[\x81-\x9f\xc7-\xc9\xd7\xd8\xdc-\xdf]"


class Flax(Format):
    name = "flax"
    suffixes = (".msgpack",)

    def sniff(self, file: Target) -> bool:
        if not re.match(_OPENING, file.head):
            return file.head == b"\x80" and file.name.endswith(self.suffixes)
        from .tree import starts_a_tree

        return starts_a_tree(file.head, file.blob.size, named=file.name.endswith(self.suffixes))

    def find(self, folder: Target) -> Target | None:
        return folder._first_file(_USUAL_NAMES)

    def open(self, target: Target) -> Listing:
        from .leaves import read_listing

        return read_listing(target.blob, "/")


FORMAT = Flax()
