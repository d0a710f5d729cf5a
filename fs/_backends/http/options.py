"""Parses the options of an HTTP or Hub mount. No message shows a value, which may be secret."""

import os
import re
from base64 import b64encode
from collections.abc import Mapping
from typing import NamedTuple

from ..._support.errors import InvalidArgument
from ..._support.options import non_negative, optional_text
from ..._support.retry import RetryPolicy
from ..._support.version import VERSION

_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_HEADER_VALUE = re.compile(r"[\t\x20-\x7e]*")
_OURS = re.compile(r"range|accept-encoding|content-length|transfer-encoding|if-.*", re.IGNORECASE)

COMMON_HEADERS = {"User-Agent": f"ckptlens/{VERSION}", "Accept-Encoding": "identity"}


class HttpOptions(NamedTuple):
    headers: dict[str, str]
    """The headers to send, with those for `auth` and `token`. All count as credentials."""
    timeout: float
    connect_timeout: float
    proxy: str | None
    """The proxy's URL. None leaves it to the environment, and "" means no proxy."""
    ca_file: str | None
    client_cert: str | None
    verify: bool
    retry: RetryPolicy

    @classmethod
    def parse(cls, given: Mapping[str, object], also_known: tuple[str, ...] = ()) -> "HttpOptions":
        options = dict(given)
        retry = RetryPolicy.take_from(options)
        known = {*cls._fields, *RetryPolicy._fields, "auth", "token", *also_known} - {"retry"}
        if unknown := sorted(set(options) - known):
            raise InvalidArgument(
                f"There is no option {unknown[0]!r} here. There are: {', '.join(sorted(known))}."
            )
        timeout = _seconds("timeout", options.get("timeout", 30))
        verify = options.get("verify", True)
        if not isinstance(verify, bool):
            raise InvalidArgument("The option verify must be true or false. See also ca_file.")
        return cls(
            _headers(options),
            timeout,
            _seconds("connect_timeout", options.get("connect_timeout", min(timeout, 10))),
            optional_text("proxy", options.get("proxy")),
            _path("ca_file", options.get("ca_file")),
            _path("client_cert", options.get("client_cert")),
            verify,
            retry,
        )

    @property
    def identity(self) -> object:
        """The options that may change which bytes a URL gives, or how far they are trusted."""
        return self.headers, self.proxy, self.ca_file, self.client_cert, self.verify


def basic_credentials(user: str, password: str) -> str:
    return "Basic " + b64encode(f"{user}:{password}".encode(errors="replace")).decode()


def _seconds(name: str, value: object) -> float:
    if seconds := non_negative(name, value):
        return seconds
    raise InvalidArgument(f"The option {name} must be more than 0 seconds.")


def _path(name: str, value: object) -> str | None:
    path = optional_text(name, os.fspath(value) if isinstance(value, os.PathLike) else value)
    return os.path.abspath(os.path.expanduser(path)) if path else None


def _headers(options: Mapping[str, object]) -> dict[str, str]:
    given = options.get("headers") or {}
    if not isinstance(given, Mapping):
        raise InvalidArgument("The option headers must map names to values.")
    headers = {str(name).title(): value for name, value in given.items()}
    match options.get("auth"):
        case None:
            pass
        case [str(user), str(password)]:
            headers["Authorization"] = basic_credentials(user, password)
        case _:
            raise InvalidArgument("The option auth must be a pair: a user and a password.")
    if token := optional_text("token", options.get("token")):
        headers["Authorization"] = f"Bearer {token.strip()}"
    for name, value in headers.items():
        if not _HEADER_NAME.fullmatch(name):
            raise InvalidArgument("The option headers has a name that no header can have.")
        if _OURS.fullmatch(name):
            raise InvalidArgument(f"The header {name} cannot be set: reading depends on it.")
        if not isinstance(value, str) or not _HEADER_VALUE.fullmatch(value):
            raise InvalidArgument(f"The value for the header {name} must be one line of ASCII.")
    return headers
