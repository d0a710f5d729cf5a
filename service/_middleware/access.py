"""Checks who may ask, by the Host header, bearer tokens and the size of the query."""

import hashlib
import hmac
import re
from collections.abc import Awaitable
from functools import lru_cache

from pydantic import SecretStr
from starlette.types import ASGIApp, Receive, Scope, Send

from ...fs import limits
from .._support.problems import Problem
from .._support.replies import header
from .._support.settings import Settings, is_loopback

_CHALLENGE = {"WWW-Authenticate": 'Bearer realm="ckptlens"'}
_split_host = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::[0-9]*)?", re.ASCII).fullmatch


def own_path(scope: Scope) -> str:
    """Return the request's path without the prefix under which the application is embedded."""
    path: str = scope["path"]
    prefix = scope.get("root_path", "")
    return path[len(prefix) :] if path.startswith(f"{prefix}/") else path


def _has_token(scope: Scope, token: SecretStr | None) -> bool:
    """Tell whether a request has this token. Comparing digests hides even its length."""
    if token is None:
        return False
    scheme, _, given = header(scope, b"authorization").partition(" ")
    texts = (given.strip(), token.get_secret_value())
    digests = [hashlib.sha256(text.encode()).digest() for text in texts]
    return hmac.compare_digest(*digests) and scheme.lower() == "bearer"


def require_admin(scope: Scope, settings: Settings) -> None:
    if settings.admin_token is None:
        detail = "Mounts cannot be changed, because CKPTLENS_ADMIN_TOKEN is not set."
        raise Problem(403, "admin_only", detail)
    if _has_token(scope, settings.admin_token):
        return
    if _has_token(scope, settings.token):
        raise Problem(403, "admin_only", "Changing mounts takes the admin token.")
    raise _unauthorized("the admin token")


def _unauthorized(wanted: str) -> Problem:
    detail = f"Send {wanted} in the header `Authorization: Bearer <token>`."
    return Problem(401, "unauthorized", detail, _CHALLENGE)


class AccessControl:
    """Refuses what may not be answered. The page, the schema and /healthz need no token."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._settings = settings
        self._allowed_hosts = {name.lower() for name in settings.allowed_hosts}
        self._is_private = settings.token is None or is_loopback(settings.host)
        self._knows_host = lru_cache(maxsize=64)(self._check_host)

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        if problem := self._objection(scope):
            raise problem
        return self._app(scope, receive, send)

    def _objection(self, scope: Scope) -> Problem | None:
        if not self._knows_host(header(scope, b"host"), (scope.get("server") or [""])[0]):
            detail = "The Host header names another server. The setting allowed_hosts can allow it."
            return Problem(400, "host_not_allowed", detail)
        token = self._settings.token
        if token and not (
            _has_token(scope, token)
            or _has_token(scope, self._settings.admin_token)
            or _is_public(own_path(scope))
        ):
            return _unauthorized("the token")
        if (size := len(scope["query_string"])) > limits.request_bytes:
            error = limits.exceeded("request_bytes", f"The query has {size:,} bytes")
            return Problem(414, error.code, str(error))
        return None

    def _check_host(self, host: str, reached: str) -> bool:
        """Check the Host header, since any page can point its own name at 127.0.0.1."""
        if not (self._allowed_hosts or (self._is_private and is_loopback(reached))):
            return True
        match = _split_host(host.lower())
        name = (match[1] or match[2]) if match else "?"
        return (
            is_loopback(name)
            or not self._allowed_hosts.isdisjoint((name, "*"))
            or (name == reached and not re.search("[g-z]", name))  # As health probes do.
        )


def _is_public(path: str) -> bool:
    return path in ("/", "/docs", "/openapi.json", "/healthz") or path.startswith("/static/")
