"""Which backend serves a scheme. Backends are imported only when a URI asks for them."""

import threading
from collections.abc import Iterable, Mapping
from typing import Any

from .._backends.base import Backend
from .._backends.local.backend import LocalBackend
from .._cache.block_cache import BlockCache
from .._paths.addresses import Address, KeyAddress, LocalAddress, WebAddress, redact, split_scheme
from .._paths.root import Origin
from .._support.errors import InvalidArgument, UnknownScheme
from .._support.fork import reset_after_fork

LOCAL = ("", "file", "local")
WEB = ("http", "https")
OWN = (*LOCAL, *WEB, "hf")
BUNDLED = {
    **dict.fromkeys(["s3", "s3a"], ("s3fs", "S3FileSystem", "s3")),
    **dict.fromkeys(["gs", "gcs"], ("gcsfs", "GCSFileSystem", "gcs")),
    **dict.fromkeys(["az", "abfs", "abfss"], ("adlfs", "AzureBlobFileSystem", "azure")),
    **dict.fromkeys(["sftp", "ssh"], ("fsspec.implementations.sftp", "SFTPFileSystem", "sftp")),
}
"""The module and class behind each scheme that one of our extras installs, and that extra."""
RESERVED = frozenset([*OWN, *BUNDLED, "memory", "ftp", "hdfs", "smb", "zip", "tar"]) - {""}
"""Never the name of a mount. fsspec's rarer names, such as `data`, may be."""
MOUNT_OPTIONS = ("auto_mkdir", "follow_symlinks")
"""Options that mean the same on all storage, and that no backend sees."""

_MAX_BACKENDS = 64


class NoBackend(UnknownScheme):
    """Left to the registry to explain, as it knows which schemes there are."""


def scheme_name(text: str) -> str:
    return text.lower().removesuffix("://")


def taken(scheme: str) -> InvalidArgument:
    return InvalidArgument(f"The scheme {scheme}:// is taken. Choose another name.")


def did_you_mean(word: str, known: Iterable[str], suffix: str = "") -> str:
    from difflib import get_close_matches

    near = get_close_matches(word, sorted(known), 1)
    return f" Did you mean {near[0]}{suffix}?" if near else ""


def unknown_scheme(uri: str, known: Iterable[str], lead: str) -> UnknownScheme:
    scheme, names = split_scheme(uri)[0], sorted(known)
    return UnknownScheme(
        f"{redact(uri)}: unknown scheme {scheme!r}.{did_you_mean(scheme, names, '://')} "
        f"{lead}: {', '.join(f'{name}://' for name in names) or 'none'}."
    )


def snapshot(value: Any) -> Any:
    """A copy of nested options that later edits by the caller cannot reach."""
    if isinstance(value, Mapping):
        return {key: snapshot(item) for key, item in value.items()}
    return [snapshot(item) for item in value] if isinstance(value, list) else value


class Backends:
    """Makes backends and keeps the recent ones, whose connections and cached blocks are reused.

    A backend serves one mount with one set of options, so different credentials share nothing.
    """

    def __init__(self, cache: BlockCache) -> None:
        self._cache = cache
        self._lock = threading.Lock()  # Guards _recent.
        # Options need not be hashable, so they are compared one by one. Coldest first.
        self._recent: list[tuple[object, Backend]] = []
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    def connect(self, origin: Origin) -> tuple[Backend, Address]:
        """The backend for a target, and its way of naming paths. Storage is not contacted."""
        target = origin.target
        scheme, rest = split_scheme(target)
        options = {key: item for key, item in origin.options.items() if key not in MOUNT_OPTIONS}
        if scheme in LOCAL:
            return self._shared(origin, LocalBackend), LocalAddress(target)
        if scheme in WEB:
            from .._backends.http.backend import HttpBackend

            return self._shared(origin, HttpBackend, self._cache, **options), WebAddress(target)
        if scheme == "hf":
            from .._backends.hub.backend import HubBackend

            backend = self._shared(origin, HubBackend, self._cache, **options)
            return backend, KeyAddress(target, rest.lstrip("/"))
        return self._connect_fsspec(origin, options)

    def _connect_fsspec(self, origin: Origin, options: dict[str, Any]) -> tuple[Backend, Address]:
        from .._backends.fsspec.client import unreachable_name
        from .plugins import backend_for

        target = origin.target
        scheme, rest = split_scheme(target)
        url = f"{origin.mount}://" if origin.mount else redact(target)
        kind, filesystem = backend_for(scheme, origin.filesystem)
        # A class that was registered under a name of the user's choice knows only its own.
        protocols = (
            [filesystem.protocol] if isinstance(filesystem.protocol, str) else filesystem.protocol
        )
        spelled = f"{scheme if scheme in protocols else protocols[0]}://{rest}"
        try:
            from_url = filesystem._get_kwargs_from_urls(spelled)
            key = filesystem._strip_protocol(spelled) or filesystem._strip_protocol(f"{spelled}/")
            # A subclass with a scheme of its own may inherit a method that strips only the old one.
            if key.rstrip("/") == spelled.rstrip("/"):
                key = filesystem._strip_protocol(rest) or filesystem.root_marker
        except Exception as error:
            raise InvalidArgument(f"{url}: is not a valid URL ({type(error).__name__}).") from None
        for mark in "#\t\r\n":
            if key.count(mark) < rest.partition("/")[2].count(mark):
                raise unreachable_name(url, mark)
        names_host = bool(from_url.keys() - {"version_aware"})
        arguments = (self._cache, filesystem, origin.mount is not None, {**from_url, **options})
        return self._shared(origin, kind, *arguments), KeyAddress(
            target, key, names_host=names_host
        )

    def flush(self) -> None:
        with self._lock:
            backends = [backend for _, backend in self._recent]
        for backend in backends:
            backend.flush()

    def _shared(self, origin: Origin, kind: Any, /, *arguments: Any, **options: Any) -> Backend:
        key = (origin.mount, kind, arguments, options)
        with self._lock:
            for position, (other, backend) in enumerate(self._recent):
                if other == key:
                    self._recent.append(self._recent.pop(position))
                    return backend
            made: Backend = kind(*arguments, **options)
            self._recent = [*self._recent[1 - _MAX_BACKENDS :], (key, made)]
            return made
