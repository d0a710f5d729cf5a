"""A read through fsspec stops when its work is cancelled, though its reply is under way."""

import asyncio
import threading

import pytest
from fsspec.asyn import AsyncFileSystem
from fsspec.registry import _registry

from ckptlens.fs import Registry
from ckptlens.fs._internal import Cancelled, cancelled_when
from support.s3_server import Gateway, s3_server

SIZE = 4 << 20


def read_until(is_asked, blob):
    with cancelled_when(is_asked.is_set), pytest.raises(Cancelled):
        blob.read_into(0, bytearray(SIZE))


def test_the_body_of_an_s3_reply_is_not_waited_for():
    is_asked, registry = threading.Event(), Registry()

    def stall(request, reply):
        if reply.length == SIZE:
            reply.cut_at, reply.stall = 1, 600
            is_asked.set()

    with s3_server() as s3, Gateway(s3) as gateway:
        s3.put(bucket := s3.new_bucket(), "w", bytes(SIZE))
        options = {**gateway.options, "config_kwargs": {"read_timeout": 600}}
        registry.mount("m", f"s3://{bucket}", **options)
        gateway.fault = stall
        read_until(is_asked, registry.open("m://w"))


def test_the_read_of_an_asynchronous_filesystem_is_broken_off(monkeypatch):
    is_asked, has_ended = threading.Event(), threading.Event()

    class Stalling(AsyncFileSystem):
        protocol = "stalling"

        async def _info(self, path, **_):
            return {"name": path, "type": "file", "size": SIZE, "mtime": 1}

        async def _cat_file(self, path, start, end):
            if end - start == SIZE:
                is_asked.set()
                try:
                    await asyncio.Event().wait()
                finally:
                    has_ended.set()
            return bytes(end - start)

    monkeypatch.setitem(_registry, "stalling", Stalling)
    read_until(is_asked, Registry().open("stalling://w"))
    assert has_ended.wait(60)
