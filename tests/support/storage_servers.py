"""Real storage servers on loopback, with dummy credentials. `.ci/install-servers` fetches two."""

import base64
import json
import os
import shutil
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from support.processes import free_ports, server_process
from support.s3_server import S3

TOOLS = Path(__file__).parents[2] / ".tools"


def _tool(path):
    assert (TOOLS / path).exists(), f"{TOOLS / path} is missing. Run .ci/install-servers."
    return str(TOOLS / path)


@contextmanager
def seaweedfs(folder):
    """An S3 server that, unlike moto, checks signatures."""
    credentials = [{"accessKey": "test", "secretKey": "testtest"}]
    actions = ["Admin", "Read", "Write", "List", "Tagging"]
    identity = {"name": "test", "credentials": credentials, "actions": actions}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [
        f"{p}.port{grpc}" for p in ("s3", "master", "volume", "filer") for grpc in ("", ".grpc")
    ]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [
        _tool("seaweedfs/bin/weed"),
        "-logtostderr=true",
        "server",
        f"-dir={folder}",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-master.telemetry=false",
        "-master.peers=none",
        "-master.volumeSizeLimitMB=512",
        "-volume.max=32",
        "-s3",
        "-s3.port.iceberg=0",
        f"-s3.config={folder / 's3.json'}",
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    with server_process(command, ports["s3.port"], cwd=folder):
        s3 = S3(ports["s3.port"])
        for _ in range(100):  # The port opens before a volume is ready.
            try:
                s3.put(s3.new_bucket(), "ready", os.urandom(100_000))
                break
            except s3.client.exceptions.ClientError:
                time.sleep(0.3)
        yield s3


@contextmanager
def gcs_emulator(folder):
    """Yields the options for gs://, where the bucket `bkt` exists."""
    (port,) = free_ports(1)
    command = [sys.executable, "-m", "gcp_storage_emulator", "start", "-H", "127.0.0.1"]
    command += ["--port", str(port), "--in-memory", "--default-bucket", "bkt", "-q"]
    with server_process(command, port, cwd=folder):
        yield {"token": "anon", "project": "test", "endpoint_url": f"http://127.0.0.1:{port}"}


@contextmanager
def azurite(folder):
    """Yields the options for az://."""
    (port,) = free_ports(1)
    key = base64.b64encode(b"a dummy key for tests").decode()
    command = ["node", _tool("azurite/node_modules/azurite/dist/src/blob/main.js")]
    command += ["--blobHost", "127.0.0.1", "--blobPort", str(port), "--inMemoryPersistence"]
    command += ["--disableTelemetry", "--skipApiVersionCheck", "--silent"]
    environment = {**os.environ, "AZURITE_ACCOUNTS": f"test:{key}"}
    with server_process(command, port, cwd=folder, env=environment):
        yield {
            "connection_string": f"DefaultEndpointsProtocol=http;AccountName=test;AccountKey={key};"
            f"BlobEndpoint=http://127.0.0.1:{port}/test;"
        }


@contextmanager
def nginx(folder, directives=""):
    """Serves `folder / "www"`, or what `directives` say, and yields its URL."""
    program = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
    assert program, "nginx is not installed."
    (port,) = free_ports(1)
    (folder / "www").mkdir()
    scratch = "".join(
        f"{kind}_temp_path {folder}/{kind};"
        for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder}/pid; error_log stderr; events {{}}"
        f"http {{ access_log off; {scratch}"
        f"server {{ listen 127.0.0.1:{port}; root {folder}/www; {directives} }} }}"
    )
    with server_process([program, "-e", "stderr", "-c", str(folder / "nginx.conf")], port):
        yield f"http://127.0.0.1:{port}"


@contextmanager
def sftp_server(folder):
    """Yields a URL and options. Its paths are those of this machine, below `folder` only."""
    import paramiko

    (port,) = free_ports(1)
    key = paramiko.ECDSAKey.generate()
    key.write_private_key_file(str(folder / "host_key"))
    (folder / "known_hosts").write_text(f"[127.0.0.1]:{port} {key.get_name()} {key.get_base64()}\n")
    script = Path(__file__).with_name("sftp_server.py")
    with server_process([sys.executable, "-P", str(script), str(port), str(folder)], port):
        yield (
            f"sftp://test@127.0.0.1:{port}",
            {
                "password": "dummy-password",
                "known_hosts": str(folder / "known_hosts"),
                "allow_agent": False,
                "look_for_keys": False,
            },
        )
