"""One atheris process: python worker.py TARGET [libFuzzer's arguments]"""

import pkgutil
import shutil
import sys
import tempfile
from importlib import import_module
from pathlib import Path

import atheris
from targets import files_of

sys.path.append(str(Path(__file__).parents[1]))

with atheris.instrument_imports(include=["ckptlens"]):
    from ckptlens.checkpoint import _encodings, _engine, _formats, limits

    for package in _encodings, _engine, _formats:
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if not module.name.endswith("__main__"):
                import_module(module.name)

from ckptlens.checkpoint._encodings import checksum
from support.damage import exercise
from support.formats import FIXTURES, expected


class AnyChecksum(int):
    """Equals everything. A stranger can recompute checksums, which random changes cannot."""

    def __eq__(self, other):
        return True

    def __ne__(self, other):
        return False

    __hash__ = int.__hash__


def ignore_checksums():
    checksum.ChecksummedBlob._refuse_mismatch = lambda self: None
    for name, module in list(sys.modules.items()):
        if name.startswith("ckptlens") and module is not checksum:
            for function in "crc", "masked_crc":
                if hasattr(module, function):
                    setattr(module, function, lambda *_: AnyChecksum())


def main():
    files = files_of(sys.argv.pop(1))
    ignore_checksums()
    limits.expansion_bytes = "32MiB"  # Work within the limits is no finding, only slow.
    with tempfile.TemporaryDirectory(prefix="ckptlens-fuzz-") as scratch:
        entries = {}
        for case in {case for case, _ in files}:
            entries[case] = shutil.copytree(FIXTURES / case, Path(scratch, case))
            entries[case] /= expected(case)["open"]

        def try_input(data):
            case, original = files[int.from_bytes(data[:2], "little") % len(files)]
            copy = scratch / original.relative_to(FIXTURES)
            copy.write_bytes(data[2:])
            exercise(entries[case])
            shutil.copyfile(original, copy)

        atheris.Setup(sys.argv, try_input)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
