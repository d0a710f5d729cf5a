"""The SFTP backend. It checks the host's key unless `host_key_policy` says otherwise."""

import os
import posixpath
import stat
from contextlib import suppress
from typing import Any, BinaryIO

import paramiko
from fsspec.implementations.sftp import SFTPFileSystem

from ..._support.errors import (
    AccessDenied,
    FailedPrecondition,
    InvalidArgument,
    NotAFolder,
    NotFound,
    StorageError,
)
from ..base import FileInfo
from .backend import GenericBackend

_TIMEOUT_SECONDS = 30
_MAX_LINKS = 40


class _RefuseUnknownHost(paramiko.MissingHostKeyPolicy):  # type: ignore[misc]
    def missing_host_key(self, client: object, hostname: str, key: Any) -> None:
        raise AccessDenied(
            f"the server's key ({key.fingerprint}) is not in known_hosts. Connect once with ssh, "
            "or name a file with the option known_hosts."
        )


_POLICIES = {
    "reject": _RefuseUnknownHost,
    "warning": paramiko.WarningPolicy,
    "auto_add": paramiko.AutoAddPolicy,
}


class CheckedSFTPFileSystem(SFTPFileSystem):  # type: ignore[misc]
    """fsspec's SFTP filesystem with a check of known_hosts. fsspec's own accepts any key."""

    def __init__(
        self,
        host: str,
        known_hosts: str | None = None,
        host_key_policy: str = "reject",
        use_listings_cache: bool = False,
        **options: Any,
    ) -> None:
        if host_key_policy not in _POLICIES:
            raise InvalidArgument(f"host_key_policy must be one of: {', '.join(_POLICIES)}.")
        self._known_hosts = known_hosts and os.path.expanduser(known_hosts)
        self._policy = _POLICIES[host_key_policy]()
        super().__init__(host, **{"timeout": _TIMEOUT_SECONDS, **options})

    def _connect(self) -> None:
        self.client = paramiko.SSHClient()
        try:
            self.client.load_system_host_keys(self._known_hosts)
            self.client.set_missing_host_key_policy(self._policy)
            self.client.connect(self.host, **self.ssh_kwargs)
            self.ftp = self.client.open_sftp()
            self.ftp.get_channel().settimeout(self.ssh_kwargs["timeout"])
        except BaseException as error:
            self.client.close()
            if isinstance(error, paramiko.BadHostKeyException):
                raise AccessDenied(
                    "the server's key differs from the one in known_hosts."
                ) from None
            raise

    def __del__(self) -> None:
        with suppress(Exception):  # paramiko's thread would keep the connection open for ever.
            self.client.close()


class SftpBackend(GenericBackend):
    has_links = True
    makes_parents = False
    _module_in_cache_keys = "ckptlens.fs._backends.sftp"

    def children(self, path: str, url: str) -> list[FileInfo]:
        return [
            self._followed(posixpath.join(path, entry.name), url, entry) if entry.is_link else entry
            for entry in super().children(path, url) or ()
        ]

    def real_path(self, path: str, url: str) -> str:
        # Servers differ on REALPATH for a path that does not exist, so links are read one by one.
        real, names, links = "/", path.split("/"), 0
        while names:
            step = posixpath.normpath(posixpath.join(real, names.pop(0)))
            target = self._link_target(step, url) if step != real else None
            if target is None:
                real = step
                continue
            links += 1
            if links > _MAX_LINKS:
                raise FailedPrecondition(f"{url}: its symbolic links form a loop.")
            real, names = "/" if target.startswith("/") else real, target.split("/") + names
        return real

    def is_link(self, path: str, url: str) -> bool:
        return self._link_target(path, url) is not None

    def make_folder(self, path: str, url: str) -> None:
        self._change(path, url, lambda fs: fs.ftp.mkdir(path))

    def make_parents(self, path: str, url: str) -> None:
        """Make folders from the bottom up, as those near the top are often closed to us."""
        try:
            self._require_folder(path, url)
        except NotFound:
            self.make_parents(posixpath.dirname(path), url)
            try:
                self.make_folder(path, url)
            except StorageError:  # All that SFTP says when another thread was first.
                if not self._client.call(path, url, lambda fs: fs.isdir(path)):
                    raise

    def remove_file(self, path: str, url: str) -> None:
        self._change(path, url, lambda fs: fs.ftp.remove(path))

    def rename(self, path: str, url: str, new_path: str) -> bool:
        self._change(new_path, url, lambda fs: self._move(fs, path, new_path))
        self.remote.forget(path)
        return True

    def _read_range(self, fs: Any, path: str, offset: int, length: int) -> Any:
        with fs.ftp.open(path, "rb") as file:
            return b"".join(file.readv([(offset, length)]))  # Sends its requests without waiting.

    def _send(self, fs: Any, spool: BinaryIO, path: str) -> None:
        spool.seek(0)
        fs.ftp.putfo(spool, path)  # Likewise.

    def _followed(self, path: str, url: str, link: FileInfo) -> FileInfo:
        try:
            return self.stat(path, url)._replace(is_link=True)
        except (NotFound, NotAFolder, AccessDenied):
            return link._replace(size=0)

    def _link_target(self, path: str, url: str) -> str | None:
        def read(fs: Any) -> str | None:
            return fs.ftp.readlink(path) if stat.S_ISLNK(fs.ftp.lstat(path).st_mode) else None

        with suppress(NotFound):
            return self._client.call(path, url, read)
        return None
