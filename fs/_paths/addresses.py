"""Turns the names in a path into a backend's path, and into a URL that is fit to show."""

import os
import re
from abc import ABC, abstractmethod

from .._support.errors import InvalidArgument

Parts = tuple[str, ...]

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+._-]*)://(.*)", re.DOTALL)
# A query that holds one of these signs a single object, and spoils a request for any other.
_SIGNS_ONE_FILE = r"(?i)(^|&)(x-amz-signature=|x-goog-signature=|\w+access(key)?id=|sr=b(&|$))"


def split_scheme(uri: str) -> tuple[str, str]:
    """Return the scheme in lower case, which is empty for a plain path, and what follows it."""
    match = _URL.fullmatch(uri)
    return (match[1].lower(), match[2]) if match else ("", uri)


def redact(uri: str) -> str:
    """Return `uri` without the credentials before its host, or its query."""
    if "://" not in uri:
        return uri
    # A password may hold a slash that nobody quoted. It is told from a port by not being a number.
    uri = re.sub(r"(://[^/:@\[?#]*):(?![0-9]*[/?#])[^@]*@", r"\1:@", uri)
    uri = re.sub(r"(?i)(https?://)[^/]*@", r"\1", uri)
    uri = re.sub(r"(://[^/:]*):[^/]*@", r"\1@", uri)
    is_web = split_scheme(uri)[0] in ("http", "https")
    return re.sub(r"(?s)[?#].*" if is_web else r"(?s)\?[^/]*=.*", "", uri)


def resolve_dots(path: str) -> Parts | None:
    """Return the names in `path` with `.` and `..` resolved, or None if it climbs out."""
    parts: list[str] = []
    for name in path.split("/"):
        if name == "..":
            if not parts:
                return None
            parts.pop()
        elif name not in ("", "."):
            parts.append(name)
    return tuple(parts)


class PathMapper(ABC):
    """A mapping from names to a backend's path and a URL, made from the URI that has `parts`."""

    parts: Parts
    names_host = False
    """Whether the URI chose the server, and not only a path on it."""

    @abstractmethod
    def path(self, parts: Parts) -> str: ...

    @abstractmethod
    def url(self, parts: Parts) -> str: ...


def absolute_path(uri: str) -> str:
    """Return the path that a plain path or file:// URL means. One that exists is literal."""
    scheme, path = split_scheme(uri)
    if scheme:
        path = re.sub(r"^localhost(?=/)", "", path) or "/"
        if os.name == "nt":
            path = re.sub(r"^/(?=[A-Za-z]:)", "", path)
        if "%" in path and not os.path.lexists(path):
            from urllib.parse import unquote

            path = unquote(path, errors="surrogateescape")
    if "\0" in path or not path:
        raise InvalidArgument(f"{uri!r} is not a valid path.")
    if path.startswith("~") and not os.path.lexists(path.partition("/")[0]):
        path = os.path.expanduser(path)
    # After a symbolic link, `..` is the folder above its target, which only the disk knows.
    climb = re.match(r"(?s)(.*/\.\.)(?:/|$)(.*)", path)
    try:
        if climb:
            path = os.path.realpath(climb[1]) + os.sep + climb[2]
        return re.sub("^/+", "/", os.path.abspath(path))
    except FileNotFoundError:
        raise InvalidArgument(f"{uri}: is relative, and the working folder is gone.") from None


class LocalMapper(PathMapper):
    def __init__(self, uri: str) -> None:
        drive, path = os.path.splitdrive(absolute_path(uri))
        self.parts = tuple(filter(None, path.split(os.sep)))
        self._anchor = drive + os.sep
        is_relative = not (os.path.isabs(uri) or uri.startswith("~") or split_scheme(uri)[0])
        self._working_folder = os.getcwd() if is_relative else None

    def path(self, parts: Parts) -> str:
        return self._anchor + os.sep.join(parts)

    def url(self, parts: Parts) -> str:
        path = self.path(parts)
        return os.path.relpath(path, self._working_folder) if self._working_folder else path


class WebMapper(PathMapper):
    """A mapper to HTTP URLs. The given one keeps its spelling, which a signature may cover."""

    names_host = True

    def __init__(self, uri: str) -> None:
        from urllib.parse import unquote

        match = re.fullmatch(r"(?s)(\w+://[^/?#]+)([^?#]*)(?:\?([^#]*))?(?:#.*)?", uri)
        if not match:
            raise InvalidArgument(f"{redact(uri)}: the URL names no host.")
        self._given = uri.partition("#")[0]
        self._server, path, query = match.groups("")
        self._spellings = path.rstrip("/").split("/")[1:]
        self.parts = tuple(unquote(part, errors="surrogateescape") for part in self._spellings)
        self._shared_query = f"?{query}" if query and not re.search(_SIGNS_ONE_FILE, query) else ""

    def path(self, parts: Parts) -> str:
        if parts == self.parts:
            return self._given
        from urllib.parse import quote

        spellings = [
            self._spellings[depth]
            if parts[: depth + 1] == self.parts[: depth + 1]
            else quote(part.encode(errors="surrogatepass"), safe="")
            for depth, part in enumerate(parts)
        ]
        return f"{self._server}/{'/'.join(spellings)}{self._shared_query}"

    def url(self, parts: Parts) -> str:
        return redact(self.path(parts))


class KeyMapper(PathMapper):
    """A mapper to names joined by slashes, for fsspec and the Hub. `key` is the backend's path."""

    def __init__(self, uri: str, key: str, *, names_host: bool = False) -> None:
        scheme, rest = split_scheme(redact(uri))
        parts = resolve_dots(key)
        if parts is None:
            raise InvalidArgument(f"{redact(uri)}: `..` leads above the top of the storage.")
        self.parts = parts
        self.names_host = names_host
        self._anchor = "/" if key.startswith("/") else ""
        self._prefix = f"{scheme}://"
        self._parts_in_prefix = 0
        if names_host:
            host, _, path = rest.partition("/")
            self._prefix += f"{host}/"
            # Azure's `container@account` is both a host and the first part of the key.
            self._parts_in_prefix = max(len(parts) - len(resolve_dots(path) or ()), 0)

    def path(self, parts: Parts) -> str:
        return self._anchor + "/".join(parts)

    def url(self, parts: Parts) -> str:
        return redact(self._prefix + "/".join(parts[self._parts_in_prefix :]))
