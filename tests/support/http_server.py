"""A loopback HTTP/1.1 range server over a folder, which counts its traffic and can misbehave.

    with serve_folder(tmp_path) as server:
        open_checkpoint(f"{server.url}/model.safetensors")
        assert server.request_count == 1 and server.bytes_sent < 100_000
        server.reset()                              # Forget the log.
        server.requests                             # [Request(method, target, headers, ...)]

        server.inject(status(503), cut_body())      # The next two replies go wrong.
        server.fault = ignore_range                 # Every reply does; None mends it.
        server.fault = flaky(0.15)                  # 15% are a 503 or half a body.

    serve_folder(root, latency=0.030, bandwidth=50e6)   # Per request; per connection.

A fault is a function of (request, reply) that edits the reply before it is sent. A request is
logged, with its body bytes, before the client can see them, so counts need no waiting.

As a process of its own, which prints its URL: python http_server.py FOLDER [--latency S] ...
"""

import argparse
import contextlib
import os
import random
import re
import socket
import threading
import time
from collections import deque
from dataclasses import dataclass, field
from email.message import Message
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import ClassVar
from urllib.parse import unquote

_PIECE = 1 << 20


@dataclass
class Request:
    method: str
    target: str
    """The path and query, exactly as they were sent."""
    headers: Message
    status: int = 0
    bytes_sent: int = 0
    body: bytes = b""

    @property
    def path(self):
        return unquote(self.target.partition("?")[0])

    @property
    def range(self):
        """(start, end) as asked, the end exclusive, or None."""
        match = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        return match and (int(match[1]), int(match[2] or 1 << 62) + 1)


@dataclass
class Reply:
    """The body is `span` of `file`, or else `body`. Content-Length is added when it is sent."""

    status: int
    headers: dict = field(default_factory=dict)
    body: bytes = b""
    file: Path | None = None
    span: tuple = (0, 0)
    framing: str = "length"
    """Or "chunked", or "close" for a body that ends when the connection does."""
    cut_at: int | None = None
    """Hang up after this many bytes of the body; at -1, before the status line."""
    stall: float = 0
    """Seconds of silence before hanging up at `cut_at`."""
    interim: tuple = ()
    """The 1xx statuses to send first."""
    inode: int | None = None
    """Of the file that the headers describe."""

    @property
    def length(self):
        return self.span[1] - self.span[0] if self.file else len(self.body)

    def replace(self, status, headers=None, body=b""):
        self.status, self.headers, self.body, self.file = status, dict(headers or {}), body, None

    def select(self, start, end):
        """Make this a correct 206 for those bytes of the file."""
        size = self.file.stat().st_size
        self.status, self.span = 206, (start, min(end, size))
        self.headers["Content-Range"] = f"bytes {start}-{self.span[1] - 1}/{size}"


def status(code, headers=None, body=b""):
    return lambda request, reply: reply.replace(code, headers, body)


def cut_body(fraction=0.5, stall=0):
    def fault(request, reply):
        reply.cut_at, reply.stall = int(reply.length * fraction), stall

    return fault


def hang_up(stall=0):
    def fault(request, reply):
        reply.cut_at, reply.stall = -1, stall

    return fault


def without_headers(*names):
    def fault(request, reply):
        for name in names:
            reply.headers.pop(name, None)

    return fault


def ignore_range(request, reply):
    if reply.status == 206:
        reply.status, reply.span = 200, (0, reply.file.stat().st_size)
        del reply.headers["Content-Range"]


def refuse_head(request, reply):
    if request.method == "HEAD":
        reply.replace(405)


def flaky(rate, seed=0):
    """Answer that share of requests with a 503 or half a body."""
    chance = random.Random(seed)

    def fault(request, reply):
        if chance.random() < rate:
            chance.choice([status(503), cut_body()])(request, reply)

    return fault


def together(*faults):
    def fault(request, reply):
        for each in faults:
            each(request, reply)

    return fault


def file_reply(path, request):
    """What a well-behaved server says to `request` for the file at `path`."""
    if not os.path.isfile(path):
        return Reply(404)
    found = path.stat()
    etag = f'"{found.st_ino:x}.{found.st_mtime_ns:x}.{found.st_size:x}"'
    headers = {"ETag": etag, "Last-Modified": formatdate(found.st_mtime, usegmt=True)}
    if request.headers.get("If-None-Match") == etag:
        return Reply(304, headers)
    if request.headers.get("If-Match", etag) != etag:
        return Reply(412)
    headers["Accept-Ranges"] = "bytes"
    reply = Reply(200, headers, file=path, span=(0, found.st_size), inode=found.st_ino)
    if request.range and request.method == "GET":
        if request.range[0] >= found.st_size:
            return Reply(416, {"Content-Range": f"bytes */{found.st_size}"})
        reply.select(*request.range)
    return reply


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        request = Request(self.command, self.path, self.headers)
        request.body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        reply = self.server.answer(request)
        has_body = self.command != "HEAD" and reply.status != 304
        length = reply.length if reply.cut_at is None else max(reply.cut_at, 0)
        request.status, request.bytes_sent = reply.status, length * has_body
        self.server.requests.append(request)
        time.sleep(self.server.latency)
        if reply.cut_at != -1:
            self._send_head(reply)
            if has_body:
                self._send_body(reply, length)
        if reply.cut_at is not None or reply.framing == "close":
            self.server.stopping.wait(reply.stall)
            self.close_connection = True

    do_HEAD = do_PUT = do_POST = do_DELETE = do_GET

    def _send_head(self, reply):
        framing = {
            "length": {"Content-Length": reply.length},
            "chunked": {"Transfer-Encoding": "chunked"},
            "close": {"Connection": "close"},
        }[reply.framing]
        for code in reply.interim:
            self.wfile.write(b"HTTP/1.1 %d Wait\r\nLink: </style>; rel=preload\r\n\r\n" % code)
        self.send_response_only(reply.status)
        for name, value in {"Date": formatdate(usegmt=True), **framing, **reply.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()

    def _send_body(self, reply, length):
        began, chunked = time.monotonic(), reply.framing == "chunked"
        with open(reply.file, "rb") if reply.file else contextlib.nullcontext() as file:
            if file and reply.inode not in (None, os.fstat(file.fileno()).st_ino):
                self.close_connection = True  # Or new bytes would go out under the old ETag.
                return
            for done in range(0, length, _PIECE):
                count = min(_PIECE, length - done)
                if self.server.bandwidth:
                    due = began + (done + count) / self.server.bandwidth
                    time.sleep(max(due - time.monotonic(), 0))
                if chunked:
                    self.wfile.write(b"%x\r\n" % count)
                if file:
                    self.connection.sendfile(file, reply.span[0] + done, count)
                else:
                    self.wfile.write(reply.body[done : done + count])
                if chunked:
                    self.wfile.write(b"\r\n")
        if chunked and reply.cut_at is None:
            self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *arguments):
        pass


class FolderServer(ThreadingHTTPServer):
    """Serves from `with` to the end of the block. Override `route` to imitate another server."""

    request_queue_size = 256
    daemon_threads = False  # So that closing waits for them, and a test leaves no thread.

    _used_ports: ClassVar = set()

    def __init__(self, root, *, latency=0.0, bandwidth=None, fault=None, tls=None, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.root, self.latency, self.bandwidth, self.fault = Path(root), latency, bandwidth, fault
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.requests = []
        self.connection_count = 0
        self.stopping = threading.Event()
        self._injected = deque()
        self._connections = set()
        if tls:
            self.socket = tls.wrap_socket(self.socket, True, do_handshake_on_connect=False)

    def server_bind(self):
        """Take a port that is new to this process, as the default registry caches by URL."""
        asked = self.server_address
        super().server_bind()
        while not asked[1] and self.server_port in self._used_ports:
            self.socket.close()
            self.socket, self.server_address = socket.socket(), asked
            super().server_bind()
        self._used_ports.add(self.server_port)

    @property
    def request_count(self):
        return len(self.requests)

    @property
    def bytes_sent(self):
        """Bytes of bodies. One that the client walks away from counts in full."""
        return sum(request.bytes_sent for request in self.requests)

    def reset(self):
        self.requests, self.connection_count = [], 0

    def inject(self, *faults):
        """Apply one of `faults` to each of the next replies. None leaves a reply alone."""
        self._injected.extend(faults)

    def drop_connections(self):
        for connection in list(self._connections):
            with contextlib.suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def route(self, request):
        if ".." in request.path.split("/"):
            return Reply(400)
        path = self.root / request.path.lstrip("/")
        folder, mark, query = request.target.partition("?")
        if not os.path.isdir(path):
            return file_reply(path, request)
        if not folder.endswith("/"):
            return Reply(301, {"Location": f"{folder}/{mark}{query}"})
        return Reply(200, {"Content-Type": "text/html"}, b"<!DOCTYPE html><title>Index</title>")

    def answer(self, request):
        reply = self.route(request)
        try:
            fault = self._injected.popleft()
        except IndexError:
            fault = self.fault
        if fault:
            fault(request, reply)
        return reply

    def process_request(self, connection, address):
        self.connection_count += 1
        self._connections.add(connection)
        super().process_request(connection, address)

    def finish_request(self, connection, address):
        with contextlib.suppress(OSError):  # Clients may hang up whenever they like.
            super().finish_request(connection, address)
        self._connections.discard(connection)

    def __enter__(self):
        self._thread = threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *error):
        self.stopping.set()
        self.shutdown()
        self._thread.join()
        self.drop_connections()
        self.server_close()


def serve_folder(root, **options):
    """A server for `with`. Options: latency, bandwidth, fault, tls (an SSLContext) and port."""
    return FolderServer(root, **options)


def main():
    parser = argparse.ArgumentParser(description="Serve a folder on loopback, with ranges.")
    parser.add_argument("root")
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--latency", type=float, default=0, help="seconds added to each request")
    parser.add_argument("--bandwidth", type=float, help="bytes a second on each connection")
    parser.add_argument("--faults", type=float, default=0, help="share of replies that go wrong")
    options = vars(parser.parse_args())
    fault = flaky(options.pop("faults"))
    with serve_folder(**options, fault=fault) as server, contextlib.suppress(KeyboardInterrupt):
        print(server.url, flush=True)
        server.stopping.wait()


if __name__ == "__main__":
    main()
