"""What the tests of every format share.

A case is a folder under tests/fixtures/FORMAT/ that the real framework wrote, by a script in
tests/fixtures/writers/. Its expected.json records what the framework read back:

    {"open": "model.pt", "variables": {"w": {"shape": [2], "dtype": "float32", "sha256": "..."}}}
"""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np

FIXTURES = Path(__file__).parents[1] / "fixtures"


def digest(values):
    values = np.asarray(values)
    if values.dtype.kind in "OSUT":
        items = [x.encode() if isinstance(x, str) else bytes(x) for x in values.ravel().tolist()]
        return hashlib.sha256(repr(items).encode()).hexdigest()[:16]
    return hashlib.sha256(values.astype(values.dtype.newbyteorder("<")).tobytes()).hexdigest()[:16]


def new_case(format_name, name):
    """An empty folder for a writer to fill."""
    folder = FIXTURES / format_name / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def record(folder, open_path, arrays, dtypes=None, unreadable=None):
    """Write expected.json from the arrays that the framework read back.

    `dtypes` names dtypes that are not the array's own; `unreadable` maps a name to (shape, dtype).
    """
    variables = {}
    for name, values in arrays.items():
        values = np.asarray(values, object if isinstance(values, bytes) else None)
        dtype = "string" if values.dtype.kind in "OSUT" else values.dtype.name
        dtype = (dtypes or {}).get(name, dtype)
        variables[name] = {"shape": list(values.shape), "dtype": dtype, "sha256": digest(values)}
    for name, (shape, dtype) in (unreadable or {}).items():
        variables[name] = {"shape": list(shape), "dtype": dtype, "sha256": None}
    lines = ",\n".join(f"  {json.dumps(k)}: {json.dumps(v)}" for k, v in variables.items())
    text = f'{{"open": {json.dumps(open_path)}, "variables": {{\n{lines}\n}}}}\n'
    (folder / "expected.json").write_text(text)


def cases():
    """Every case, as "format/name"."""
    found = FIXTURES.glob("*/*/expected.json")
    return sorted(path.parent.relative_to(FIXTURES).as_posix() for path in found)


def expected(case):
    return json.loads((FIXTURES / case / "expected.json").read_text())


def case_path(case):
    """What a user would pass to open the case."""
    return FIXTURES / case / expected(case)["open"]


def on_disk(path):
    """The file that holds `path`: itself, or the archive that it leads into."""
    return next(each for each in (path, *path.parents) if each.exists())


def random_index(rng, shape):
    """A basic index with integers, steps and reversals, from a numpy.random.Generator."""
    index = []
    for size in shape[: rng.integers(len(shape) + 1)]:
        if size and rng.random() < 0.25:
            index.append(int(rng.integers(-size, size)))
        else:
            start, stop = sorted(map(int, rng.integers(0, size + 1, 2)))
            step = int(rng.choice([1, 1, 2, 3, -1, -2]))
            index.append(slice(start, stop + 1, step) if step > 0 else slice(stop, None, step))
    return (*index, ...)


def assert_reads_as(variable, reference, slices=4):
    """The variable equals `reference` bit for bit, whole and in seeded random slices."""
    reference = np.asarray(reference, object if isinstance(reference, bytes) else None)
    rng = np.random.default_rng(len(variable.name))
    for index in [..., *(random_index(rng, reference.shape) for _ in range(slices))]:
        got, want = variable[index], reference[index]
        where = f"{variable.name}[{index}]"
        assert got.shape == want.shape, where
        assert got.dtype.name == ("object" if want.dtype.kind in "OSUT" else want.dtype.name), where
        assert digest(got) == digest(want), where
        assert got.flags.writeable, where
        assert got.flags.owndata, where
        assert got.dtype.isnative, where
