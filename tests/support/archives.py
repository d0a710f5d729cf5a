"""Packs files as archivers and compressors do."""

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile
import zlib

import cramjam
import zstandard

COMPRESSORS = {
    "gz": lambda data: gzip.compress(data, 1, mtime=0),
    "bz2": lambda data: bz2.compress(data, 1),
    "xz": lambda data: lzma.compress(data, preset=0),
    "zst": lambda data: zstandard.ZstdCompressor(1, write_checksum=True).compress(data),
    "lz4": lambda data: bytes(cramjam.lz4.compress(data)),
    "z": lambda data: zlib.compress(data, 3),
}


def files_in(folder, prefix=""):
    paths = sorted(x for x in folder.rglob("*") if x.is_file() and x.name != "expected.json")
    return {prefix + path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def tar_of(members):
    """`members` maps names to bytes, or to (type, target) for links."""
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(data, tuple):
                (info.type, info.linkname), data = data, b""
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def zip_of(members, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, method, 1)
    return buffer.getvalue()


def pack(path, members):
    """Write the archive that the name of `path` describes. `.d.zip` is deflated."""
    ending = path.name.rpartition(".")[2]
    if ending == "zip":
        data = zip_of(members, zipfile.ZIP_DEFLATED * path.name.endswith(".d.zip"))
    else:
        data = COMPRESSORS.get(ending, bytes)(tar_of(members))
    path.write_bytes(data)
    return path
