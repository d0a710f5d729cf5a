"""When a client leaves, the work that only it was waiting for stops, on every route."""

import sys
import tarfile
import threading
from contextlib import ExitStack, contextmanager

import pytest

from ckptlens.fs import Registry
from ckptlens.service import create_app
from support.builders import write_safetensors
from support.http_server import serve_folder
from support.service import API, app_for, asking, get, metric, running, wait_until

MOST_BYTES = 16_000_000

HUGE = "m://huge.safetensors"
PACKED = "m://packed.tar.gz"  # Opening it takes all of it.
WEIGHT = {"uri": HUGE, "name": "w"}

WITHOUT_STORAGE = {"/healthz", "/metrics", f"{API}/mounts", f"{API}/mounts/{{scheme}}"}
CASES = {
    "audit": [{"uri": PACKED}],
    "checkpoint": [{"uri": PACKED}],
    "diff": [{"a": HUGE, "b": "m://other.safetensors"}, {"a": HUGE, "b": PACKED}],
    "files": [{"uri": f"{PACKED}/"}],
    "hash": [{"uri": HUGE}],
    "metadata": [{"uri": PACKED, "key": "author"}],
    "non-finite": [WEIGHT],
    "scan": [{"uri": HUGE, "finite": True}],
    "sizes": [{"uri": PACKED}],
    "stats": [WEIGHT, WEIGHT | {"stream": True}, WEIGHT | {"slice": ":,0"}],
    "tensor": [
        WEIGHT | {"slice": ":,0"},
        WEIGHT | {"slice": ":,::512"},
        WEIGHT | {"slice": ":,0", "format": "raw"},
        WEIGHT | {"slice": ":,::64", "format": "raw"},
        WEIGHT | {"format": "npy"},
    ],
    "tree": [{"uri": PACKED}],
    "variable": [{"uri": PACKED, "name": "w"}],
    "variables": [{"uri": PACKED}],
    "verify": [{"uri": HUGE, "finite": True}],
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("leaving")
    for name in "huge", "other":
        write_safetensors(folder / f"{name}.safetensors", {"w": (32768, 8192)})
    inner = write_safetensors(folder / "inner", {"w": (32 << 20,)})
    with tarfile.open(folder / "packed.tar.gz", "w:gz", compresslevel=0) as archive:
        archive.add(inner, "model.safetensors")
    yield folder
    (folder / "packed.tar.gz").unlink()


@contextmanager
def held_in_the_bulk(storage):
    """Storage holds its large replies until the block ends. Gives the list of those it holds."""
    held, resume = [], threading.Event()

    def hold(request, reply):
        if request.method == "GET" and reply.length > 1 << 19:
            held.append(request)
            resume.wait()

    storage.fault = hold
    try:
        yield held
    finally:
        resume.set()


def is_at_work():
    def frames(frame):
        while frame:
            yield frame.f_code
            frame = frame.f_back

    return any(
        code.co_name == "_settle" and code.co_filename.endswith("threads.py")
        for top in sys._current_frames().values()
        for code in frames(top)
    )


def test_every_route_has_a_case():
    paths = set(create_app(Registry()).openapi()["paths"])
    assert paths - WITHOUT_STORAGE == {f"{API}/{route}" for route in CASES}


@pytest.mark.parametrize(
    ("route", "query"), [(route, query) for route in CASES for query in CASES[route]]
)
def test_little_is_fetched_once_the_client_has_left(live, folder, route, query):
    with serve_folder(folder) as storage:
        client = live({"m": storage.url})
        with held_in_the_bulk(storage) as held:
            with asking(client, route, **query):
                wait_until(lambda: held)
            wait_until(lambda: metric(client, "requests_total", status="499") == 1)
            asked = len(held) + storage.request_count
        wait_until(lambda: not is_at_work())
        assert metric(client, "fetched_bytes_total") < MOST_BYTES
        assert storage.request_count <= asked + 32  # Each thread may have been about to ask.
    assert metric(client, "running") == metric(client, "budget_bytes") == 0


def test_so_it_is_when_a_cached_reply_meets_a_replaced_file(live, folder, tmp_path):
    path, query = tmp_path / "model.tar.gz", {"uri": "m://model.tar.gz"}
    with tarfile.open(path, "w:gz") as archive:
        archive.add(write_safetensors(tmp_path / "small", {"w": (1,)}), "model.safetensors")
    with serve_folder(tmp_path) as storage:
        client = live({"m": storage.url}, revalidate_seconds=0)
        assert get(client, "variables", **query).is_success
        path.unlink()
        path.symlink_to(folder / "packed.tar.gz")
        with held_in_the_bulk(storage) as held:
            with asking(client, "variables", **query):
                wait_until(lambda: held)
            wait_until(lambda: metric(client, "requests_total", status="499") == 1)
        wait_until(lambda: not is_at_work())
        assert metric(client, "fetched_bytes_total") < MOST_BYTES


def test_an_open_goes_on_for_the_client_that_stays(folder):
    with serve_folder(folder) as storage, ExitStack() as stack:
        client = stack.enter_context(running(app := app_for({"m": storage.url})))
        with held_in_the_bulk(storage) as held:
            with asking(client, "variables", uri=PACKED):
                wait_until(lambda: held)
                staying = stack.enter_context(asking(client, "variable", uri=PACKED, name="w"))
                [check] = app.state.ckptlens.checkpoints._revalidations.values()
                wait_until(lambda: check.waiters)
            wait_until(lambda: metric(client, "requests_total", status="499") == 1)
        assert staying.recv(12) == b"HTTP/1.1 200"
        assert storage.bytes_sent < 1.05 * (folder / "packed.tar.gz").stat().st_size
        assert metric(client, "cache_misses_total", cache="checkpoints") == 1


def test_an_open_that_has_timed_out_goes_on_for_the_retry(live, folder):
    with serve_folder(folder) as storage:
        client = live({"m": storage.url}, timeout_seconds=0.3)
        with held_in_the_bulk(storage):
            assert get(client, "variables", uri=PACKED).status_code == 504
        wait_until(lambda: not is_at_work())
        wait_until(lambda: get(client, "variables", uri=PACKED).is_success)
    assert metric(client, "cache_misses_total", cache="checkpoints") == 1
