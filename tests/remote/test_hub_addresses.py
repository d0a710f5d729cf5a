"""Addresses that are pasted from a browser."""

import numpy as np
import pytest

from ckptlens.checkpoint import open_checkpoint
from ckptlens.fs import AccessDenied, BlockCache, NotFound, Registry
from ckptlens.fs._backends.http.backend import HttpBackend
from ckptlens.fs._backends.hub.pasted import parse_pasted
from support.builders import write_safetensors
from support.http_server import serve_folder
from support.hub_server import serve_hub

VALUES = np.arange(50_000, dtype="float32")
MEANINGS = {
    "https://huggingface.co/org/m": "models/org/m",
    "https://HF.co/org/m/?library=transformers#usage": "models/org/m",
    "https://huggingface.co/org/m/tree/main": "models/org/m@main",
    "https://huggingface.co/org/m/tree/me%2Fidea/sub/": "models/org/m@me%2Fidea/sub",
    "https://huggingface.co/org/m/blob/refs%2Fpr%2F3/a%20b%23": "models/org/m@refs%2Fpr%2F3/a b#",
    "https://huggingface.co/org/tree/resolve/v1/blob/a?download=true": "models/org/tree@v1/blob/a",
    "https://huggingface.co/datasets/org/m/blob/refs/pr/3/a": "datasets/org/m@refs/pr/3/a",
    "https://huggingface.co/kernels/org/m/tree/main": "kernels/org/m@main",
    "https://huggingface.co/buckets/org/m/resolve/run/a": "buckets/org/m/run/a",
    "https://mirror.invalid/hf/org/m/blob/main/a": "models/org/m@main/a",
}
MIRROR = "https://mirror.invalid/hf"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    write_safetensors(tmp_path / "file", {"w": VALUES})
    with serve_hub(tmp_path / "hub") as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        hub.data = (tmp_path / "file").read_bytes()
        hub.commit("org/model", {"model.safetensors": hub.data, "é x/model.safetensors": hub.data})
        hub.file = f"{hub.url}/org/model/resolve/main/model.safetensors"
        yield hub


@pytest.mark.parametrize(
    ("address", "path"),
    [
        *MEANINGS.items(),
        ("https://huggingface.co/gpt2/resolve/main/a", "models/gpt2@main/a"),
        ("https://huggingface.co/org", None),
        ("https://huggingface.co/datasets/org", None),
        ("https://huggingface.co/api/models/org/m", None),
        ("https://huggingface.co/org/m/raw/main/a", None),
        ("https://huggingface.co/org/m/resolve/main/a?jwt=x", None),
        ("https://me:pw@huggingface.co/org/m", None),
        ("https://huggingface.co.invalid/org/m", None),
        ("https://other.invalid/huggingface.co/org/m", None),
        ("https://mirror.invalid/hfx/org/m", None),
    ],
)
def test_an_address_means_its_path(address, path):
    pasted = parse_pasted(address, MIRROR)
    assert (pasted and pasted.path) == path


@pytest.mark.full
@pytest.mark.parametrize(("address", "path"), MEANINGS.items())
def test_the_hub_s_own_client_agrees(address, path):
    from huggingface_hub import parse_hf_uri

    assert parse_hf_uri(address, MIRROR) == parse_hf_uri(f"hf://{path}")


@pytest.mark.parametrize(
    "rest",
    [
        "",
        "/tree/main",
        "/tree/main/%C3%A9%20x",
        "/blob/main/model.safetensors",
        "/resolve/main/model.safetensors?download=true",
    ],
)
def test_a_pasted_address_opens_with_the_user_s_token(hub, monkeypatch, rest):
    monkeypatch.setenv("HF_TOKEN", hub.gates.setdefault("org/model", "hf_dummy"))
    checkpoint = open_checkpoint(f"{hub.url}/org/model{rest}", registry=Registry())
    assert np.array_equal(checkpoint["w"][...], VALUES)
    assert [Registry().open(url).read() for url in checkpoint.files] == [hub.data]
    assert {request.headers["Authorization"] for request in hub.cdn.requests} == {None}


def test_absence_and_refusal_are_explained_as_for_a_path(hub):
    hub.gates["org/model"] = "hf_dummy"
    with pytest.raises(AccessDenied, match="gated"):
        open_checkpoint(hub.file, registry=Registry())
    with pytest.raises(NotFound, match="no such branch"):
        open_checkpoint(f"{hub.url}/org/model/tree/v2", registry=Registry())


class TestFileUrlsStayUrls:
    @pytest.mark.parametrize(
        "options", [{"token": "t"}, {"headers": {"authorization": "Bearer t"}}]
    )
    def test_given_credentials_outrank_the_user_s(self, hub, monkeypatch, options):
        monkeypatch.setenv("HF_TOKEN", "hf_other")
        hub.gates["org/model"] = "t"
        blob = Registry().open(hub.file, options)
        assert (blob.url, blob.read()) == (hub.file, hub.data)

    def test_a_stale_token_does_not_bar_a_public_file(self, hub, monkeypatch):
        monkeypatch.setenv("HF_TOKEN", "hf_stale")
        hub.fault = lambda request, reply: request.headers["Authorization"] and reply.replace(401)
        assert np.array_equal(open_checkpoint(hub.file, registry=Registry())["w"][...], VALUES)

    @pytest.mark.parametrize("depth", range(5))
    def test_any_part_of_one_can_be_mounted(self, hub, depth):
        steps = hub.file.removeprefix(f"{hub.url}/").split("/")
        (registry := Registry()).mount("m", "/".join([hub.url, *steps[:depth]]))
        assert registry.open(f"m://{'/'.join(steps[depth:])}").read() == hub.data

    def test_a_mount_of_the_whole_site_gets_no_token(self, hub, monkeypatch):
        monkeypatch.setenv("HF_TOKEN", "hf_dummy")
        (registry := Registry()).mount("m", hub.url)
        registry.locate("m://org/model/resolve/main/model.safetensors", confined=True).open()
        assert {request.headers["Authorization"] for request in hub.requests} == {None}

    def test_blocks_that_are_cached_under_one_are_found(self, hub, tmp_path):
        HttpBackend.from_options(BlockCache(disk_path=tmp_path / "c")).open(hub.file, "").read()
        hub.cdn.reset()
        assert Registry(BlockCache(disk_path=tmp_path / "c")).open(hub.file).read() == hub.data
        assert hub.cdn.bytes_sent == 0

    def test_other_files_on_a_mirror_s_server_are_not_repositories(self, root, monkeypatch, data):
        (root / "files").mkdir()
        (root / "model.bin").rename(root / "files/model.bin")
        with serve_folder(root) as server:
            monkeypatch.setenv("HF_ENDPOINT", server.url)
            assert Registry().open(f"{server.url}/files/model.bin").read() == data


class TestBehindAMirror:
    """`hub` plays the public Hub, and HF_ENDPOINT names another."""

    @pytest.fixture
    def mirror(self, hub, tmp_path, monkeypatch):
        monkeypatch.setattr("ckptlens.fs._backends.hub.pasted._PUBLIC_SITE", hub.url)
        with serve_hub(tmp_path / "mirror") as mirror:
            monkeypatch.setenv("HF_ENDPOINT", mirror.url)
            yield mirror

    def test_a_public_address_goes_to_the_mirror(self, hub, mirror):
        mirror.commit("org/model", {"model.safetensors": hub.data})
        for address in f"{hub.url}/org/model", hub.file:
            assert list(open_checkpoint(address, registry=Registry())) == ["w"]
        assert hub.request_count == 0

    def test_a_file_that_the_mirror_lacks_comes_from_its_url(self, hub, mirror, monkeypatch):
        monkeypatch.setenv("HF_TOKEN", "for_the_mirror")
        assert Registry().open(hub.file).read() == hub.data
        assert {request.headers["Authorization"] for request in hub.requests} == {None}

    def test_credentials_given_with_a_url_stay_with_its_host(self, hub, mirror):
        assert Registry().open(hub.file, {"token": "t"}).read() == hub.data
        assert mirror.request_count == 0
