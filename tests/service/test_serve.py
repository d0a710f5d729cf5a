"""`ckptlens serve`, as a process."""

import json
import os
import re
import signal
import socket
import stat

import numpy as np
import pytest
from fastapi.testclient import TestClient

from ckptlens.cli._commands.serve import _what_to_mount
from ckptlens.fs import Registry
from ckptlens.service import _server, create_app
from support import cli
from support.builders import write_safetensors
from support.http_server import serve_folder
from support.service import API, bearer, get, metric, problem, serve_command, wait_until

NEW_CONNECTION = {"Connection": "close"}


def test_a_file_is_served_alone_logged_and_shut_down_gracefully(root):
    path = write_safetensors(root / "large.safetensors", {"w": (16 << 20,)})
    with serve_command(path) as server:
        client = server.client
        example = re.search(r"curl '(.*)'", server.banner)[1]
        reply = client.get(example, headers={"X-Request-Id": "mine"})
        assert (reply.json()["total"], reply.headers["x-request-id"]) == (1, "mine")
        assert get(client, "variables", uri="ckpt://model.safetensors").is_client_error
        get(client, "variables", {"X-Request-Id": '"}{'}, uri='ckpt://\n{"forged":1}\x1b[2J')
        problem(client.get("/healthz", headers={"Host": "rebound.example"}), 400)

        with client.stream("GET", f"{API}/tensor?uri=ckpt://&name=w&format=raw") as download:
            server.process.send_signal(signal.SIGTERM)
            wait_until(lambda: _refuses(client.base_url.port))
            assert len(download.read()) == 64 << 20
        assert server.process.wait() == 0
        log = [json.loads(line) for line in server.log().splitlines()]
    assert [line["status"] for line in log] == [200, 200, 404, 404, 400, 200]
    expected = {
        "request_id": "mine",
        "level": "info",
        "route": f"{API}/variables",
        "uri": "ckpt://",
    }
    assert expected.items() <= log[1].items()


def _refuses(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


def test_workers_agree_on_mounts_and_metrics(root, tmp_path):
    (root / "notes.txt").touch()
    (scratch := tmp_path / "scratch").mkdir()
    config = tmp_path / "config.toml"
    config.write_text('[service]\nworkers = 2\nroot_path = "/p"\nadmin_token = "${ADMIN}"\n')
    environment = os.environ | {"ADMIN": "admin", "TMPDIR": str(scratch)}
    with serve_command(root, "--config", config, env=environment) as server:
        client = server.client
        client.headers.update(NEW_CONNECTION | bearer("admin"))
        [shared] = scratch.glob("ckptlens-*")
        wait_until(lambda: len(list(shared.glob("counter_*.db"))) == 2)
        workers = [int(path.stem.partition("_")[2]) for path in shared.glob("counter_*.db")]

        def from_each_worker(ask):
            """With one worker paused, the other must be the one that answers."""
            answers = []
            for paused in workers:
                os.kill(paused, signal.SIGSTOP)
                try:
                    answers.append(ask())
                finally:
                    os.kill(paused, signal.SIGCONT)
            return answers

        def listing():
            return get(client, "variables", uri="new://model.safetensors").status_code

        def put():
            return client.put(f"{API}/mounts/new", json={"target": "ckpt://"}).status_code

        assert from_each_worker(put) == [201, 200]
        problem(client.put(f"{API}/mounts/new", json={"target": "nowhere://"}), 404)
        assert from_each_worker(listing) == [200, 200]
        page = get(client, "files", uri="new://", limit=1).json()
        assert page["next"].startswith(f"/p{API}/files?")
        assert client.delete(f"{API}/mounts/new").status_code == 204
        assert from_each_worker(listing) == [404, 404]

        def counted():
            return metric(client, "requests_total", route=f"{API}/variables")

        wait_until(lambda: counted() == 4)  # A request is counted just after its last byte.
        assert from_each_worker(counted) == [4, 4]
        assert stat.S_IMODE(shared.stat().st_mode) == 0o700
        assert stat.S_IMODE((shared / "mounts.jsonl").stat().st_mode) == 0o600
    assert server.process.returncode == 0
    assert not shared.exists()


def test_workers_end_when_their_supervisor_is_killed(root, tmp_path):
    write_safetensors(root / "large.safetensors", {"w": (16 << 20,)})
    (scratch := tmp_path / "scratch").mkdir()
    options = {"env": os.environ | {"TMPDIR": str(scratch)}, "start_new_session": True}
    with serve_command(root, "--workers", 2, **options) as server:
        port, target = server.client.base_url.port, "uri=ckpt://large.safetensors&name=w&format=raw"
        try:
            wait_until(lambda: len(list(scratch.glob("ckptlens-*/counter_*.db"))) == 2)
            with server.client.stream("GET", f"{API}/tensor?{target}") as download:
                server.process.kill()
                wait_until(lambda: _refuses(port))
                socket.create_server(("127.0.0.1", port)).close()
                assert len(download.read()) == 64 << 20
            server.process.stdout.read()  # It ends when the last worker has.
        except BaseException:
            os.killpg(server.process.pid, signal.SIGKILL)
            raise
        assert not list(scratch.glob("ckptlens-*"))
        log = server.log()
        assert {json.loads(line).get("status") for line in log.splitlines()} == {200}, log


@pytest.mark.parametrize("flags", [[], ["--follow-symlinks"]])
def test_links_out_of_the_folder_are_served_or_warned_of(root, tmp_path, monkeypatch, flags):
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "snapshot/model.safetensors").symlink_to(root / "model.safetensors")
    served = []
    monkeypatch.setattr(_server, "serve", lambda *arguments: served.extend(arguments[2:]))
    result = cli.call("serve", tmp_path / "snapshot", "--port", 0, *flags)
    assert ("--follow-symlinks" in result.stderr) == (not flags)
    for registry in served[0], served[1]():  # This process's, and another worker's.
        reply = get(TestClient(create_app(registry)), "files", uri="ckpt://")
        assert reply.json()["total"] == len(flags)


def test_a_port_in_use_is_a_one_line_error(root):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = cli.call("serve", root, "--port", taken.getsockname()[1])
    assert (result.returncode, result.stdout) == (2, "")
    assert re.fullmatch(r"error: .*already in use.*--port\.\n", result.stderr)


@pytest.mark.parametrize(
    ("arguments", "mentions"),
    [
        (["--host", "0.0.0.0", "--mount", "m=."], "--allow-anonymous"),
        (["no-such-folder"], "no-such-folder"),
        ([__file__], "format"),
        ([], "nothing to serve"),
        (["--port", "70000"], "port"),
    ],
)
def test_what_cannot_be_served_is_refused_at_once(arguments, mentions):
    result = cli.call("serve", "--port", 0, *arguments)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert mentions in result.stderr


def test_a_folder_is_mounted_only_if_the_checkpoint_needs_it(root):
    write_safetensors(root / "shard.safetensors", {"w": np.ones(1)})
    index = "model.safetensors.index.json"
    (root / index).write_text('{"weight_map": {"w": "shard.safetensors"}}')
    with serve_folder(root.parent) as storage:
        for top in root, f"{storage.url}/{root.name}":
            folder = Registry().locate(top)
            single = folder.child("model.safetensors")
            assert _what_to_mount(folder)[0] == folder
            assert _what_to_mount(single) == (single, "ckpt://")
            assert _what_to_mount(folder.child(index)) == (folder, f"ckpt://{index}")
