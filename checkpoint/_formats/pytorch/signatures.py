"""Tells PyTorch's layouts apart by a file's first bytes, or by the names in its zip directory."""

import re
from collections.abc import Collection, Iterable

STREAM_MAGIC = 0x1950A86A20F9469CFC6C
JOBLIB = b"joblib.numpy_pickle"

_PROTOCOLS = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
_DCP_MODULES = (b"torch.distributed.checkpoint.metadata", b"_shard.checkpoint.metadata")
_LIBRARIES = (b"torch.", b"numpy.", JOBLIB)
_CONTAINER = (
    rb"\x80[\x02-\x05][]}(c\x95]|\(+[dl]p[01]\n|[]}]q[\0\1]|c(numpy|copy_reg|collections)\b"
)
_TAR_MEMBERS = (b"sys_info\0", b"pickle\0", b"tensors\0", b"storages\0")
_OTHER_ARCHIVES = {
    "model.json": "TorchScript from before PyTorch 1.2",
    ".data/extern_modules": "a torch.package archive",
}


def is_main_pickle(member: str) -> bool:
    return member == "data.pkl" or member.partition("/")[2] == "data.pkl"


def is_export(members: Collection[str]) -> bool:
    """Tell whether an archive that has no data.pkl was written by `torch.export.save`."""
    return "serialized_exported_program.json" in members or any(
        member.partition("/")[2] == "archive_format" for member in members
    )


def unsupported_kind(members: Iterable[str]) -> str | None:
    """Describe an archive that has no data.pkl, if it is PyTorch's all the same."""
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


def is_dcp_index(head: bytes) -> bool:
    return head.startswith(_PROTOCOLS) and any(module in head[:80] for module in _DCP_MODULES)


def is_pickle(head: bytes) -> bool:
    return head.startswith(_PROTOCOLS) or is_pickled_container(head)


def is_pickled_container(head: bytes) -> bool:
    """Tell whether the bytes start as a pickle of any protocol does that could hold an array."""
    return re.match(_CONTAINER, head) is not None


def is_plain_pickle(head: bytes) -> bool:
    """Tell whether the file starts as a pickle that names a library of arrays."""
    has_arrays = head.startswith(_PROTOCOLS) and any(name in head for name in _LIBRARIES)
    return has_arrays and not is_dcp_index(head)
