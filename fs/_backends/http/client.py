"""Makes one HTTP request: follows redirects, confines credentials and translates failures.

A mount may hide where it points, so messages are built from the caller's `url` and our own words,
never from a host name, a redirect or the text of a server or a library.
"""

import socket
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from http import HTTPStatus
from http.client import HTTPException, HTTPResponse
from typing import Self

from ..._scheduler.job import check_cancelled
from ..._support.errors import AccessDenied, CkptlensError, NotFound, StorageError
from ..._support.retry import TransientError
from ..remote import Traffic
from .address import Address
from .options import COMMON_HEADERS, HttpOptions
from .pool import Connection, ConnectionPool

_MAX_REDIRECTS = 10
_REDIRECTS = {301, 302, 303, 307, 308}
_TRANSIENT = {408, 425, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524}
_DRAIN_BYTES = 64 << 10
"""The most of an unwanted body that is read, which is cheaper than a new connection."""
_STEP_BYTES = 1 << 20
"""The most that is read at once, and so lost when a connection is reset in a body."""
_WRONG_NAME = {62, 64}
"""OpenSSL's codes for a certificate of another host. Its text for them names ours."""


def parse_date(text: str | None) -> int | None:
    """Return an HTTP date as seconds since the epoch, or None if `text` is not one."""
    with suppress(ValueError, OverflowError):
        if text and (parts := parsedate_tz(text)):
            return mktime_tz(parts)
    return None


def _failure(error: OSError | HTTPException, url: str) -> CkptlensError:
    if isinstance(error, TimeoutError):
        return TransientError(
            f"{url}: timed out waiting for the server.", max_retries=2, timed_out=True
        )
    if isinstance(error, ssl.SSLCertVerificationError):
        why = "it is for another host" if error.verify_code in _WRONG_NAME else error.verify_message
        if error.verify_code < 0:  # The codes of macOS, whose texts name the host.
            why = f"the system's error {error.verify_code}"
        return StorageError(
            f"{url}: the server's certificate is not trusted ({why}). "
            "Name a private authority with the option ca_file or with SSL_CERT_FILE."
        )
    if isinstance(error, ConnectionRefusedError):
        return TransientError(f"{url}: the connection was refused.", max_retries=3)
    if isinstance(error, socket.gaierror):
        return TransientError(f"{url}: the host name was not found.", max_retries=1)
    if isinstance(error, ConnectionError | ssl.SSLEOFError):
        return TransientError(f"{url}: the server hung up.")
    if isinstance(error, ssl.SSLError):
        return TransientError(f"{url}: TLS failed ({error.reason}).", max_retries=2)
    if isinstance(error, HTTPException):
        return TransientError(f"{url}: the reply was cut short or is not HTTP.")
    # Only a refused tunnel has no error number.
    why = error.strerror or "the proxy refused to connect; check its address and credentials"
    return TransientError(f"{url}: {why}.", max_retries=2)


class Reply:
    """An HTTP reply whose body is still to be read. Use it in `with`."""

    def __init__(
        self,
        client: "HttpClient",
        connection: Connection,
        response: HTTPResponse,
        address: Address,
        url: str,
    ) -> None:
        self.status = response.status
        self.header: Callable[[str], str | None] = response.getheader
        self.length = response.length
        """The length of the body, if it is declared."""
        self.is_chunked = bool(response.chunked)
        self.address = address
        """Where the reply came from, after redirects."""
        self.url = url
        self._client = client
        self._connection = connection
        self._response = response
        self._broken = False
        self._received = 0

    @property
    def is_redirect(self) -> bool:
        return self.status in _REDIRECTS

    @property
    def is_web_page(self) -> bool:
        return (self.header("Content-Type") or "").lower().startswith("text/html")

    def read_some(self, view: memoryview) -> int:
        """Read into `view`, and give the count. It is 0 only at the end of a whole body."""
        check_cancelled()
        try:
            count = self._response.readinto(view[:_STEP_BYTES])
        except (OSError, HTTPException) as error:
            self._broken = True
            raise _failure(error, self.url) from None
        self._received += count
        if not count and self._response.length:
            raise self._cut_short(self._received + self._response.length)
        return count

    def fill(self, view: memoryview) -> None:
        """Fill `view` from the body. An error tells how much of it arrived."""
        done = 0
        try:
            while done < len(view):
                if not (count := self.read_some(view[done:])):
                    raise self._cut_short(len(view))
                done += count
        except TransientError as error:
            # Without a declared length, nothing has shown that the body is the range it claims.
            error.received = 0 if self.length is None else done
            raise

    def copy_to(self, write: Callable[[memoryview], object], check: Callable[[int], None]) -> int:
        """Pass the whole body to `write`, and give its length. `check` sees the length grow."""
        check(self.length or 0)
        view, total = memoryview(bytearray(min(self.length or _STEP_BYTES, _STEP_BYTES))), 0
        while count := self.read_some(view):
            total += count
            check(total)
            write(view[:count])
        return total

    def error(self) -> CkptlensError:
        """Return the error that this reply means to a caller who wanted another status."""
        try:
            said = f"HTTP {self.status} {HTTPStatus(self.status).phrase}"
        except ValueError:
            said = f"HTTP {self.status}"
        if self.status in (404, 410):
            return NotFound(f"{self.url}: no such file ({said}).")
        if self.status in (401, 403, 407, 451):
            return AccessDenied(
                f"{self.url}: access was refused ({said}). "
                "The credentials may be missing, wrong or expired."
            )
        message = f"{self.url}: the server answered {said}."
        if self.status in _TRANSIENT:
            return TransientError(
                message, retry_after=self._retry_after(), is_rate_limit=self.status == 429
            )
        return StorageError(message)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        response = self._response
        usable = not (self._broken or response.will_close)
        if kind and not issubclass(kind, CkptlensError):  # Interrupted, who knows where.
            usable = False
        if response.length == 0:  # A 304 or a reply to HEAD may speak of chunks that never come.
            response.close()
        elif usable and response.length is not None and response.length <= _DRAIN_BYTES:
            try:
                self._received += len(response.read())
            except (OSError, HTTPException):
                usable = False
        self._client.traffic.count(nbytes=self._received)
        if usable and response.isclosed():
            self._client.pool.give_back(self._connection)
        else:
            response.close()
            self._connection.close()

    def _cut_short(self, expected: int) -> TransientError:
        self._broken = True
        return TransientError(
            f"{self.url}: the reply ended after {self._received:,} of {expected:,} bytes."
        )

    def _retry_after(self) -> float | None:
        text = (self.header("Retry-After") or "").strip()
        if text.isascii() and text.isdigit():
            return float(text)
        if (due := parse_date(text)) is None:
            return None
        return max(due - (parse_date(self.header("Date")) or time.time()), 0)


class HttpClient:
    """A client that makes single attempts. Its callers decide what is retried."""

    def __init__(self, options: HttpOptions, traffic: Traffic) -> None:
        self.pool = ConnectionPool(options)
        self.traffic = traffic
        self._credentials = options.headers

    def request(
        self,
        method: str,
        home: Address,
        url: str,
        headers: dict[str, str] | None = None,
        *,
        start: Address | None = None,
        follow: Callable[[Reply, Address], bool] = lambda reply, destination: True,
    ) -> Reply:
        """Ask for `home`, or for `start` if it is known to lead there.

        Credentials go only to the origin of `home`. `follow` may decline a redirect.
        """
        address = start or home
        for _ in range(_MAX_REDIRECTS + 1):
            sent = COMMON_HEADERS | self._credentials_for(address, home) | (headers or {})
            reply = self._exchange(method, address, sent, url)
            if not reply.is_redirect:
                return reply
            location = reply.header("Location")
            destination = address.follow(location) if location else None
            if destination and not follow(reply, destination):
                return reply
            with reply:
                if destination is None:
                    raise StorageError(f"{url}: the server redirects to what is not an HTTP URL.")
                if (address.origin.scheme, destination.origin.scheme) == ("https", "http"):
                    raise StorageError(f"{url}: the server redirects from HTTPS to plain HTTP.")
            address = destination
        raise StorageError(f"{url}: more than {_MAX_REDIRECTS} redirects, probably in a loop.")

    def error(self, reply: Reply) -> CkptlensError:
        """Return the error for an unwanted status. A client for one service may know better."""
        return reply.error()

    def address_for_any_range(self, home: Address, url: str) -> Address:
        """Return where to ask for parts of `home`. A client for one service may know a way."""
        return home

    def credentials(self) -> dict[str, str]:
        return self._credentials

    def _credentials_for(self, address: Address, home: Address) -> dict[str, str]:
        at_home = home.origin.trusts(address.origin)
        headers = dict(self.credentials()) if at_home else {}
        if authorization := address.authorization or (at_home and home.authorization):
            headers["Authorization"] = authorization
        return headers

    def _exchange(self, method: str, address: Address, headers: dict[str, str], url: str) -> Reply:
        connection = self.pool.take(address.origin)
        self.traffic.count(requests=1)
        while True:
            try:
                return Reply(
                    self, connection, connection.send(method, address, headers), address, url
                )
            except BaseException as error:
                connection.close()
                if not isinstance(error, OSError | HTTPException):
                    raise
                # A server may close an idle connection at any time. That is not a failure.
                if connection.idle_since is None or isinstance(error, TimeoutError):
                    raise _failure(error, url) from None
            connection = self.pool.new(address.origin)
