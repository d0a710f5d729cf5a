"""Flipped and cut bytes in every fixture give a result or one of our errors, and nothing else."""

import random
import shutil

import pytest

from support.damage import exercise
from support.formats import FIXTURES, cases, digest, expected

FLIPS, CUTS = 24, 6
# Formats whose every value is under a checksum, so that damage can never change one unnoticed.
CHECKSUMMED = ("numpy/stored", "numpy/deflated", "tensorflow/")


def damaged_copies(case, folder, count, damage):
    """Yields after each change to one file of a copy of the case, and then undoes it."""
    shutil.copytree(FIXTURES / case, folder)
    chance = random.Random(case)
    files = [path for path in sorted(folder.rglob("*")) if path.is_file() and path.stat().st_size]
    files.remove(folder / "expected.json")
    for _ in range(count):
        path = chance.choice(files)
        original = path.read_bytes()
        path.write_bytes(damage(bytearray(original), chance))
        yield folder / expected(case)["open"]
        path.write_bytes(original)


def flip(data, chance):
    # Formats keep most of their structure near the two ends.
    near = min(len(data), 512)
    places = range(len(data)), range(near), range(len(data) - near, len(data))
    data[chance.choice(chance.choice(places))] ^= chance.choice([1, 0x80, 0xFF, 0x10])
    return data


def cut(data, chance):
    return data[: chance.randrange(len(data))]


def assert_no_wrong_value(values, case):
    wanted = expected(case)["variables"]
    for name in values.keys() & wanted.keys():
        assert digest(values[name]) == wanted[name]["sha256"], name


@pytest.mark.parametrize("case", cases())
def test_a_flipped_byte_gives_a_result_or_our_error(case, tmp_path):
    for path in damaged_copies(case, tmp_path / "copy", FLIPS, flip):
        values = exercise(path)
        if case.startswith(CHECKSUMMED):
            assert_no_wrong_value(values, case)
    assert exercise(path), "the undamaged copy is read"


@pytest.mark.parametrize("case", cases())
def test_a_cut_file_never_gives_a_wrong_value(case, tmp_path):
    for path in damaged_copies(case, tmp_path / "copy", CUTS, cut):
        assert_no_wrong_value(exercise(path), case)
