"""The S3 backend. It makes its own GETs, as s3fs's `cat_file` cannot pin or name a version.

Opening is one GET of the file's head, or one HEAD if the cache knows a version. Later reads carry
If-Match, and so need no second look.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from fsspec.asyn import sync

from ..._cache.block_cache import BlockCache
from ..._scheduler.io_profile import REMOTE_IO
from ..._scheduler.job import Cancelled
from ..._support.errors import FileChanged, NotFound, file_changed
from ..._support.retry import TransientError
from ..blob import Blob
from .backend import GenericBlob, discard
from .client import while_wanted
from .info import Details
from .object_store import ObjectStoreBackend

_FIRST_PART_BYTES = 16 << 20
_MAX_PARTS = 10_000
_COPY_PART_BYTES = 50 << 20
"""The size of the parts in which s3fs copies, however many that makes."""


def _request(fs: Any, path: str, span: str, **condition: str) -> Any:
    bucket, key, version = fs.split_path(path)
    request = {"Bucket": bucket, "Key": key, "Range": f"bytes={span}", **condition}
    if version:
        request["VersionId"] = version
    return fs.call_s3("get_object", **request, **fs.req_kw)


class S3Backend(ObjectStoreBackend):
    def __init__(
        self, cache: BlockCache, filesystem: Any, is_mounted: bool, options: Mapping[str, Any]
    ) -> None:
        # botocore's ten connections would hold back parallel reads.
        config = {
            "max_pool_connections": 2 * REMOTE_IO.bulk_width,
            **(options.get("config_kwargs") or {}),
        }
        super().__init__(cache, filesystem, is_mounted, {**options, "config_kwargs": config})

    def open(self, path: str, url: str, header_hint: int = 0) -> Blob:
        if self._could_be_file(path) and self.remote.known_version(path) is None:
            # What may be a folder, or is empty (416), is left to the usual way.
            with suppress(NotFound, FileChanged):
                most = self.remote.head_bytes(header_hint)
                found = self._client.call(
                    path,
                    url,
                    lambda fs: sync(
                        fs.loop, self._start, _request(fs, path, f"0-{most - 1}"), path, most
                    ),
                )
                if found:
                    return GenericBlob(self, path, url, header_hint, *found)
        return super().open(path, url, header_hint)

    async def _start(self, reply: Any, path: str, most: int) -> tuple[Details, bytes] | None:
        """Return the version and first bytes of a file, or None if the reply is odd."""
        try:
            span = re.fullmatch(r"bytes 0-([0-9]+)/([0-9]+)", reply.get("ContentRange", ""))
            if not (span and reply.get("ETag")):
                return None
            length = min(int(span[2]), most)
            if not length == int(span[1]) + 1 == reply.get("ContentLength"):
                return None
            head = b""
            with suppress(Exception):  # The usual way can resume a body that is cut.
                head = await reply["Body"].read()
        finally:
            reply["Body"].close()
        self.remote.traffic.count(nbytes=len(head))
        marks = {key: reply.get(key) for key in ("ETag", "VersionId", "LastModified")}
        details = {"name": path, "type": "file", "size": int(span[2]), **marks}
        return (details, head) if len(head) == length else None

    def copy(self, path: str, url: str, new_path: str) -> bool:
        part = -(-self.stat(path, url).size // _MAX_PARTS)
        larger = {"block": part} if part > _COPY_PART_BYTES else {}
        self._change(new_path, url, lambda fs: fs.cp_file(path, new_path, **larger))
        return True

    def _finish(self, upload: Any) -> None:
        if upload.tell() or "x" not in upload.mode:
            upload.close()
        else:  # s3fs would write an empty file without the condition that its name be free.
            discard(upload)
            upload.fs.pipe_file(upload.path, b"", mode="create")

    def _write(self, upload: Any, data: memoryview) -> None:
        # A part is held in memory several times over, and an upload may have only 10,000.
        # So parts start small and grow with the file.
        if not upload.fs.storage_options.keys() & {"default_block_size", "fixed_upload_size"}:
            upload.blocksize = max(_FIRST_PART_BYTES, upload.tell() // 1000)
        upload.write(data)

    def fetch(self, path: str, url: str, opened: Details, offset: int, view: memoryview) -> None:
        if not opened.get("ETag"):
            return super().fetch(path, url, opened, offset, view)
        span = f"{offset}-{offset + len(view) - 1}"
        with self._client.attempt(url) as fs:
            reply = _request(fs, path, span, IfMatch=opened["ETag"])
            try:
                if while_wanted(fs, self._receive(reply, url, opened, span, view)):
                    return None
            except Cancelled:
                fs.loop.call_soon_threadsafe(reply["Body"].close)  # If `_receive` never began.
                raise
        raise file_changed(url)

    async def _receive(
        self, reply: Any, url: str, opened: Details, span: str, view: memoryview
    ) -> bool:
        """Fill `view` from a reply, or return False if that is of another version."""
        body, received = reply["Body"], 0
        try:
            if reply.get("ETag", opened["ETag"]) != opened["ETag"]:
                return False
            whole = f"bytes 0-{opened['size'] - 1}/{opened['size']}"
            sent = (reply.get("ContentRange", whole), reply.get("ContentLength", len(view)))
            if sent != (f"bytes {span}/{opened['size']}", len(view)):
                raise TransientError(
                    f"{url}: storage sent other bytes than {span}, which were asked for.",
                    max_retries=1,
                )
            fault = "the reply ended early"
            try:
                while received < len(view) and (data := await body.read(len(view) - received)):
                    view[received : received + len(data)] = data
                    received += len(data)
                if received == len(view):
                    await body.read(1)  # Seeing the end lets the connection be used again.
                    return True
            except Exception as error:
                if not isinstance(self._client.our_error(error, url, None), TransientError):
                    raise
                fault = type(error).__name__
            raise TransientError(
                f"{url}: got {received:,} of {len(view):,} bytes ({fault}).", received=received
            )
        finally:
            body.close()
            self.remote.traffic.count(nbytes=received)
