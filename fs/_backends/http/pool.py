"""A pool of kept-alive connections, with their proxy and certificate settings.

This is `http.client` because it reads a body from the socket straight into the caller's array.
"""

import io
import os
import socket
import ssl
import sys
import threading
import time
import weakref
from contextlib import suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from typing import Any

from ..._support.errors import InvalidArgument
from ..._support.fork import reset_after_fork
from .address import Address, Origin
from .options import HttpOptions

_MAX_IDLE = 64
_MAX_IDLE_SECONDS = 55
"""How long an idle connection is kept. Gateways silently drop one, and using it then stalls."""
_MIN_BYTES_PER_TIMEOUT = 4 << 10
_MAX_INTERIM_REPLIES = 32


class _PacedStream(io.RawIOBase):
    """A stream that times out a reply that trickles in just fast enough for the socket."""

    def __init__(self, stream: io.RawIOBase, timeout: float) -> None:
        self._stream = stream
        self._timeout = timeout
        self._owed = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self._owed <= 0:
            self._owed, self._due = _MIN_BYTES_PER_TIMEOUT, time.monotonic() + self._timeout
        elif time.monotonic() > self._due:
            raise TimeoutError
        count = self._stream.readinto(buffer) or 0
        self._owed -= count
        return count

    def close(self) -> None:
        self._stream.close()
        super().close()


class _PacedResponse(HTTPResponse):
    def __init__(self, sock: socket.socket, *arguments: Any, **keywords: Any) -> None:
        super().__init__(sock, *arguments, **keywords)
        self.fp = io.BufferedReader(_PacedStream(self.fp.detach(), sock.gettimeout() or 0))

    def begin(self) -> None:
        """Read the final reply's head. `http.client` skips a 100, but not a 103 and its kin."""
        for _ in range(_MAX_INTERIM_REPLIES):
            super().begin()
            if not 102 <= self.status < 200:
                return
            self.headers = None  # type: ignore[assignment]  # Or it would not begin again.
        raise HTTPException


class Connection:
    """One socket to `origin`, perhaps by way of a proxy. One thread uses it at a time."""

    def __init__(
        self, origin: Origin, http: HTTPConnection, forwarder: Address | None, timeout: float
    ) -> None:
        self.origin = origin
        self.idle_since: float | None = None
        self._http = http
        self._http.response_class = _PacedResponse
        self._forwarder = forwarder
        self._timeout = timeout

    def send(self, method: str, address: Address, headers: dict[str, str]) -> HTTPResponse:
        if self._http.sock is None:
            self._http.connect()
        self._http.sock.settimeout(self._timeout)
        if self._forwarder:
            headers = headers | _proxy_headers(self._forwarder)
        target = address.absolute if self._forwarder else address.target
        self._http.request(method, target, headers=headers)
        return self._http.getresponse()

    def close(self) -> None:
        self._http.close()


def _proxy_headers(proxy: Address) -> dict[str, str]:
    return {"Proxy-Authorization": proxy.authorization} if proxy.authorization else {}


def _close_all(connections: list[Connection]) -> None:
    while connections:
        connections.pop().close()


class ConnectionPool:
    def __init__(self, options: HttpOptions) -> None:
        self._options = options
        self._lock = threading.Lock()  # Guards _idle and _tls.
        self._idle: list[Connection] = []  # Longest idle first.
        self._tls: ssl.SSLContext | None = None
        weakref.finalize(self, _close_all, self._idle)
        reset_after_fork(self)

    def take(self, origin: Origin) -> Connection:
        """Return an idle connection, which the server may have closed, or else a new one."""
        with self._lock:
            oldest = time.monotonic() - _MAX_IDLE_SECONDS
            while self._idle and (self._idle[0].idle_since or 0) < oldest:
                self._idle.pop(0).close()
            for position in reversed(range(len(self._idle))):
                if self._idle[position].origin == origin:
                    return self._idle.pop(position)
        return self.new(origin)

    def new(self, origin: Origin) -> Connection:
        proxy = self._proxy_for(origin)
        _, host, port = proxy.origin if proxy else origin
        wait, timeout = self._options.connect_timeout, self._options.timeout
        if origin.scheme == "http":
            return Connection(origin, HTTPConnection(host, port, wait), proxy, timeout)
        secure = HTTPSConnection(host, port, timeout=wait, context=self._tls_context())
        if proxy:
            secure.set_tunnel(origin.host, origin.port, _proxy_headers(proxy))
        return Connection(origin, secure, None, timeout)

    def give_back(self, connection: Connection) -> None:
        with self._lock:
            connection.idle_since = time.monotonic()
            self._idle.append(connection)
            if len(self._idle) > _MAX_IDLE:
                self._idle.pop(0).close()

    def close_idle(self) -> None:
        with self._lock:
            _close_all(self._idle)

    def after_fork(self) -> None:
        # Closing our copy of a socket sends nothing, so the parent's connection lives on.
        self._lock, self._tls = threading.Lock(), None
        _close_all(self._idle)

    def _proxy_for(self, origin: Origin) -> Address | None:
        text = self._options.proxy
        if text is None:
            text = _proxy_from_environment(origin)
        if not text:
            return None
        proxy = Address.parse(text if "://" in text else f"http://{text}")
        if proxy is None or proxy.origin.scheme != "http":
            raise InvalidArgument(
                f"The proxy (the option proxy, {origin.scheme}_proxy or all_proxy) must look like "
                "http://host:port. SOCKS and TLS to the proxy itself are not supported."
            )
        return proxy

    def _tls_context(self) -> ssl.SSLContext:
        if _uses_the_keychain(self._options):
            # truststore changes a context's settings during a handshake, so none is shared.
            return _new_tls_context(self._options)
        with self._lock:  # Loading the roots is slow, so threads wait for one of them to do it.
            self._tls = self._tls or _new_tls_context(self._options)
            return self._tls


def _proxy_from_environment(origin: Origin) -> str | None:
    names = (f"{origin.scheme}_proxy", "all_proxy")
    if not any(name in os.environ or name.upper() in os.environ for name in names):
        return None
    from urllib import request

    proxies = request.getproxies()
    if request.proxy_bypass(origin.authority) or _is_in(origin.host, proxies.get("no", "")):
        return None
    return proxies.get(origin.scheme) or proxies.get("all")


def _is_in(host: str, no_proxy: str) -> bool:
    """Return whether `host` is an IP address in one of the listed ranges, such as 10.0.0.0/8."""
    from ipaddress import ip_address, ip_network

    for entry in no_proxy.replace(",", " ").split():
        with suppress(ValueError):  # One of the two is a name.
            if ip_address(host) in ip_network(entry, strict=False):
                return True
    return False


def _uses_the_keychain(options: HttpOptions) -> bool:
    """Return whether to ask macOS whom to trust. Elsewhere `ssl` loads the system's authorities."""
    names = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE", "SSL_CERT_DIR")
    is_default = options.verify and not (options.ca_file or any(map(os.getenv, names)))
    return is_default and sys.platform == "darwin"


def _new_tls_context(options: HttpOptions) -> ssl.SSLContext:
    # OpenSSL itself reads SSL_CERT_FILE and SSL_CERT_DIR.
    roots = options.ca_file or os.getenv("REQUESTS_CA_BUNDLE") or os.getenv("CURL_CA_BUNDLE")
    setting = "ca_file, REQUESTS_CA_BUNDLE or CURL_CA_BUNDLE"
    try:
        if _uses_the_keychain(options):
            import truststore

            context: ssl.SSLContext = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        elif roots and os.path.isdir(roots):
            context = ssl.create_default_context(capath=roots)
        else:
            context = ssl.create_default_context(cafile=roots or None)
        setting = "client_cert"
        if options.client_cert:
            context.load_cert_chain(options.client_cert, password="")  # Never prompt for one.
    except OSError:
        raise InvalidArgument(f"The file named by {setting} cannot be read as PEM.") from None
    if not options.verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context
