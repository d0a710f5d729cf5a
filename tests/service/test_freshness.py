"""Replies are cached, and follow storage all the same."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from fastapi.testclient import TestClient

from ckptlens.checkpoint import Checkpoint
from ckptlens.service._state import open_checkpoints
from support.builders import write_safetensors
from support.http_server import serve_folder
from support.service import app_for, get, metric, problem, wait_until

MODEL = "m://model.safetensors"


def replace(path, arrays):
    os.replace(write_safetensors(path.with_name("new"), arrays), path)


@pytest.mark.parametrize("route", ["checkpoint", "variables", "variable", "tensor", "stats"])
def test_an_etag_holds_until_the_file_is_replaced(client, root, arrays, route):
    query = {"uri": MODEL, "name": "odd"}
    tag = get(client, route, **query).headers["etag"]
    for asked in client, TestClient(app_for({"m": root})):  # As another worker would be.
        unchanged = get(asked, route, {"If-None-Match": f'"other", {tag}'}, **query)
        assert (unchanged.status_code, unchanged.content) == (304, b"")
        assert get(asked, route, **query).json()

    replace(root / "model.safetensors", arrays | {"odd": np.ones(4, np.float32)})
    changed = get(client, route, {"If-None-Match": tag}, **query)
    assert changed.status_code == 200
    assert changed.headers["etag"] != tag


def test_each_format_and_slice_has_its_own_etag(client):
    asked = [({}, {}), ({"Accept": "application/x-npy"}, {}), ({}, {"slice": "0"})]
    replies = [get(client, "tensor", head, uri=MODEL, name="odd", **rest) for head, rest in asked]
    assert len({reply.headers["etag"] for reply in replies}) == 3


def test_the_very_next_request_sees_a_local_change_even_in_a_crowd(live, root):
    client, done = live({"m": root}), []

    def crowd():
        while not done:
            get(client, "variables", uri=MODEL).raise_for_status()

    with ThreadPoolExecutor() as pool:
        others = [pool.submit(crowd) for _ in range(3)]
        try:
            for version in range(30):
                replace(root / "model.safetensors", {f"v{version}": (version,)})
                [variable] = get(client, "variables", uri=MODEL).json()["variables"]
                assert variable["name"] == f"v{version}"
        finally:
            done.append(True)
    assert [other.exception() for other in others] == [None] * 3
    (root / "model.safetensors").unlink()
    problem(get(client, "variables", uri=MODEL), 404, "not_found")


def test_a_folder_that_gains_a_checkpoint_is_looked_at_again(client, root):
    (root / "model.safetensors").rename(root / "a.safetensors")
    assert get(client, "checkpoint", uri="m://").is_success
    shutil.copy(root / "a.safetensors", root / "b.safetensors")
    problem(get(client, "checkpoint", uri="m://"), 422, "unknown_format")


def test_remote_storage_is_asked_again_only_after_the_set_time(root, monkeypatch):
    now = [1000.0]
    monkeypatch.setattr(open_checkpoints, "monotonic", lambda: now[0])
    with serve_folder(root) as storage:
        client = TestClient(app_for({"m": storage.url}, revalidate_seconds=5))
        assert get(client, "variables", uri=MODEL).json()["total"] == 5
        assert storage.request_count == 1
        assert 0 < metric(client, "fetched_bytes_total", mount="m") == storage.bytes_sent

        replace(root / "model.safetensors", {"only": (1,)})
        now[0] += 4
        assert get(client, "variables", uri=MODEL).json()["total"] == 5
        assert storage.request_count == 1
        now[0] += 2
        assert get(client, "variables", uri=MODEL).json()["total"] == 1


@pytest.mark.parametrize("query", [{"slice": "-1"}, {"format": "raw"}])
def test_a_file_that_changes_under_a_request_is_opened_again(root, query):
    path = write_safetensors(root / "model.safetensors", {"w": (1 << 20,)})
    with serve_folder(root) as storage:
        client = TestClient(app_for({"m": storage.url}, revalidate_seconds=600))
        get(client, "variables", uri=MODEL)
        replace(path, {"w": np.full(1 << 19, 7, np.uint8)})
        reply = get(client, "tensor", uri=MODEL, name="w", **query)
        assert reply.content == b"\7" * (1 << 19) or reply.json()["values"] == 7


def test_a_crowd_opens_a_checkpoint_once(live, root):
    with serve_folder(root, latency=0.1) as storage, ThreadPoolExecutor(8) as pool:
        client = live({"m": storage.url}, revalidate_seconds=600)
        replies = pool.map(lambda _: get(client, "variables", uri=MODEL), range(8))
        assert {reply.json()["total"] for reply in replies} == {5}
    assert metric(client, "cache_misses_total", cache="checkpoints") == 1


def test_open_checkpoints_and_replies_are_bounded_in_memory(root, monkeypatch):
    closed = []
    monkeypatch.setattr(Checkpoint, "close", lambda self: closed.append(self.uri))
    bounds = {"open_checkpoint_bytes": 400_000, "reply_cache_bytes": 300_000}
    client = TestClient(app_for({"m": root}, **bounds))
    for number in range(8):
        write_safetensors(root / f"{number}", {f"v{each}": (1,) for each in range(1000)})
        assert get(client, "variables", uri=f"m://{number}").json()["total"] == 1000
    assert 0 < metric(client, "cache_bytes", cache="checkpoints") <= 400_000
    assert 0 < metric(client, "cache_bytes", cache="replies") <= 300_000
    wait_until(lambda: {f"m://{number}" for number in range(6)} <= set(closed))
    assert "m://7" not in closed


def test_a_plain_row_counts_for_more_once_it_has_been_read(client):
    get(client, "variables", uri=MODEL).raise_for_status()
    listed = metric(client, "cache_bytes", cache="checkpoints")
    get(client, "tensor", uri=MODEL, name="odd").raise_for_status()
    assert listed < metric(client, "cache_bytes", cache="checkpoints") < listed + 1000


def test_the_decoders_that_reading_leaves_behind_count_too(root):
    np.savez_compressed(root / "packed.npz", **{name: np.zeros(1 << 16) for name in "abc"})
    client = TestClient(app_for({"m": root}, open_checkpoint_bytes=1_200_000))
    held = []
    for name in "abc":
        assert get(client, "tensor", uri="m://packed.npz", name=name, slice="-2").is_success
        held.append(metric(client, "cache_bytes", cache="checkpoints"))
    assert held == [held[0], held[0] + (1 << 19), 0]
