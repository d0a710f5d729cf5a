"""One atheris process: python worker.py TARGET [libFuzzer's arguments]"""

import pkgutil
import shutil
import sys
import tempfile
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import atheris
from targets import files_of

sys.path.append(str(Path(__file__).parents[1]))

with atheris.instrument_imports(include=["ckptlens"]):
    from ckptlens.checkpoint import _encodings, _engine, _formats, limits
    from ckptlens.checkpoint._operations.audit import audit
    from ckptlens.fs._backends import archive

    for package in archive, _encodings, _engine, _formats:
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if ".hdf5.child." not in module.name:
                import_module(module.name)

from ckptlens.checkpoint._formats.hdf5.prefetch import prefetch
from ckptlens.checkpoint._formats.hdf5.superblock import read_superblock
from ckptlens.checkpoint._support.errors import parsing
from ckptlens.fs import CkptlensError
from ckptlens.fs._backends.archive import checksum
from ckptlens.fs._backends.blob import BytesBlob
from support.damage import exercise, without_safety_net
from support.formats import FIXTURES, expected


def ignore_checksums():
    """A stranger can recompute a checksum, which random changes cannot."""
    checksum.ChecksummedBlob._refuse_mismatch = lambda self: None


@without_safety_net
def prefetch_hdf5(data):
    """The HDF5 parsing that is ours runs only for remote files, and is quicker without h5py."""
    with suppress(CkptlensError), parsing("input"):
        blob = BytesBlob(data[2:], "input")
        superblock = read_superblock(blob)
        prefetch(blob, superblock, superblock.root, chunks=True)


@without_safety_net
def audit_file(path):
    with suppress(CkptlensError):
        audit.audit(path, workers=1)


def main():
    target = sys.argv.pop(1)
    files = files_of(target)
    ignore_checksums()
    limits.expansion_bytes = "32MiB"  # Work within the limits is no finding, only slow.
    limits.hdf5_seconds = 1
    with tempfile.TemporaryDirectory(prefix="ckptlens-fuzz-") as scratch:
        entries = {}
        for case in {case for case, _ in files}:
            entries[case] = shutil.copytree(FIXTURES / case, Path(scratch, case))
            entries[case] /= expected(case)["open"]

        def try_input(data):
            case, original = files[int.from_bytes(data[:2], "little") % len(files)]
            copy = scratch / original.relative_to(FIXTURES)
            copy.write_bytes(data[2:])
            audit_file(copy) if target == "audit" else exercise(entries[case])
            shutil.copyfile(original, copy)

        atheris.Setup(sys.argv, prefetch_hdf5 if target == "hdf5-structures" else try_input)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
