"""safetensors: a JSON table of contents, then the tensors end to end.

    0        8          8+n
    +--------+----------+---------------------------------+
    | n (LE) | JSON     | little-endian, row-major values |
    +--------+----------+---------------------------------+
    {"name": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]}, "__metadata__": {...}}

Offsets count from the end of the JSON and must tile the data without gap or overlap. Bytes after
the last tensor harm no value, so they are left for `verify` to report.
"""

from ..._model.listing import Listing
from ..base import Format
from ..target import Target

_USUAL_NAMES = (
    "model.safetensors",
    "diffusion_pytorch_model.safetensors",
    "adapter_model.safetensors",
)


class Safetensors(Format):
    name = "safetensors"
    suffixes = (".safetensors", ".sft")

    def sniff(self, file: Target) -> bool:
        head = file.head
        opening = b"".join(head[8:72].split())[:2]
        return head[5:8] == bytes(3) and opening in (b'{"', b"{}", b"{")

    def find(self, folder: Target) -> Target | None:
        return folder._first_file(
            name + end for name in _USUAL_NAMES for end in ("", ".index.json")
        )

    def open(self, target: Target) -> Listing:
        from .header import read_listing

        return read_listing(target.blob)


FORMAT = Safetensors()
