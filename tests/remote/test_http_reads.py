"""What reading costs on a server that behaves, and how a changed file is noticed."""

import os
import signal
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from ckptlens.fs import FileChanged, IsAFolder
from ckptlens.fs._cache.block_cache import BlockCache
from support.http_server import refuse_head, status, together, without_headers


def like_nginx(request, reply):
    if reply.file:
        found = reply.file.stat()
        reply.headers["ETag"] = f'"{int(found.st_mtime):x}-{found.st_size:x}"'
        if request.headers["If-None-Match"] == reply.headers["ETag"]:
            reply.replace(304, {"ETag": reply.headers["ETag"]})


def weak_etag(request, reply):
    if "ETag" in reply.headers:
        reply.headers["ETag"] = "W/" + reply.headers["ETag"]


only_time = without_headers("ETag")
no_validator = without_headers("ETag", "Last-Modified")


def test_opening_is_one_request_that_also_brings_the_header(server, open_model, data):
    blob = open_model()
    assert (blob.size, blob.read(8, 65_000)) == (len(data), data[8:65_008])
    assert [(r.method, r.range) for r in server.requests] == [("GET", (0, 65_536))]


@pytest.mark.parametrize("size", [0, 1, 16_384, 65_535, 65_536, 65_537])
def test_files_of_every_awkward_size_read_back(root, open_model, data, size):
    (root / "small").write_bytes(data[:size])
    assert open_model(name="small").read() == open_model(name="small").read() == data[:size]


def test_with_only_a_time_and_no_head_a_second_open_costs_one_byte(server, open_model, data):
    server.fault = together(only_time, refuse_head)
    open_model()
    server.reset()
    assert open_model().read(0, 60_000) == data[:60_000]
    assert [r.bytes_sent for r in server.requests if r.method == "GET"] == [1]


def test_a_second_open_tries_head_until_the_server_refuses_it(server, open_model):
    open_model()
    server.reset()
    for server.fault in None, refuse_head, refuse_head:
        open_model()
    assert [request.method for request in server.requests] == ["HEAD", "HEAD", "GET", "GET"]
    assert server.requests[-1].status == 304


@pytest.mark.parametrize("kind", [None, only_time, like_nginx])
def test_a_second_open_asks_once_and_fetches_no_bytes(server, open_model, data, kind):
    server.fault = kind
    open_model().read(1_000_000, 100)
    server.reset()
    blob = open_model()
    assert blob.read(0, 100) + blob.read(1_000_000, 100) == data[:100] + data[1_000_000:1_000_100]
    assert (server.request_count, server.bytes_sent, server.connection_count) == (1, 0, 0)


@pytest.mark.parametrize(
    "kind", [None, only_time, together(only_time, refuse_head), weak_etag, like_nginx, no_validator]
)
@pytest.mark.parametrize("how", ["within a second", "rolled back"])
def test_a_replaced_file_is_seen_by_the_next_open(server, root, open_model, kind, how):
    server.fault, now = kind, int(time.time()) + 60
    times = {"within a second": [now + 0.1, now + 0.2], "rolled back": [1e9, 9e8]}[how]
    signatures = set()
    for content, moment in zip([b"old", b"new"], times, strict=True):
        (root / "file").write_bytes(content)
        os.utime(root / "file", (moment, moment))
        blob = open_model(name="file")
        assert blob.read() == content
        signatures.add(blob.signature)
    assert len(signatures) == 2


@pytest.mark.parametrize("kind", [None, only_time, weak_etag, like_nginx])
@pytest.mark.parametrize("length", [100, 500_000])
def test_a_file_replaced_while_open_raises(server, root, open_model, data, kind, length):
    server.fault = kind
    blob = open_model()
    (root / "model.bin").write_bytes(data[::-1])
    with pytest.raises(FileChanged, match=r"models://model\.bin"):
        blob.read_into(900_000, bytearray(length))
    assert open_model().read() == data[::-1]


@pytest.mark.parametrize("size", [None, 10, 1_400_000, 1_600_000])
def test_removal_or_a_new_size_shows_even_with_no_validator(server, root, open_model, size):
    server.fault = no_validator
    blob = open_model()
    os.unlink(root / "model.bin") if size is None else os.truncate(root / "model.bin", size)
    with pytest.raises(FileChanged):
        blob.read(900_000, 10)


def test_a_link_moved_to_a_file_of_the_same_time_and_size_is_seen(server, root, open_model):
    server.fault = like_nginx
    for name in ("v1", "v2"):
        (root / name).write_text(name)
        os.utime(root / name, (1e9, 1e9))
    for name in ("v1", "v2"):
        server.fault = lambda request, reply, name=name: (
            reply.replace(302, {"Location": name})
            if request.path == "/latest"
            else like_nginx(request, reply)
        )
        assert open_model(name="latest").read() == name.encode()


def test_a_bulk_read_is_one_request_that_evicts_and_copies_nothing(
    server, connect, open_model, data
):
    cache = BlockCache(max_bytes=65_536)
    blob, buffer = open_model(connect(cache)), bytearray(1_400_000)
    before = cache.stats()
    tracemalloc.start()
    blob.read_into(70_001, buffer)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert buffer == data[70_001:1_470_001]
    assert [request.range for request in server.requests[1:]] == [(70_001, 1_470_001)]
    assert cache.stats() == before
    assert peak < 300_000


def test_32_threads_reading_one_block_cause_one_request(server, open_model, data):
    blob, together = open_model(), threading.Barrier(32)
    server.reset()
    server.latency = 0.05
    with ThreadPoolExecutor(32) as pool:
        found = set(pool.map(lambda _: (together.wait(), blob.read(500_000, 9))[1], range(32)))
    assert (found, server.request_count) == ({data[500_000:500_009]}, 1)


def test_the_backend_counts_what_the_server_does(server, backend, open_model):
    server.inject(None, status(503))
    open_model().read()
    assert backend.remote.traffic.stats() == (3, server.bytes_sent, 1)
    assert (server.request_count, server.connection_count) == (3, 1)


def test_a_connection_closed_while_idle_costs_no_retry(server, connect, open_model, data):
    blob = open_model(connect(retries=0))
    server.drop_connections()
    assert blob.read() == data


@pytest.mark.parametrize("name", ["sub", "sub/", "sub?sig=1"])
def test_a_folder_is_told_from_a_file(server, root, backend, open_model, name):
    (root / "sub").mkdir()
    with pytest.raises(IsAFolder):
        open_model(name=name)
    assert server.request_count == 1
    assert backend.stat(f"{server.url}/{name}", name).is_folder
    assert backend.children(f"{server.url}/{name}", name) is None


def test_stat_needs_no_head_and_no_download(server, root, backend, data):
    server.fault = refuse_head
    (root / "empty").touch()
    assert backend.stat(f"{server.url}/model.bin", "")[1:4] == (False, len(data), 1e9)
    assert backend.stat(f"{server.url}/empty", "").size == 0
    assert server.bytes_sent == 1


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_shares_no_connection_and_awaits_no_dead_thread(server, open_model, data):
    blob, asked, release = open_model(), threading.Event(), threading.Event()
    server.inject(lambda request, reply: (asked.set(), release.wait()))
    with ThreadPoolExecutor() as pool:
        in_flight = pool.submit(blob.read, 500_000, 10)
        asked.wait()
        blob.read(600_000, 10)  # Leaves an idle connection for the child to inherit.
        server.reset()
        if (child := os.fork()) == 0:
            try:
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(60)
                os._exit(blob.read(500_000, 10) != data[500_000:500_010])
            finally:
                os._exit(2)
        _, exit_status = os.waitpid(child, 0)
        release.set()
    assert (exit_status, server.connection_count) == (0, 1)
    assert in_flight.result() == data[500_000:500_010]
    assert (blob.read(700_000, 10), server.connection_count) == (data[700_000:700_010], 1)
