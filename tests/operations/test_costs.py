"""Every operation, over every layout, fetches and decodes each stored byte about once.

Every size that decides how values are cut and fetched is divided by `SCALE`, so that a weight of
4 MiB is read as one of 64 MiB would be. `pytest -s` prints the table: in each cell the bytes
fetched over those stored, the bytes decoded over what those expand to, and the requests.
"""

import importlib
import inspect
import operator
import pkgutil
import re
import sys
import traceback
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import zstandard
from blake3 import blake3

import ckptlens.checkpoint
from ckptlens.checkpoint import convert, diff, fingerprint, open_checkpoint, scan, stats, verify
from ckptlens.checkpoint._engine.source import Source
from ckptlens.checkpoint._operations.convert.encoding import encode_tensor
from ckptlens.fs import BlockCache, Registry
from ckptlens.fs._internal import IoProfile
from support.archives import files_in, pack
from support.builders import write_safetensors
from support.dcp import write_dcp
from support.http_server import serve_folder
from support.layouts import LAYOUTS, zstd

SCALE = 16
MOST = np.s_[..., 1000:20:-1, 7:]
SCALED = re.compile(
    r"ckptlens\.(checkpoint\.(_engine|_encodings\.(zstd|pickle\.latin1)"
    r"|_formats\.(dcp|orbax)|_model\.batches"
    r"|_operations\.(execution|convert|diff|fingerprint)|_views\.lora)"
    r"|fs\.(_backends\.(remote|archive\.(checksum|codecs|deflate))|_cache|_support\.keeper"
    r"|_backends\.neighbours))"
)
PACKAGE = Path(ckptlens.checkpoint.__file__).parent


@pytest.fixture(scope="module")
def modules():
    for found in pkgutil.walk_packages([str(PACKAGE)], "ckptlens.checkpoint."):
        if ".child" not in found.name and not found.name.endswith(".cluster"):
            importlib.import_module(found.name)
    return {name: each for name, each in sys.modules.items() if name.startswith("ckptlens.")}


def is_a_size(key, value):
    return type(value) is int and value >= 16 << 10 and not value % 1024 and "RATIO" not in key


def scaled(io):
    return IoProfile(min(io.small_width, 2), 2, io.max_gap // SCALE)


@pytest.fixture(autouse=True)
def scaled_down(modules, monkeypatch):
    for name, module in modules.items():
        for key, value in [*vars(module).items()]:
            if isinstance(value, IoProfile):
                monkeypatch.setattr(module, key, scaled(value))
            elif SCALED.match(name) and is_a_size(key, value):
                monkeypatch.setattr(module, key, value // SCALE)
    monkeypatch.setattr("ckptlens.fs._backends.archive.zip._TAIL", 4096)
    monkeypatch.setenv("CKPTLENS_LIMIT_DRIFT_BYTES", "1")  # No step is held in memory.


class Counting:
    """A decompressor of zlib's or zstandard's that notes how many bytes it gives."""

    def __init__(self, decoder, counts):
        self._decoder, self._counts = decoder, counts

    def __getattr__(self, name):
        found = getattr(self._decoder, name)

        def call(*arguments, **options):
            result = found(*arguments, **options)
            if name in ("copy", "stream_reader", "decompressobj"):
                return Counting(result, self._counts)
            if name in ("decompress", "read", "readinto"):
                self._counts.append(result if name == "readinto" else len(result))
            return result

        return call if callable(found) else found


@pytest.fixture
def decoded(monkeypatch):
    counts = []
    for module, name in (zlib, "decompressobj"), (zstandard, "ZstdDecompressor"):
        make = getattr(module, name)
        monkeypatch.setattr(
            module, name, lambda *a, _make=make, **k: Counting(_make(*a, **k), counts)
        )
    return counts


class Stored(NamedTuple):
    """A layout on disk, and the name and the values of its weight."""

    folder: Path
    path: Path
    options: dict
    name: str
    values: np.ndarray

    def at(self, server):
        """The URL, and the arguments to open it with. The cache is smaller than a weight."""

        def url(path):
            return f"{server.url}/{path.relative_to(server.root)}"

        options = {key: url(x) if key == "base" else x for key, x in self.options.items()}
        cache = BlockCache(max_bytes=256 << 10, block_size=(16 << 10) // SCALE)
        return url(self.path), {**options, "registry": Registry(cache=cache)}


def stored(layout, scratch, index=...):
    (folder := scratch / "step-1").mkdir(parents=True)
    path, options = LAYOUTS[layout](folder)
    with open_checkpoint(path, **options) as checkpoint:
        weight = max(checkpoint.values(), key=lambda variable: variable.size)
        return Stored(folder, path, options, weight.name, weight[index])


def read(case, server, scratch):
    url, options = case.at(server)
    with open_checkpoint(url, **options) as checkpoint:
        assert np.array_equal(checkpoint[case.name].read(), case.values)


def measure(case, server, scratch):
    url, options = case.at(server)
    [found] = stats(url, include=case.name, **options).variables
    assert (found.min, found.max) == (case.values.min(), case.values.max())
    assert found.mean == pytest.approx(case.values.mean(dtype="f8"))


def check(case, server, scratch):
    url, options = case.at(server)
    assert verify(url, finite=True, **options).ok


def digest(case, server, scratch):
    url, options = case.at(server)
    [found] = [x for x in fingerprint(url, **options).variables if x.name == case.name]
    heading = f"{found.dtype} {','.join(map(str, found.shape))}\n".encode()
    assert found.digest == blake3(heading + case.values.tobytes()).hexdigest()


def rewrite(case, server, scratch):
    url, options = case.at(server)
    convert(url, scratch / "out.npz", **options)
    with np.load(scratch / "out.npz") as written:
        assert np.array_equal(written[case.name], case.values)


def download(index):
    def run(case, server, scratch):
        url, options = case.at(server)
        with open_checkpoint(url, **options) as checkpoint:
            pieces = encode_tensor(checkpoint[case.name], index, "raw").pieces
            assert b"".join(pieces) == case.values[index].tobytes()

    return run


def compare(other, is_first):
    def run(case, server, scratch):
        url, options = case.at(server)
        with (
            open_checkpoint(url, **options) as own,
            open_checkpoint(f"{server.url}/{other}", registry=options["registry"]) as theirs,
        ):
            sides = (own, theirs) if is_first else (theirs, own)
            assert diff(*sides, include=case.name).same

    return run


def drift(case, server, scratch):
    """An archive stands in for storage that can be listed. Both steps are alike."""
    saved = case.path if "base" in case.options else case.folder
    pack(scratch / "run.tar", files_in(saved, "step-1/") | files_in(saved, "step-2/"))
    options = case.at(server)[1]
    found = scan(f"{server.url}/run.tar", drift=True, include=case.name, **options)
    assert {each.drift.relative_l2 for each in found.checkpoints if each.drift} == {0}


def measure_slice(case, server, scratch):
    url, options = case.at(server)
    [found] = stats(url, include=case.name, slice="...,1000:20:-1,7:", **options).variables
    assert found.mean == pytest.approx(case.values[MOST].mean(dtype="f8"))


OPERATIONS = {
    "read": read,
    "stats": measure,
    "stats of a slice": measure_slice,
    "verify": check,
    "hash": digest,
    "convert": rewrite,
    "download": download(...),
    "backwards": download(MOST),
    "diff to rows": compare("plain.safetensors", True),
    "diff from columns": compare("columns", False),
    "drift": drift,
}


def sizes_in(path):
    return [each.stat().st_size for each in (path, *path.rglob("*")) if each.is_file()]


class Cost(NamedTuple):
    fetched: float
    decoded: float
    requests: int


# One pass by rows takes 32 requests. Opening a file, or a member of an archive, takes a few more,
# and its first bytes and its directory are a good part of a small piece.
ONE_PASS = Cost(fetched=1.5, decoded=1.1, requests=128)
REQUESTS_PER_FILE = 8
# Two threads share a small cache, so their order moves bytes by a few in a hundred, and requests by
# up to a tenth. Keep each bound further than that from what is measured.
PASSES = {
    ("DoRA, transposed", ""): 2,  # The first finds each column's length.
    ("protocol 2", ""): 2,  # The first finds where in the text each byte is.
    ("protocol 2", "drift"): 2.3,  # Measured at 1.95 times the requests of a pass.
    ("LoRA over zstd", "drift"): 1.15,  # Measured at 1.35 to 1.41 times the bytes.
    ("zstd uneven", "from columns"): 1.6,  # Pieces that straddle the other side's are cut in two.
}
QUICK = (
    *("column-major", "columns", "zstd columns", "zstd long columns", "Orbax long columns"),
    *("HDF5 gzip columns", "GPTQ act-order", "deflate, column-major"),
)


def bound_of(layout, operation, files, sides):
    exceptions = (
        passes for (x, y), passes in PASSES.items() if re.match(x, layout) and y in operation
    )
    passes = max(exceptions, default=1)
    requests = sides * ONE_PASS.requests + files * REQUESTS_PER_FILE
    return Cost(passes * ONE_PASS.fetched, passes * ONE_PASS.decoded, passes * requests)


@pytest.mark.parametrize(
    "layout", [pytest.param(x, marks=[] if x in QUICK else pytest.mark.full) for x in LAYOUTS]
)
def test_each_operation_costs_about_one_pass(layout, decoded, tmp_path):
    case = stored(layout, tmp_path)
    cuts = [1] * (case.values.ndim - 1) + [8]
    others = {
        "diff to rows": write_safetensors(tmp_path / "plain.safetensors", {case.name: case.values}),
        "diff from columns": write_dcp(
            tmp_path / "columns", case.values, cuts, name=case.name, compress=zstd
        ),
        "drift": case.folder,
    }
    costs, over = {}, {}
    with serve_folder(tmp_path) as server:
        for operation, run in OPERATIONS.items():
            if operation == "drift" and layout.startswith("in a"):
                continue  # `scan` does not search an archive within an archive.
            server.reset()
            decoded.clear()
            run(case, server, tmp_path)
            sides = [case.folder, *filter(None, [others.get(operation)])]
            files = [size for side in sides for size in sizes_in(side)]
            is_compressed = bool(costs["read"].decoded if costs else decoded)
            copies = sides.count(case.folder) * is_compressed + ("columns" in operation)
            expanded = max(copies, 1) * case.values.nbytes
            costs[operation] = cost = Cost(
                server.bytes_sent / sum(files), sum(decoded) / expanded, server.request_count
            )
            count = len(files) + len(sides) * 17 * (layout == "in a tar")
            if any(map(operator.gt, cost, bound := bound_of(layout, operation, count, len(sides)))):
                over[operation] = cost, bound
    print(f"\n{layout:26}", *("| {:.2f} {:.2f} {:3}".format(*x) for x in costs.values()), end=" ")
    assert not over


WITHOUT_A_LAYOUT = {
    "InMemory": "It reads nothing.",
    "Sparse": "What is stored is no measure of its size.",
    "_Coordinates": "Likewise.",
    "_Compressed": "Likewise.",
    "_Loaded": "`convert` makes it, of the quantised layouts.",
    "_Sliced": "`stats` of a slice makes it, of every layout.",
    "signs": "It builds nothing that a quantised layout does not.",
}


def test_every_source_and_every_view_that_builds_one_has_a_layout(modules, monkeypatch, tmp_path):
    seen, start = set(), Source.__init__

    def note(source, *arguments):
        seen.update(type(source).__mro__)
        seen.update(frame.f_globals["__name__"] for frame, _ in traceback.walk_stack(None))
        start(source, *arguments)

    monkeypatch.setattr(Source, "__init__", note)
    for number, layout in enumerate(LAYOUTS):
        stored(layout, tmp_path / str(number), np.s_[..., :1, :1])

    sources = {
        each
        for module in modules.values()
        for each in vars(module).values()
        if isinstance(each, type) and issubclass(each, Source) and not inspect.isabstract(each)
    }
    builds = r"_engine\.(computed|gridded|packed|reshaped|strided|tiled|wrappers)|\.arithmetic "
    views = {
        name
        for name, module in modules.items()
        if "._views." in name and re.search(builds, inspect.getsource(module))
    }
    missing = {getattr(each, "__name__", each).split(".")[-1] for each in (sources | views) - seen}
    assert missing == set(WITHOUT_A_LAYOUT), "Add a layout to tests/support/layouts.py."


def test_an_archive_of_steps_is_scanned_in_one_pass(tmp_path):
    folder = stored("plain", tmp_path).folder
    path = pack(tmp_path / "run.tar.gz", files_in(folder, "step-1/") | files_in(folder, "step-2/"))
    with serve_folder(tmp_path) as server:
        assert (
            len(scan(f"{server.url}/run.tar.gz", finite=True, registry=Registry()).checkpoints) == 2
        )
    assert server.bytes_sent < 1.05 * path.stat().st_size
