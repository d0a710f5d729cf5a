"""The service as tests meet it: in process, under uvicorn in a thread, and as `ckptlens serve`."""

import json
import re
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace

import httpx
import jsonschema
import uvicorn
from prometheus_client.parser import text_string_to_metric_families

from ckptlens.fs import Registry
from ckptlens.service import Settings, create_app
from support.cli import COMMAND

API = "/api/v1"


def app_for(mounts, **settings):
    """`mounts` maps schemes to targets."""
    registry = Registry()
    for scheme, target in mounts.items():
        registry.mount(scheme, target)
    return create_app(registry, Settings(**settings))


def client_for(url):
    # By default both sides give an idle connection 5 s, and it could close under a request.
    limits = httpx.Limits(max_connections=100, max_keepalive_connections=20, keepalive_expiry=1)
    return httpx.Client(base_url=url, trust_env=False, timeout=60, verify=False, limits=limits)


@contextmanager
def running(app):
    """A client of `app`, which a real uvicorn serves on loopback."""
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off", ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener.dup()],), daemon=True)
        thread.start()
        try:
            with client_for(url) as client:
                yield client
        finally:
            server.should_exit = server.force_exit = True
            thread.join()


@contextmanager
def serve_command(*arguments, **popen_options):
    """`ckptlens serve` on a free port. Gives .url, .client, .process, .banner and .log()."""
    command = [*COMMAND, "serve", "--port", "0", *map(str, arguments)]
    with tempfile.NamedTemporaryFile("a+") as errors:

        def log():
            with open(errors.name) as file:
                return file.read()

        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=errors, text=True, **popen_options
        ) as process:
            try:
                banner = "".join(process.stdout.readline() for _ in range(4))
                assert banner, log()
                url = re.search(r"http://[^/]+", banner)[0]
                with client_for(url) as client:
                    client.get("/healthz", headers={"Connection": "close"})
                    yield SimpleNamespace(
                        url=url, client=client, process=process, banner=banner, log=log
                    )
            finally:
                process.terminate()


def get(client, route, headers=None, **query):
    return client.get(f"{API}/{route}", params=query, headers=headers)


@contextmanager
def asking(client, route, **query):
    """The socket of a request, with its reply unread. The client leaves at the end of the block."""
    url = client.build_request("GET", f"{API}/{route}", params=query).url
    with socket.socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 << 10)
        connection.connect((url.host, url.port))
        connection.sendall(b"GET %b HTTP/1.1\r\nHost: localhost\r\n\r\n" % url.raw_path)
        yield connection


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def problem(reply, status=None, code=None):
    """The problem document that `reply` must be."""
    assert reply.headers["content-type"] == "application/problem+json", reply.text[:500]
    document = reply.json()
    assert document["status"] == reply.status_code == (status or reply.status_code), document
    assert document["code"] == (code or document["code"]), document
    assert document["request_id"] == reply.headers["x-request-id"]
    return document


@cache
def _strict_openapi():
    """The OpenAPI document, changed to refuse any field that it does not name."""
    openapi = create_app(Registry()).openapi()
    for schema in openapi["components"]["schemas"].values():
        schema["additionalProperties"] = False
    return openapi


def documented(reply):
    """The JSON of `reply`, which must be what the OpenAPI document says its route sends."""
    openapi = _strict_openapi()
    replies = openapi["paths"][reply.request.url.path]["get"]["responses"]
    content = replies["200" if reply.is_success else f"{reply.status_code // 100}XX"]["content"]
    schema = content[reply.headers["content-type"]]["schema"]
    document = json.loads(reply.content)
    jsonschema.Draft202012Validator(schema | {"components": openapi["components"]}).validate(
        document
    )
    return document


def lines(reply):
    assert reply.headers["content-type"] == "application/x-ndjson", reply.text[:500]
    return [json.loads(line) for line in reply.iter_lines()]


def metric(client, name, **labels):
    """The sum of the samples that have these labels."""
    families = text_string_to_metric_families(client.get("/metrics").text)
    return sum(
        sample.value
        for family in families
        for sample in family.samples
        if sample.name == f"ckptlens_{name}" and labels.items() <= sample.labels.items()
    )


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came to hold"
        time.sleep(0.01)
