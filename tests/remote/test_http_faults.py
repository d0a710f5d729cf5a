"""Whatever a server does, the outcome is the right bytes or one of our errors."""

import gc
import gzip
import os
import random
import socket
import threading

import pytest

from ckptlens.fs import AccessDenied, FileChanged, LimitExceeded, NotFound, StorageError
from ckptlens.fs._cache.block_cache import BlockCache
from support.http_server import (
    cut_body,
    flaky,
    hang_up,
    ignore_range,
    refuse_head,
    status,
    together,
    without_headers,
)

LOGIN_PAGE = status(200, {"Content-Type": "text/html"}, b"<html>Sign in</html>")


def framed(framing):
    return lambda request, reply: setattr(reply, "framing", framing)


def header(name, value):
    return lambda request, reply: reply.headers.update({name: value})


def moved(start=0, end=0):
    """An honest 206 for other bytes than were asked for."""
    return lambda request, reply: reply.select(reply.span[0] + start, reply.span[1] + end)


def capped(most):
    return lambda request, reply: reply.select(
        reply.span[0], min(reply.span[1], reply.span[0] + most)
    )


def body_starts_early(request, reply):
    reply.span = (0, reply.span[1] + 1)


def body_ends_early(request, reply):
    reply.span = (reply.span[0], reply.span[1] - 1)


def size_withheld(request, reply):
    if reply.status == 206:
        reply.headers["Content-Range"] = reply.headers["Content-Range"].split("/")[0] + "/*"


def head_says_zero(request, reply):
    if request.method == "HEAD":
        reply.span = (0, 0)


PASSING = {
    **{str(code): status(code, body=b"busy") for code in (408, 429, 500, 502, 503, 504)},
    "half a body": cut_body(),
    "no body": cut_body(0),
    "no reply": hang_up(),
    "half of the chunks": together(framed("chunked"), cut_body()),
    "half a body of no declared length": together(framed("close"), cut_body(0.01)),
    "other bytes": moved(start=1),
    "no Content-Range": without_headers("Content-Range"),
    "senseless Content-Range": header("Content-Range", "bytes 9-1/5"),
    "a range past its own size": header("Content-Range", "bytes 0-65535/5"),
    "body longer than its range": body_starts_early,
    "chunks longer than their range": together(framed("chunked"), body_starts_early),
    "body shorter than its range": body_ends_early,
    "an endless header": header("X-Noise", "x" * 70_000),
}
HARMLESS = {
    "chunked": framed("chunked"),
    "closes each connection": framed("close"),
    "caps its replies": lambda request, reply: (
        reply.status == 206 and capped(50_000)(request, reply)
    ),
    "sends more": lambda request, reply: reply.status == 206 and moved(end=99_999)(request, reply),
    "withholds the size": size_withheld,
    "refuses HEAD": together(refuse_head, without_headers("ETag")),
    "says 0 to HEAD": together(head_says_zero, without_headers("ETag")),
    "senseless dates": together(
        header("Last-Modified", "1 Jan 99999999999 0:0"), header("Date", "")
    ),
}


def read_everything(open_model):
    blob, bulk = open_model(), bytearray(1_000_000)
    start = blob.read(0, 200_000)
    blob.read_into(200_000, bulk)
    return start + bulk + open_model().read(1_200_000)


@pytest.mark.parametrize("name", PASSING)
def test_a_fault_at_any_request_is_overcome_once_and_reported_if_it_lasts(
    server, connect, open_model, data, name
):
    for healthy in range(3):
        backend = connect(retries=2)
        server.inject(*[None] * healthy, PASSING[name])
        assert read_everything(lambda: open_model(backend)) == data  # noqa: B023

        backend = connect(retries=2)
        server.inject(*[None] * healthy)
        server.fault = PASSING[name]
        with pytest.raises(StorageError, match=r"^models://model\.bin: ") as caught:
            read_everything(lambda: open_model(backend))  # noqa: B023
        assert "127.0.0.1" not in str(caught.value)
        server.fault = None
        assert read_everything(lambda: open_model(backend)) == data  # noqa: B023


@pytest.mark.parametrize("name", HARMLESS)
def test_an_unusual_but_honest_server_is_read(server, connect, open_model, data, name):
    server.fault, backend = HARMLESS[name], connect(retries=0)
    assert read_everything(lambda: open_model(backend)) == data


def test_no_body_is_awaited_after_a_304_that_speaks_of_chunks(server, open_model):
    server.fault = framed("chunked")
    for _ in range(3):
        open_model(name="model.bin?signed")
    assert server.connection_count == 1


def test_15_percent_of_faults_change_nothing_and_leave_nothing(server, connect, open_model, data):
    server.fault, chance = flaky(0.15), random.Random(1)
    gc.collect()
    threads, descriptors = set(threading.enumerate()), len(os.listdir("/dev/fd"))
    backend = connect(BlockCache(100_000))
    spans = [(chance.randrange(1_400_000), chance.randrange(100_000)) for _ in range(200)]
    assert open_model(backend).read_ranges(spans) == [data[at : at + n] for at, n in spans]
    assert backend.remote.traffic.stats().retries > 10
    backend.flush()
    for thread in set(threading.enumerate()) - threads:
        assert not thread.name.startswith("ckptlens")
        thread.join()  # The server's, which ends once we have closed its connection.
    assert len(os.listdir("/dev/fd")) <= descriptors


def test_a_cut_body_resumes_at_the_right_byte(server, open_model, data):
    blob, buffer = open_model(), bytearray(1_000_000)
    server.reset()
    server.inject(capped(400_000), cut_body(0.5), cut_body(0.1), status(503))
    blob.read_into(100, buffer)
    assert buffer == data[100:1_000_100]
    starts = [request.range[0] for request in server.requests]
    assert starts == [100, 400_100, 700_100, 730_100, 730_100]


def test_a_cut_body_does_not_resume_into_another_version(server, root, open_model, data):
    blob = open_model()
    server.inject(together(cut_body(), lambda *_: os.utime(root / "model.bin")))
    with pytest.raises(FileChanged):
        blob.read_into(0, bytearray(len(data)))


@pytest.mark.parametrize("stall", [hang_up(stall=60), cut_body(0, stall=60)])
def test_a_stall_times_out(server, connect, open_model, stall):
    server.fault = stall
    with pytest.raises(StorageError, match="timed out") as caught:
        open_model(connect(timeout=0.05, connect_timeout=30))
    assert isinstance(caught.value, TimeoutError)


def test_a_trickle_times_out(server, connect, open_model, monkeypatch):
    monkeypatch.setattr("support.http_server._PIECE", 1)
    server.bandwidth = 100
    with pytest.raises(TimeoutError):
        open_model(connect(timeout=0.2, retries=0))


def test_a_closed_port_is_a_storage_error(backend):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        with pytest.raises(StorageError, match=r"refused\. Gave up after 4 attempts"):
            backend.open(f"http://127.0.0.1:{reserved.getsockname()[1]}/a", "a")


@pytest.mark.parametrize(
    ("code", "error"),
    [(401, AccessDenied), (403, AccessDenied), (404, NotFound), (410, NotFound)]
    + [(code, StorageError) for code in (204, 302, 304, 400, 501, 599)],
)
def test_each_status_has_its_own_error(server, backend, code, error):
    server.fault = status(code)
    for operation in (backend.open, backend.stat):
        with pytest.raises(error) as caught:
            operation(f"{server.url}/model.bin", "model.bin")
        assert type(caught.value) is error


def test_a_login_page_is_not_taken_for_the_file(server, open_model, data):
    blob = open_model()
    server.inject(LOGIN_PAGE)
    with pytest.raises(StorageError, match="web page"):
        blob.read(100_000, 10)
    assert blob.read() == data


def test_a_part_that_names_no_version_is_not_trusted(server, open_model):
    blob = open_model()
    server.fault = without_headers("ETag", "Last-Modified")
    with pytest.raises(StorageError, match="which version"):
        blob.read(100_000, 10)


def test_compression_is_not_offered_and_never_undone(server, open_model):
    server.fault = status(200, {"Content-Encoding": "gzip"}, gzip.compress(bytes(1 << 20)))
    with pytest.raises(StorageError, match="Content-Encoding: gzip"):
        open_model()
    assert server.requests[0].headers["Accept-Encoding"] == "identity"


def test_a_size_that_is_never_told_is_an_error(server, open_model):
    server.fault = together(size_withheld, head_says_zero)
    with pytest.raises(StorageError, match="how large"):
        open_model()


class TestAServerThatIgnoresRange:
    @pytest.mark.parametrize("framing", ["length", "chunked"])
    def test_costs_one_download_and_a_warning(self, server, open_model, data, framing):
        server.fault = together(ignore_range, framed(framing))
        with pytest.warns(UserWarning, match="ignores Range") as warned:
            assert read_everything(open_model) == data
        assert (server.bytes_sent, len(warned)) == (len(data), 1)

    def test_only_after_the_open_is_read_too(self, server, open_model, data):
        blob, server.fault = open_model(), ignore_range
        spans = [(at, 10) for at in range(100_000, 1_000_000, 100_000)]
        with pytest.warns(UserWarning, match="ignores Range") as warned:
            assert blob.read_ranges(spans) == [data[at : at + 10] for at, _ in spans]
        assert len(warned) == 1

    @pytest.mark.parametrize("framing", ["length", "chunked", "close"])
    def test_is_held_to_the_download_limit(self, server, open_model, monkeypatch, framing):
        monkeypatch.setenv("CKPTLENS_LIMIT_DOWNLOAD_BYTES", "1MB")
        server.fault = together(ignore_range, framed(framing))
        with pytest.raises(LimitExceeded, match="download_bytes"):
            open_model()

    @pytest.mark.filterwarnings("ignore:.*ignores Range")
    @pytest.mark.parametrize("framing", ["length", "chunked", "close"])
    def test_cannot_pass_off_half_a_file(self, server, open_model, data, framing):
        server.fault = together(ignore_range, framed(framing))
        server.inject(together(server.fault, cut_body()))
        assert open_model().read() == data

    @pytest.mark.filterwarnings("error")
    def test_is_not_worth_a_warning_for_a_small_file(self, server, root, open_model):
        (root / "index.json").write_text("{}")
        server.fault = ignore_range
        assert open_model(name="index.json").read() == b"{}"
