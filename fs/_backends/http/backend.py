"""Opens and reads files by range requests, trusting no reply until it has been checked.

Opening is one GET of the first 64 KiB, which tells the size and the version and holds most headers.
If the cache knows a version, a HEAD or a conditional GET confirms it without a body.
Every later reply must name the same size and version, or the read raises `FileChanged`.
"""

from ..._cache.block_cache import BlockCache
from ..._cache.file_version import FileVersion
from ..._support.errors import FileChanged, InvalidArgument, IsAFolder, StorageError
from ..._support.expiring_lru import ExpiringLRU
from ..._support.retry import TransientError
from ..base import Backend, FileInfo
from ..blob import Blob
from ..download import MAX_DOWNLOADS, Download
from ..remote import HEAD_BYTES, Remote, RemoteBlob
from .address import Address, Origin
from .client import HttpClient, Reply
from .options import HttpOptions
from .shortcut import Shortcut
from .version import Validators, check_not_compressed, place_of, read_span, span_of

_MAX_ORIGINS = 256
_NO_HEAD = {400, 403, 405, 501}


def _range(start: int, end: int) -> dict[str, str]:
    return {"Range": f"bytes={start}-{end - 1}"}


def _stays_a_file(reply: Reply, destination: Address) -> bool:
    return destination.path != f"{reply.address.path}/"


def _downloaded(reply: Reply) -> Download:
    check_not_compressed(reply)
    return Download(
        reply.url, "the server ignores Range", lambda file, check: reply.copy_to(file.write, check)
    )


def parse_address(path: str, url: str) -> Address:
    if address := Address.parse(path):
        return address
    raise InvalidArgument(f"{url}: is not a valid URL. Check its host and port.")


class HttpBackend(Backend):
    """The backend for HTTP servers. A `path` is a quoted URL, sent as it is, and may be secret."""

    remote: Remote

    def __init__(self, remote: Remote, client: HttpClient) -> None:
        self.remote = remote
        self.client = client
        self.downloads: ExpiringLRU[FileVersion, Download] = ExpiringLRU(None, MAX_DOWNLOADS)
        self.without_head: ExpiringLRU[Origin, bool] = ExpiringLRU(None, _MAX_ORIGINS)

    @classmethod
    def from_options(cls, cache: BlockCache, /, **options: object) -> "HttpBackend":
        parsed = HttpOptions.parse(options)
        remote = Remote(cache, ("http", parsed.identity), parsed.retry)
        return cls(remote, HttpClient(parsed, remote.traffic))

    def open(self, path: str, url: str, header_hint: int = 0, *, immutable: bool = False) -> Blob:
        """Open a file. `immutable` promises that its bytes never change, as in a commit."""
        return self.remote.call(_Opening(self, path, url, header_hint, immutable).attempt)

    def stat(self, path: str, url: str) -> FileInfo:
        try:
            return self.remote.call(_Opening(self, path, url).describe)
        except IsAFolder:
            return FileInfo("", True, 0)

    def children(self, path: str, url: str) -> None:
        """Return None: index pages follow no format, and may leave files out."""

    def flush(self) -> None:
        self.downloads.clear()
        self.client.pool.close_idle()


class _Opening:
    """The state of one call of `open` or `stat`, kept across its attempts."""

    def __init__(
        self,
        backend: HttpBackend,
        path: str,
        url: str,
        header_hint: int = 0,
        immutable: bool = False,
    ) -> None:
        self.backend = backend
        self.path = path
        self.url = url
        self.home = parse_address(path, url)
        self.immutable = immutable
        self._head_bytes = backend.remote.head_bytes(header_hint)
        self._unconfirmed_size: int | None = None

    def attempt(self) -> Blob:
        known = self.backend.remote.known_version(self.path)
        if known is None:
            return self._get()
        validators = Validators.from_signature(known.signature)
        if self.immutable:
            return HttpBlob(self, None, known.size, validators, reusable=True)
        if self._is_worth_a_head(validators):
            with self._request("HEAD", {}) as reply:
                said = reply.status, reply.header("Content-Length"), Validators.of(reply)
            if said == (200, str(known.size), validators):
                return HttpBlob(self, reply.address, known.size, validators, reusable=True)
            if reply.status in _NO_HEAD:
                self.backend.without_head.put(self.home.origin, True)
        return self._get_unless_known(known, validators)

    def _is_worth_a_head(self, known: Validators) -> bool:
        """Return whether to confirm a known version by HEAD and not by a conditional GET.

        Simple servers send an ETag but ignore If-None-Match. Those that sign URLs honour it.
        """
        may_be_signed = "?" in self.home.target or known.place != place_of(self.home)
        return not (
            self.backend.without_head.get(self.home.origin) or (known.etag and may_be_signed)
        )

    def describe(self) -> FileInfo:
        # Not HEAD: servers refuse it or say 0 to it, and a URL signed for GET is not valid for it.
        with self._request("GET", _range(0, 1)) as reply:
            if reply.status == 206:
                size = span_of(reply, 0).size
            elif reply.status == 200:
                size = reply.length
            else:
                size = self._size_if_empty(reply)
        if size is None:
            size = self.attempt().size
        return FileInfo("", False, size, Validators.of(reply).modified)

    def _request(self, method: str, headers: dict[str, str]) -> Reply:
        reply = self.backend.client.request(
            method, self.home, self.url, headers, follow=_stays_a_file
        )
        # Where a folder has no index page, nginx and Apache answer 403.
        has_index = reply.status == 403 or (reply.status in (200, 206) and reply.is_web_page)
        if reply.is_redirect or (self.home.path.endswith("/") and has_index):
            with reply:
                raise IsAFolder(f"{self.url}: is a folder.")
        return reply

    def _get(self) -> Blob:
        with self._request("GET", _range(0, self._head_bytes)) as reply:
            return self._from_reply(reply)

    def _from_reply(self, reply: Reply) -> Blob:
        if reply.status == 206:
            return self._from_part(reply)
        if reply.status == 200:
            return self._from_whole(reply)
        return self._blob(reply, self._size_if_empty(reply))

    def _get_unless_known(self, known: FileVersion, before: Validators) -> Blob:
        # Not If-Modified-Since, which takes a file that was rolled back for an unchanged one.
        condition = {"If-None-Match": before.etag} if before.etag else {}
        with self._request("GET", _range(0, 1) | condition) as reply:
            now = Validators.of(reply)
            if reply.status == 304 and condition:
                is_same = now.place == before.place and before.confirmed_by(now) is not False
            elif reply.status == 206:
                is_same = (span_of(reply, 0).size, now) == (known.size, before)
            elif (reply.status, reply.length, now) == (200, known.size, before):
                is_same = True  # Range is ignored, but the download can wait until it is needed.
            else:
                return self._from_reply(reply)
        if is_same:
            return HttpBlob(self, reply.address, known.size, before, reusable=True)
        return self._get()

    def _size_if_empty(self, reply: Reply) -> int:
        """Return 0 if the reply says that the file has no first byte, or else raise its error."""
        said = reply.header("Content-Range") or "bytes */0"
        if reply.status == 416 and said.endswith("/0"):
            return 0
        raise self.backend.client.error(reply)

    def _from_part(self, reply: Reply) -> Blob:
        span = span_of(reply, 0)
        head = memoryview(bytearray(self._head_bytes))
        head = head[: read_span(reply, span, head)]
        size = self._ask_size(reply, span.end) if span.size is None else span.size
        return self._blob(reply, size, bytes(head))

    def _ask_size(self, first: Reply, at_least: int) -> int:
        with self._request("HEAD", {}) as reply:
            if isinstance(error := reply.error(), TransientError):
                raise error
        length = reply.header("Content-Length") or ""
        if reply.status == 200 and length.isdecimal() and at_least <= int(length[:19]) < 10**18:
            if Validators.of(first).confirmed_by(Validators.of(reply)) is False:
                raise TransientError(f"{self.url}: the file keeps changing.")
            return int(length)
        raise StorageError(f"{self.url}: the server does not tell how large the file is.")

    def _from_whole(self, reply: Reply) -> Blob:
        download = _downloaded(reply)
        if reply.length is None and not reply.is_chunked:
            # A body that ends with its connection looks the same whole as cut short.
            earlier, self._unconfirmed_size = self._unconfirmed_size, download.size
            if earlier != download.size:
                raise TransientError(f"{self.url}: the server does not tell where the file ends.")
        head = memoryview(bytearray(min(download.size, HEAD_BYTES)))
        download.read_into(0, head)
        blob = self._blob(reply, download.size, bytes(head))
        blob.keep(download)
        return blob

    def _blob(self, reply: Reply, size: int, head: bytes = b"") -> "HttpBlob":
        if self.immutable:
            # Nothing will be asked again, so a proxy's login page must not be taken for the file.
            validators, reusable = Validators(place=place_of(self.home)), not reply.is_web_page
        else:
            validators = Validators.of(reply)
            reusable = validators.outlast(reply)
        return HttpBlob(self, reply.address, size, validators, reusable=reusable, head=head)


class HttpBlob(RemoteBlob):
    def __init__(
        self,
        opening: _Opening,
        address: Address | None,
        size: int,
        validators: Validators,
        *,
        reusable: bool,
        head: bytes = b"",
    ) -> None:
        self._backend = backend = opening.backend
        signature = validators.signature(size)
        super().__init__(
            backend.remote, opening.path, opening.url, size, signature, reusable=reusable, head=head
        )
        self._validators = validators
        self._shortcut = Shortcut(backend.client, opening.home, opening.url, address)
        self._download = backend.downloads.get(self._version)

    def keep(self, download: Download) -> None:
        """Read from `download` from now on."""
        self._download = download
        if self._version.reusable and download.size > HEAD_BYTES:
            self._backend.downloads.put(self._version, download)

    def _fetch(self, offset: int, view: memoryview) -> int:
        if self._download is None:
            with self._shortcut.get(_range(offset, offset + len(view))) as reply:
                if reply.status == 206:
                    span = span_of(reply, offset)
                    self._check_version(reply, span.size)
                    self._shortcut.led_to(reply)
                    return read_span(reply, span, view)
                if reply.status in (404, 410, 416):
                    raise self._changed()
                if reply.status != 200:
                    raise self._backend.client.error(reply)
                self._check_version(reply, reply.length)
                self._download = self._backend.downloads.get_or_compute(
                    self._version, lambda: self._download_whole(reply)
                )
        self._download.read_into(offset, view)
        return len(view)

    def _download_whole(self, reply: Reply) -> Download:
        download = _downloaded(reply)
        if download.size != self.size:
            raise TransientError(
                f"{self.url}: the server sent {download.size:,} bytes for a file of {self.size:,}."
            )
        return download

    def _check_version(self, reply: Reply, size: int | None) -> None:
        same = self._validators.confirmed_by(Validators.of(reply))
        if same and size in (None, self.size):
            return
        if reply.status == 200 and reply.is_web_page:
            raise StorageError(
                f"{self.url}: the server sent a web page in place of the file. "
                "A login may have run out."
            )
        if same is None and size in (None, self.size):
            raise TransientError(f"{self.url}: the server did not say which version it sent.")
        raise self._changed()

    def _changed(self) -> FileChanged:
        self._remote.forget(self._version.path)
        return FileChanged(
            f"{self.url}: the file was replaced or removed while it was open. Open it again."
        )
