"""What can be held of the image and the compose file without a Docker engine."""

import os
import shlex
import socket
import subprocess
import sys
import tomllib
from pathlib import Path

import httpx
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from support.cli import COMMAND
from support.processes import free_ports, server_process
from support.service import app_for, bearer, client_for, get, running, serve_command, wait_until
from support.storage_servers import TOOLS

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples/checkpoints"


def pinned_versions():
    lines = (ROOT / "docker/requirements.txt").read_text().splitlines()
    pins = {}
    for pin in (Requirement(line) for line in lines if not line.startswith("#")):
        assert [each.operator for each in pin.specifier] == ["=="], f"{pin} is not pinned"
        pins[canonicalize_name(pin.name)] = next(iter(pin.specifier)).version
    return pins


def test_the_images_pins_satisfy_the_dependencies_and_the_storage_extras():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = (project["optional-dependencies"][name] for name in ("s3", "gcs", "azure", "sftp"))
    pins = pinned_versions()
    for wanted in map(Requirement, sum(extras, project["dependencies"])):
        if wanted.marker and not wanted.marker.evaluate({"sys_platform": "linux"}):
            continue
        version = pins.get(canonicalize_name(wanted.name))
        assert version, f"docker/requirements.txt lacks {wanted.name}"
        assert version in wanted.specifier, f"{version} does not satisfy {wanted}"


def health_check(port):
    command = [sys.executable, "-I", ROOT / "docker/healthcheck.py"]
    env = os.environ | {"CKPTLENS_PORT": str(port)}
    return subprocess.run(command, env=env, capture_output=True, text=True)


def test_the_health_check_needs_no_token_and_fails_once_the_service_is_gone():
    app = app_for({"m": EXAMPLES}, token="sesame", allowed_hosts="ckpt.example.com")
    with running(app) as client:
        client.get("/healthz")  # The check waits only 4 s, and the server may not have started.
        assert health_check(client.base_url.port).returncode == 0
    with socket.socket() as deaf:  # A port that was let go could be another test's by now.
        deaf.bind(("127.0.0.1", 0))
        failed = health_check(deaf.getsockname()[1])
    assert failed.returncode == 1
    assert "did not answer" in failed.stderr


@pytest.mark.full
def test_the_compose_files_commands_seed_an_s3_server_and_serve_it(tmp_path):
    import yaml

    services = yaml.safe_load((ROOT / "docker/compose.yaml").read_text())["services"]
    parts = ("s3", "master", "volume", "filer")
    flags = [f"-{part}.port{grpc}" for part in parts for grpc in ("", ".grpc")]
    ports = free_ports(len(flags))

    def on_loopback(text):
        for address in "s3:8333", "127.0.0.1:8333":
            text = text.replace(address, f"127.0.0.1:{ports[0]}")
        return text.replace("0.0.0.0", "127.0.0.1").replace("/examples", str(EXAMPLES))

    def environment(service):
        return os.environ | {k: on_loopback(v) for k, v in services[service]["environment"].items()}

    def is_healthy():
        url = on_loopback(services["s3"]["healthcheck"]["test"][-1])
        return httpx.get(url, trust_env=False, timeout=60).is_success

    weed = [TOOLS / "seaweedfs/bin/weed", "-logtostderr=true"]
    weed += [*map(on_loopback, services["s3"]["command"]), f"-dir={tmp_path}"]
    weed += [f"{flag}={port}" for flag, port in zip(flags, ports, strict=True)]
    with server_process(weed, ports[0], cwd=tmp_path, env=environment("s3")):
        wait_until(is_healthy)
        with client_for(f"http://127.0.0.1:{ports[0]}") as stranger:
            assert stranger.put("/bucket").status_code == 403

        (script,) = services["seed"]["command"]
        script = on_loopback(script.replace("ckptlens ", f"{shlex.join(map(str, COMMAND))} "))
        for _ in range(2):  # Each `up` runs it again.
            seed = [*services["seed"]["entrypoint"], script]
            subprocess.run(seed, env=environment("seed"), check=True)

        _, *arguments = services["ckptlens"]["command"]
        env = environment("ckptlens") | {"CKPTLENS_TOKEN": "sesame"}
        with serve_command(*arguments, env=env) as served:
            listed = get(served.client, "files", bearer("sesame"), uri="models://").json()
            assert [entry["name"] for entry in listed["entries"]] == sorted(os.listdir(EXAMPLES))
            checked = get(served.client, "verify", bearer("sesame"), uri="models://tensorflow")
            assert checked.json()["checksum_good"] == checked.json()["variables"] > 0
