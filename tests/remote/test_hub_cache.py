"""The cache of `huggingface_hub`, and HF_HUB_OFFLINE."""

import pickle
import shutil

import numpy as np
import pytest

from ckptlens.checkpoint import open_checkpoint, verify
from ckptlens.fs import AccessDenied, InvalidArgument, NotFound, Registry
from support import cli
from support.builders import write_safetensors
from support.hub_server import serve_hub

VALUES = np.arange(50_000, dtype="float32")
FILE = "model.safetensors"


def weights(tmp_path, values):
    write_safetensors(tmp_path / FILE, {"w": values})
    return (tmp_path / FILE).read_bytes()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with serve_hub(tmp_path / "hub") as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
        hub.first = hub.commit("org/model", {FILE: weights(tmp_path, VALUES), "sub/notes": b"hi"})
        yield hub


@pytest.fixture
def snapshot(hub, tmp_path):
    return hub.download("org/model", tmp_path / "home/hub", [FILE])


@pytest.fixture
def offline(monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")


def read(uri, **options):
    return open_checkpoint(uri, registry=Registry(), storage_options=options)["w"][...]


def test_a_downloaded_file_is_not_fetched_unless_asked(hub, snapshot):
    assert np.array_equal(read("hf://org/model"), VALUES)
    assert hub.cdn.request_count == 0
    assert Registry().open("hf://org/model/sub/notes").read() == b"hi"
    assert np.array_equal(read("hf://org/model", local_cache=False), VALUES)
    assert hub.cdn.request_count > 0


def test_a_download_of_an_older_commit_is_not_taken_for_the_branch(hub, snapshot, tmp_path):
    hub.commit("org/model", {FILE: weights(tmp_path, -VALUES)})
    assert np.array_equal(read("hf://org/model"), -VALUES)
    hub.reset()
    assert np.array_equal(read(f"hf://org/model@{hub.first}/{FILE}"), VALUES)
    assert hub.request_count == 0


@pytest.mark.parametrize("token", [False, "hf_other"])
def test_other_credentials_get_only_what_the_hub_would_give_them(hub, snapshot, token):
    uri = f"hf://org/model@{hub.first}/{FILE}"
    assert np.array_equal(read(uri, token=token), VALUES)
    assert hub.cdn.request_count == 0
    hub.gates["org/model"] = "hf_dummy"
    with pytest.raises(AccessDenied, match="gated"):
        read(uri, token=token)


def test_a_worker_without_the_download_opens_the_same_version(hub, snapshot):
    sent = pickle.dumps(open_checkpoint("hf://org/model", registry=Registry()))
    shutil.rmtree(snapshot)
    assert np.array_equal(pickle.loads(sent)["w"][...], VALUES)


@pytest.mark.parametrize("is_offline", ["0", "1"])
def test_verify_holds_a_download_to_the_hub_s_digest(hub, snapshot, monkeypatch, is_offline):
    monkeypatch.setenv("HF_HUB_OFFLINE", is_offline)
    result = cli.call("verify", "hf://org/model")
    assert result.returncode == 0
    assert "the Hub" in result.stdout
    (snapshot / FILE).write_bytes((snapshot / FILE).read_bytes()[:-1] + b"\1")
    assert not verify("hf://org/model", registry=Registry()).ok
    assert hub.cdn.request_count == 0


@pytest.mark.usefixtures("snapshot", "offline")
class TestOffline:
    def test_what_was_downloaded_opens_with_no_request(self, hub):
        for uri in "hf://org/model", f"hf://org/model@{hub.first}", f"{hub.url}/org/model":
            assert np.array_equal(read(uri), VALUES)
        assert np.array_equal(read(f"{hub.url}/org/model/resolve/main/{FILE}", token="t"), VALUES)
        assert [entry.name for entry in Registry().locate("hf://org/model").children()] == [FILE]
        assert hub.request_count == 0

    @pytest.mark.parametrize(
        "uri",
        [
            "hf://org/other",
            "hf://org/model@v2",
            "hf://org/model/sub/notes",
            "hf://buckets/org/model/a",
            "{site}/org/other",
            "{site}/org/model/resolve/main/sub/notes",
        ],
    )
    def test_anything_else_names_the_variable(self, hub, uri):
        with pytest.raises(NotFound, match="HF_HUB_OFFLINE"):
            read(uri.format(site=hub.url))
        assert hub.request_count == 0

    def test_a_deleted_blob_is_absent(self, snapshot):
        (snapshot / FILE).resolve().unlink()
        assert Registry().locate("hf://org/model").children() == []

    def test_a_revision_cannot_lead_out_of_the_cache(self):
        with pytest.raises(InvalidArgument):
            read("hf://org/model@..%2F..%2Ftoken/a")


@pytest.mark.full
def test_the_hub_s_own_client_fills_the_cache_as_we_read_it(hub, tmp_path, monkeypatch):
    from huggingface_hub import hf_hub_download

    def with_size(request, reply):
        reply.headers["X-Linked-Size"] = (tmp_path / FILE).stat().st_size

    hub.fault = with_size
    hf_hub_download("org/model", FILE, endpoint=hub.url, cache_dir=tmp_path / "cache", token=False)
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert np.array_equal(read("hf://org/model"), VALUES)
    assert "the Hub" in cli.call("verify", "hf://org/model").stdout
