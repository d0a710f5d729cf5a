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


def ignore_checksums():
    """A stranger can recompute a checksum, which random changes cannot."""
    checksum.ChecksummedBlob._refuse_mismatch = lambda self: None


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
