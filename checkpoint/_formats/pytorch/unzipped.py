"""Reads a PyTorch zip that was unzipped, as some browsers do to a download.

    data.pkl   data/KEY   version   byteorder   ...      as archive.py describes them

The folder stands in for the archive. Its files have no CRCs.
"""

from typing import Any

from ....fs import Blob, limits
from ....fs._internal import ZipMember
from ..._encodings.zip import ZipArchive
from ..._model.listing import Listing
from ..._support.errors import UnsupportedFeature
from ..base import Format, list_with
from ..target import Target

_FOLDERS = ("data", "constants", "code")
_FILES = ("data.pkl", "constants.pkl", "byteorder")


class _Unlisted(dict[str, ZipMember]):
    """The members of a folder that storage will not list, each found when it is asked for."""

    def __init__(self, folder: Target) -> None:
        self._folder = folder
        self.get("data.pkl")
        if "constants.pkl" in self:
            raise UnsupportedFeature(f"{folder.url}: unzipped TorchScript needs a folder listing.")

    def __contains__(self, name: object) -> bool:
        return self.get(str(name)) is not None

    def get(self, name: str, default: Any = None) -> Any:
        if self._folder.has_file(name):
            self[name] = _member(name, self._folder.child(name).blob.size)
        return super().get(name, default)


def _member(name: str, size: int) -> ZipMember:
    return ZipMember(name, size, size, header_offset=0, method=0, flags=0, crc=0)


class _Folder(ZipArchive):
    def __init__(self, folder: Target) -> None:
        self.blob, self.unexplained, self.members = folder.child("data.pkl").blob, 0, {}
        self._folder = folder
        if folder.entries is None:
            self.members = _Unlisted(folder)
        pending = [""]
        while pending:
            path = pending.pop()
            limits.check("nesting", path.count("/"), f"{folder.url}: the depth of a folder in it")
            for name, info in (folder.child(path).entries or {}).items():
                if name.startswith(".") or not (path or name in _FOLDERS or name in _FILES):
                    continue
                if not info.is_folder:
                    self.members[path + name] = _member(path + name, info.size)
                elif not (path and info.is_link):
                    pending.append(f"{path}{name}/")

    def open(self, name: str, *, checked: bool = True) -> Blob:
        return self._folder.child(name).blob


def read_unzipped(reader: Format, folder: Target) -> Listing:
    archive = _Folder(folder)
    pickle = Target(folder.child("data.pkl").location, folder._family)
    pickle._blob, pickle._archive = archive.blob, archive
    listing = list_with(reader, pickle)
    return listing.replace(
        files={folder.child(x.name).url: x.size for x in archive.members.values()}
    )
