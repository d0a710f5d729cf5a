"""Reads PyTorch files: a pickle in which each tensor is a view of a storage kept beside it.

    archive.py   a zip of the pickle and the storages, since 1.6; TorchScript adds its code
    stream.py    pickles, then the storages end to end; or a plain pickle with them inside
    tar.py       a tar of pickles and tables, from before 0.1.10

Each is a `Store`, which gives an object tree. tree.py names the tensors in it.
"""

from ..._model.listing import Listing
from ..base import Format
from ..target import Target
from .signatures import is_main_pickle, is_plain_pickle, is_stream, is_tar, unsupported_kind

_USUAL_NAMES = ("pytorch_model.bin", "diffusion_pytorch_model.bin", "adapter_model.bin")


class Pytorch(Format):
    name = "pytorch"
    suffixes = (".pt", ".pth", ".ptl", ".pth.tar", ".ckpt", "_model.bin")

    def sniff(self, file: Target) -> bool:
        if archive := file._zip():
            members = archive.members
            return any(map(is_main_pickle, members)) or bool(unsupported_kind(members))
        return is_stream(file.head) or is_tar(file.head) or is_plain_pickle(file.head)

    def find(self, folder: Target) -> Target | None:
        return folder._first_file(x + end for x in _USUAL_NAMES for end in ("", ".index.json"))

    def open(self, target: Target) -> Listing:
        from .reader import read_listing

        return read_listing(target)


FORMAT = Pytorch()
