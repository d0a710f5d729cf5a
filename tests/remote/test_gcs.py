import gzip

import numpy as np
import pytest

from ckptlens.checkpoint import open_checkpoint
from ckptlens.fs import FileChanged, LimitExceeded, Registry, StorageError, limits
from support.builders import write_safetensors
from support.gcs_server import GcsServer
from support.http_server import cut_body, without_headers

pytestmark = pytest.mark.full


@pytest.fixture
def gcs(data):
    with GcsServer() as gcs:
        gcs.put("run/a", data)
        yield gcs


@pytest.fixture
def registry(gcs):
    registry = Registry()
    registry.mount("m", "gs://bkt/run", writable=True, retry_delay=0, **gcs.options)
    return registry


def reads(gcs):
    return [request for request in gcs.requests if request.path.startswith("/download")]


def test_a_read_is_one_request_that_names_the_generation(gcs, registry, data):
    blob = registry.open("m://a")
    blob.read(0, 1)
    gcs.reset()
    assert blob.read(900_000, 10) == data[900_000:900_010]
    # In opening, gcsfs races a listing against the stat, and the loser may arrive this late.
    targets = [each.target for each in gcs.requests if "maxResults=1" not in each.target]
    assert [target.endswith("generation=1") for target in targets] == [True]


@pytest.mark.parametrize("is_emulator", [False, True])
def test_a_replaced_object_is_noticed(gcs, registry, data, is_emulator):
    blob = registry.open("m://a")
    gcs.put("run/a", data[::-1])
    if is_emulator:
        headers = {"Content-Range": f"bytes 0-65535/{len(data)}"}
        gcs.fault = lambda request, reply: (
            request.range and reply.replace(206, headers, bytes(65_536))
        )
    with pytest.raises(FileChanged):
        blob.read(0, 10)


def test_other_bytes_than_were_asked_for_are_refused(gcs, registry):
    blob = registry.open("m://a")
    gcs.fault = without_headers("Content-Range")
    with pytest.raises(StorageError, match="other bytes"):
        blob.read(900_000, 10)


@pytest.mark.filterwarnings("ignore:.*were downloaded")
class TestTranscoding:
    def test_a_checkpoint_is_downloaded_once_with_a_warning(self, gcs, registry, tmp_path):
        write_safetensors(tmp_path / "m", {"w": (values := np.arange(90_000.0))})
        packed = gzip.compress((tmp_path / "m").read_bytes(), 1)
        gcs.put("run/model.safetensors", packed, contentEncoding="gzip")
        with pytest.warns(UserWarning, match="Content-Encoding: gzip"):
            checkpoint = open_checkpoint("m://model.safetensors", registry=registry)
        assert np.array_equal(checkpoint["w"][70_000:], values[70_000:])
        assert np.array_equal(open_checkpoint("m://", registry=registry)["w"][...], values)
        assert len(reads(gcs)) == 1

    def test_a_download_that_is_cut_is_not_taken_for_the_file(self, gcs, registry, data, tmp_path):
        gcs.put("run/z", gzip.compress(data, 1), contentEncoding="gzip")
        gcs.fault = lambda *both: (
            both[0].path[:5] == "/down" and not reads(gcs) and cut_body()(*both)
        )
        registry.locate("m://z").rename(registry.locate(tmp_path / "z"))
        assert (tmp_path / "z").read_bytes() == data
        assert not registry.locate("m://z").exists()

    def test_what_it_unpacks_to_is_limited(self, gcs, registry, monkeypatch):
        gcs.put("run/z", gzip.compress(bytes(9_000_000)), contentEncoding="gzip")
        monkeypatch.setattr(limits, "download_bytes", 1_000_000)
        with pytest.raises(LimitExceeded, match="gzip"):
            registry.open("m://z")
        assert registry._traffic()["m"].bytes_fetched < 2_000_000
