"""Files on any HTTP server. A path is a whole quoted URL, and is sent as it is."""

from ..._cache.block_cache import BlockCache
from ..base import Backend, FileInfo
from ..blob import Blob
from ..remote import Remote
from .client import HttpClient
from .files import HttpFiles
from .options import HttpOptions


class HttpBackend(Backend):
    def __init__(self, cache: BlockCache, /, **options: object) -> None:
        parsed = HttpOptions.parse(options)
        self.remote = remote = Remote(cache, ("http", parsed.identity), parsed.retry)
        self._files = HttpFiles(remote, HttpClient(parsed, remote.traffic))

    def open(self, path: str, url: str, header_hint: int = 0) -> Blob:
        return self._files.open(path, url, header_hint)

    def stat(self, path: str, url: str) -> FileInfo:
        return self._files.stat(path, url)

    def children(self, path: str, url: str) -> None:
        """Index pages are for people: they follow no format, and may leave files out."""

    def flush(self) -> None:
        self._files.flush()
