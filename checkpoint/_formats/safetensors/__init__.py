"""safetensors: a JSON table of contents, then the tensors end to end.

    0        8          8+n
    +--------+----------+---------------------------------+
    | n (LE) | JSON     | little-endian, row-major values |
    +--------+----------+---------------------------------+
    {"name": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]}, "__metadata__": {...}}

Offsets count from the end of the JSON and must tile the data without gap or overlap. Bytes after
the last tensor harm no value, so they are left for `verify` to report.
"""

from functools import partial

from ....fs import Blob, limits
from ..._model.listing import Check
from ..._support.collector import collector_paused
from ..._support.errors import CUT_SHORT, CorruptCheckpoint
from ..base import Contents, Format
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

    def open(self, target: Target) -> Contents:
        from .regular import list_regular

        blob = target.blob
        text = _read_header(blob)
        with collector_paused():
            listing = list_regular(text, blob)
            if listing is None:
                from .header import list_any

                listing = list_any(text, blob)
        return Contents(
            listing.variables,
            {blob.url: blob.size},
            listing.metadata if isinstance(listing.metadata, dict) else None,
            listing.problems,
            checks=[Check(blob.url, partial(_check_no_excess, blob, listing.end))],
        )


def _read_header(blob: Blob) -> bytes:
    length = int.from_bytes(blob.read(0, 8), "little")
    if 8 + length > blob.size:
        raise CorruptCheckpoint(
            f"{blob.url}: the safetensors header ends at byte {8 + length:,}, "
            f"but the file has only {blob.size:,} bytes. {CUT_SHORT}"
        )
    limits.check("header_bytes", length, f"{blob.url}: the size of the header")
    return blob.read(8, length)


def _check_no_excess(blob: Blob, end: int) -> bool:
    if blob.size > end:
        raise CorruptCheckpoint(
            f"{blob.url}: {blob.size - end:,} bytes follow the last tensor. "
            "The values can be read, but the safetensors library refuses such a file."
        )
    return False


FORMAT = Safetensors()
