"""A disk cache that release 0.1.0 filled is still found and read, for each kind of storage.

The release wrote blocks-v1-backends.gz by running `read_sample` for every kind. Never write it
again: a miss here means that a key, a signature or the layout has changed under existing caches.
"""

import gzip
import os
import socket
from pathlib import Path

import pytest
from fsspec import AbstractFileSystem

from ckptlens.fs import BlockCache, Registry
from support.http_server import serve_folder
from support.hub_server import serve_hub

SAMPLE = Path(__file__).with_name("blocks-v1-backends.gz")
DATA = b"0123456789" * 4000
FIXED_URL = "http://127.0.0.1:9"
TARGETS = {
    "http": (f"{FIXED_URL}/bucket", {"token": "t", "headers": {"x-team": "a"}}),
    "hub": ("hf://org/model", {"endpoint": FIXED_URL, "token": "t"}),
    "s3": ("s3://bucket", {"key": "k", "secret": "dummy"}),
    "plugin": ("vault://bucket", {"token": "t"}),
}


class Vault(AbstractFileSystem):
    __module__ = "vault"
    protocol = "vault"

    def info(self, path, **kwargs):
        return {"name": path, "type": "file", "size": len(DATA), "etag": "1"}

    def cat_file(self, path, start=None, end=None, **kwargs):
        return DATA[start:end]


def fixed_etag(request, reply):
    reply.headers["ETag"] = '"1"'


def read_sample(kind, cache_folder, tmp_path, monkeypatch):
    """Read one file through the cache, and return the bytes of it that storage had to send."""
    (tmp_path / "bucket").mkdir()
    (tmp_path / "bucket/model.bin").write_bytes(DATA)
    os.utime(tmp_path / "bucket/model.bin", (1e9, 1e9))
    registry = Registry(BlockCache(disk_path=cache_folder, disk_max_bytes=600_000))
    registry.register("vault", Vault)
    with serve_folder(tmp_path, fault=fixed_etag) as server, serve_hub(tmp_path) as hub:
        hub.commit("org/model", {"model.bin": DATA})
        # A URL is part of a key, so a fixed port stands for the one that the server was given.
        port, connect = (hub if kind == "hub" else server).server_port, socket.create_connection
        monkeypatch.setattr(
            socket,
            "create_connection",
            lambda to, *rest: connect((to[0], port if to[1] == 9 else to[1]), *rest),
        )
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        target, options = TARGETS[kind]
        registry.mount("models", target, **options)
        assert registry.open("models://model.bin").read() == DATA
    return registry._traffic()["models"].bytes_fetched


@pytest.mark.parametrize("kind", TARGETS)
@pytest.mark.parametrize(("is_filled", "fetched"), [(True, 0), (False, len(DATA))])
def test_the_release_s_blocks_spare_every_byte(kind, is_filled, fetched, tmp_path, monkeypatch):
    blocks = tmp_path / "blocks-v1"
    blocks.touch(0o600)
    if is_filled:
        blocks.write_bytes(gzip.decompress(SAMPLE.read_bytes()))
    assert read_sample(kind, tmp_path, tmp_path, monkeypatch) == fetched


@pytest.mark.full
def test_sftp_blocks_keep_the_release_s_keys():
    """They name a class of ours, whose module has moved since. No connection is made."""
    location = Registry().locate("sftp://me@127.0.0.1:9/a", {"password": "dummy"})
    digest = "9e754f98d7dcfe9527c246cbb54451178726b0d9acfc773461f3d789d0333b9b"
    assert location._root.backend.remote.namespace == digest
