"""Reads the zip archives that are checkpoints themselves, such as `.pt` and `.npz` files."""

from ...fs._internal import ZipReader
from .._support.notes import unexplained_bytes

MAGIC = b"PK\x03\x04"
EMPTY_MAGIC = b"PK\x05\x06"

_FIRST_NAME = 30


def kind_of(head: bytes, name: str) -> str:
    """Say what a file that starts as a zip archive is meant to be, going by its first member."""
    first = head[_FIRST_NAME:][: int.from_bytes(head[26:28], "little")]
    if first.endswith(b".npy"):
        return "an .npz file"
    if first == b"metadata.json" or name.endswith(".keras"):
        return "a Keras file"
    is_pytorch = first.endswith(b"data.pkl") or name.endswith((".pt", ".pth", ".ckpt"))
    return "a PyTorch file" if is_pytorch or first.endswith(b"/data/0") else "a zip archive"


class ZipArchive(ZipReader):
    @property
    def notes(self) -> list[str]:
        return unexplained_bytes(self.blob.url, self.unexplained, "lie outside its archive")
