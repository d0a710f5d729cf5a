"""The service decodes an archive once while it is browsed, and then gives the space back."""

import os
import random
import time

import pytest
from fastapi.testclient import TestClient

from ckptlens.fs import BlockCache, Registry
from ckptlens.fs._backends.archive import recent, unpacked
from ckptlens.fs._internal import Shelf, keeper
from support.archives import pack, zip_of
from support.http_server import serve_folder
from support.service import app_for, get

NOISE = random.Random(0).randbytes(300_000)
MEMBERS = {"a/one.bin": NOISE, "b/c/two.txt": b"2", "inner.zip": zip_of({"deep/x": b"down"})}


@pytest.fixture
def decodes(monkeypatch):
    """The URL of each stream whose decoding starts."""
    started, decode = [], unpacked.decode
    monkeypatch.setattr(recent, "_recent", recent._Recent())
    monkeypatch.setattr(
        unpacked, "decode", lambda kind, x: started.append(x.stored.url) or decode(kind, x)
    )
    return started


@pytest.fixture
def names(tmp_path):
    client = TestClient(app_for({"m": tmp_path}))
    return lambda path: [
        x["name"] for x in get(client, "files", uri=f"m://{path}").json()["entries"]
    ]


def on_disk():
    return sum(each.disk_bytes for each in {x for _, x in recent._recent.used.values()})


def test_its_folders_share_one_pass(tmp_path, names, decodes):
    pack(tmp_path / "a.tar.gz", MEMBERS)
    assert names("a.tar.gz/") == ["a", "b", "inner.zip"]
    assert names("a.tar.gz/b/c") == ["two.txt"]
    assert names("a.tar.gz/inner.zip/") == ["deep"]
    assert names("a.tar.gz/inner.zip/deep") == ["x"]
    assert decodes == ["m://a.tar.gz"]


def test_a_replaced_archive_shows_at_once(tmp_path, names, decodes):
    pack(tmp_path / "a.tar.gz", {"old": b"1"})
    assert names("a.tar.gz/") == ["old"]
    os.replace(pack(tmp_path / "b.tar.gz", {"new": b"1"}), tmp_path / "a.tar.gz")
    assert names("a.tar.gz/") == ["new"]


def test_copies_stay_within_their_bound_and_lists_outlast_them(
    tmp_path, names, decodes, monkeypatch
):
    monkeypatch.setattr(recent, "MAX_DISK_BYTES", 700_000)
    for name in "0123":
        pack(tmp_path / f"{name}.tar.gz", MEMBERS)
        assert names(f"{name}.tar.gz/a") == ["one.bin"]
    assert 600_000 < on_disk() <= 700_000
    assert names("0.tar.gz/b") == ["c"]
    assert len(decodes) == 4
    assert names("0.tar.gz/inner.zip/") == ["deep"]  # This needs bytes, so it is decoded again.
    assert len(decodes) == 5


def test_the_space_comes_back_without_another_request(tmp_path, names, decodes, monkeypatch):
    monkeypatch.setattr(recent, "KEPT_SECONDS", 0.5)
    copies, make = [], unpacked._Copy
    monkeypatch.setattr(unpacked, "_Copy", lambda url: (x := make(url), copies.append(x._file))[0])
    pack(tmp_path / "a.tar.gz", MEMBERS)
    names("a.tar.gz/")
    deadline = time.monotonic() + 60
    while not copies[0].closed and time.monotonic() < deadline:
        time.sleep(0.02)
    assert copies[0].closed
    assert not recent._recent.backends.in_stock()


def test_a_member_whose_decoder_keeps_being_dropped_costs_a_few_passes(tmp_path):
    data, step = random.Random(1).randbytes(20 << 20), 1 << 19
    pack(tmp_path / "a.d.zip", {"large": data})
    with serve_folder(tmp_path) as server:
        blob = Registry(cache=BlockCache(max_bytes=0)).locate(f"{server.url}/a.d.zip/large").open()
        for start in range(0, len(data), step):
            assert blob.read(start, step) == data[start : start + step]
            Shelf().put("takes all the room", b"", 2 * keeper.max_bytes)
        assert len(data) < server.bytes_sent < 4 * len(data)
