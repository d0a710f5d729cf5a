"""PyTorch: a pickle in which each tensor is a view of a storage that is kept beside it.

    archive.py   a zip of the pickle and the storages, since 1.6; TorchScript adds its code
    stream.py    pickles, then the storages end to end; or a plain pickle with them inside
    tar.py       a tar of pickles and tables, from before 0.1.10

Each gives an object tree and a `Store`. tree.py names the tensors in it.
"""

from collections.abc import Iterable

from ..base import Contents, Format
from ..target import Target

STREAM_MAGIC = 0x1950A86A20F9469CFC6C
_DCP_MODULES = (b"torch.distributed.checkpoint.metadata", b"_shard.checkpoint.metadata")

_USUAL_NAMES = ("pytorch_model.bin", "diffusion_pytorch_model.bin", "adapter_model.bin")
_TAR_MEMBERS = (b"sys_info\0", b"pickle\0", b"tensors\0", b"storages\0")
_OTHER_ARCHIVES = {
    "model.json": "TorchScript from before PyTorch 1.2",
    "archive_format": "a torch.export archive",
    ".data/extern_modules": "a torch.package archive",
}


class Pytorch(Format):
    name = "pytorch"
    suffixes = (".pt", ".pth", ".ptl", ".pth.tar", ".ckpt", "_model.bin")

    def sniff(self, file: Target) -> bool:
        head = file.head
        if archive := file._zip():
            return any(map(is_main_pickle, archive.members)) or bool(other_kind(archive.members))
        return is_stream(head) or is_tar(head) or _is_plain_pickle(head)

    def find(self, folder: Target) -> Target | None:
        return folder._first_file(x + end for x in _USUAL_NAMES for end in ("", ".index.json"))

    def open(self, target: Target) -> Contents:
        from .contents import read_contents

        return read_contents(target.blob, target.head, target._zip())


def is_main_pickle(member: str) -> bool:
    return member == "data.pkl" or member.partition("/")[2] == "data.pkl"


def other_kind(members: Iterable[str]) -> str | None:
    """What an archive without data.pkl is, if it is PyTorch's all the same."""
    names = {member.partition("/")[2] for member in members}
    if names.isdisjoint(("version", ".data/version")):
        return None
    return next((kind for name, kind in _OTHER_ARCHIVES.items() if name in names), None)


def is_stream(head: bytes) -> bool:
    if head.startswith(b"\x80"):
        return STREAM_MAGIC.to_bytes(10, "little") in head[:24]
    return head.startswith(b"L%dL" % STREAM_MAGIC)


def is_tar(head: bytes) -> bool:
    # The first member's header may follow one of extended attributes.
    named = head.startswith(_TAR_MEMBERS) or head.startswith(_TAR_MEMBERS, 1024)
    return named and head.startswith(b"ustar", 257)


def is_pickle(head: bytes) -> bool:
    return head.startswith((b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"))


def is_dcp_index(head: bytes) -> bool:
    return is_pickle(head) and any(module in head[:80] for module in _DCP_MODULES)


def _is_plain_pickle(head: bytes) -> bool:
    has_arrays = b"torch." in head or b"numpy." in head
    # joblib puts raw arrays between the opcodes, so its files are not pickles.
    return is_pickle(head) and has_arrays and b"joblib" not in head and not is_dcp_index(head)


FORMAT = Pytorch()
