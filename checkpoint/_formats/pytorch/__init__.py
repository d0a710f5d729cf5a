"""Reads PyTorch files: a pickle in which each tensor is a view of a storage kept beside it.

    archive.py   a zip of the pickle and the storages, since 1.6; TorchScript adds its code
    unzipped.py  a folder that such a zip was unpacked into
    stream.py    pickles, then the storages end to end; or a plain pickle with them inside
    tar.py       a tar of pickles and tables, from before 0.1.10
    export.py    a zip of storages that JSON describes, from `torch.export`

Each is a `Store`, which gives an object tree. tree.py names the tensors in it, and objects.py
goes on to any other object in the same file.
"""

from ..._model.listing import Listing
from ..base import Format, Group
from ..target import Target
from .signatures import (
    JOBLIB,
    is_dcp_index,
    is_export,
    is_main_pickle,
    is_pickle,
    is_plain_pickle,
    is_stream,
    is_tar,
    unsupported_kind,
)

_USUAL_NAMES = ("pytorch_model.bin", "diffusion_pytorch_model.bin", "adapter_model.bin")


class Pytorch(Format):
    name = "pytorch"
    suffixes = (".pt", ".pth", ".pt2", ".ptl", ".pth.tar", ".ckpt", ".pdparams", "_model.bin")

    def sniff(self, file: Target) -> bool:
        if archive := file._zip():
            members = archive.members
            is_saved = any(map(is_main_pickle, members))
            return is_saved or is_export(members) or bool(unsupported_kind(members))
        return is_stream(file.head) or is_tar(file.head) or is_plain_pickle(file.head)

    def _may_be(self, file: Target) -> bool:
        return is_pickle(file.head) and not is_dcp_index(file.head)  # Arrays can come at any point.

    def _is_companion(self, file: Target) -> bool:
        # An export of the model, or a scaler. A file with no usual ending has been sniffed.
        is_joblib = not file.name.endswith(self.suffixes) and file.is_file and JOBLIB in file.head
        return is_joblib or file.name.endswith(".pt2")

    def find(self, folder: Target) -> Target | None:
        return folder._first_file(x + end for x in _USUAL_NAMES for end in ("", ".index.json"))

    def groups(self, folder: Target) -> list[Group]:
        return [Group(folder)] if folder.entries and _is_unzipped(folder) else []

    def open(self, target: Target) -> Listing:
        folder = target.parent if target.name == "data.pkl" and target.is_file else target
        if not (target._archive or folder._blob) and _is_unzipped(folder):
            from .unzipped import read_unzipped

            return read_unzipped(self, folder)
        from .objects import read_listing

        return read_listing(target)


def _is_unzipped(folder: Target) -> bool:
    if (names := folder.entries) is None:
        return folder.has_file("data/0")
    return "data.pkl" in names and "data" in names and ("version" in names or ".data" in names)


FORMAT = Pytorch()
