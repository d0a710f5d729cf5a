"""The Google Cloud Storage backend. It makes its own GETs, to see which generation they bring.

A read names the generation that was opened, and so needs no second look. An object that is stored
with `Content-Encoding: gzip` is served unpacked and whole, whatever Range says, and its listed size
is that of the packed bytes. It is downloaded once.
"""

import os
import shutil
import tempfile
from functools import partial
from typing import IO, Any

from fsspec.callbacks import Callback

from ..._support.errors import NotFound, file_changed
from ..._support.expiring_lru import ExpiringLRU
from ..._support.retry import TransientError
from ..blob import Blob
from ..download import MAX_DOWNLOADS, Check, Download
from .backend import PART_BYTES
from .client import while_wanted
from .info import Details, version
from .object_store import ObjectStoreBackend

_TRANSCODED = "it is stored with Content-Encoding: gzip"


class _DownloadedBlob(Blob):
    def __init__(self, url: str, signature: str, download: Download) -> None:
        super().__init__(url, download.size, signature, is_local=True)
        self._download = download

    def _read_into(self, offset: int, view: memoryview) -> None:
        self._download.read_into(offset, view)


class GcsBackend(ObjectStoreBackend):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._downloads: ExpiringLRU[tuple[str, str], Download] = ExpiringLRU(None, MAX_DOWNLOADS)

    def flush(self) -> None:
        super().flush()
        self._downloads.clear()

    def fetch(self, path: str, url: str, opened: Details, offset: int, view: memoryview) -> None:
        # An object in a zonal bucket is read by gRPC, and can grow within one generation.
        if not opened.get("generation") or opened.get("storageClass") == "RAPID":
            return super().fetch(path, url, opened, offset, view)
        for start in range(0, len(view), PART_BYTES):
            self._get(path, url, opened, offset + start, view[start : start + PART_BYTES])
        return None

    def _blob(self, path: str, url: str, header_hint: int, details: Details) -> Blob:
        if str(details.get("contentEncoding")).lower() != "gzip":
            return super()._blob(path, url, header_hint, details)
        fetch = partial(self._download, path, url, details)
        download = self._downloads.get_or_compute(
            (path, version(details)), partial(Download, url, _TRANSCODED, fetch)
        )
        return _DownloadedBlob(url, f"{download.size}-{version(details)}", download)

    def _download(
        self, path: str, url: str, opened: Details, file: IO[bytes], check: Check
    ) -> None:
        def get(fs: Any, name: str) -> None:
            # In one piece, and with no check of a digest, which is that of the packed bytes.
            how = {"concurrency": 1, "consistency": "none", "generation": opened.get("generation")}
            fs.get_file(path, name, callback=progress, **how)

        progress = Callback(hooks={"limit": lambda _, total: check(total)})
        with tempfile.TemporaryDirectory(prefix="ckptlens-") as folder:
            name = os.path.join(folder, "object")
            try:
                self._client.call(path, url, lambda fs: get(fs, name))
            finally:
                self.remote.traffic.count(nbytes=progress.value)
                check(progress.value)  # What passed through gcsfs has been reworded.
            self._require_version(path, url, opened)
            with open(name, "rb") as saved:
                shutil.copyfileobj(saved, file)

    def _get(self, path: str, url: str, opened: Details, offset: int, view: memoryview) -> None:
        generation, span = str(opened["generation"]), f"{offset}-{offset + len(view) - 1}"
        with self._client.attempt(url) as fs:
            address = fs.url(path, generation=generation)
            get = fs._call("GET", address, headers={"Range": f"bytes={span}"})
            headers, data = while_wanted(fs, get)
        self.remote.traffic.count(nbytes=len(data))
        if "x-goog-generation" not in headers:  # An emulator, which may ignore `generation`.
            self._require_version(path, url, opened)
        elif headers["x-goog-generation"] != generation:
            raise file_changed(url)
        whole = f"bytes 0-{opened['size'] - 1}/{opened['size']}"
        sent = headers.get("Content-Range", whole), len(data)
        if sent != (f"bytes {span}/{opened['size']}", len(view)):
            raise TransientError(
                f"{url}: storage sent other bytes than {span}, which were asked for.", max_retries=1
            )
        view[:] = data

    def _require_version(self, path: str, url: str, opened: Details) -> None:
        try:
            with self._client.attempt(url) as fs:
                now = fs.info(path, generation=opened.get("generation"))  # Which spares a listing.
        except NotFound:
            raise file_changed(url) from None
        if version(now) != version(opened):
            raise file_changed(url)
