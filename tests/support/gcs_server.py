"""A loopback stand-in for reads of Google Cloud Storage, in the ways that its emulator differs.

It honours `generation`, names the generation that it sends, and unpacks gzip as it serves it.
"""

import gzip
import json
import re
from itertools import count
from urllib.parse import parse_qsl

from support.http_server import FolderServer, Reply

_ROUTE = re.compile(r"(?P<media>/download)?/storage/v1/b/bkt/o/?(?P<key>.*)")


class GcsServer(FolderServer):
    """Serves the bucket `bkt`."""

    def __init__(self):
        super().__init__(".")
        self.options = {"token": "anon", "project": "test", "endpoint_url": self.url}
        self._objects = {}
        self._generations = count(1)

    def put(self, key, data, **fields):
        generation = str(next(self._generations))
        record = {"name": key, "bucket": "bkt", "size": len(data), "generation": generation}
        self._objects[key] = {**record, "etag": f"e{generation}", **fields}, data

    def route(self, request):
        match, query = _ROUTE.fullmatch(request.path), request.target.partition("?")[2]
        query = dict(parse_qsl(query))
        if match and not match["key"]:
            keys = [key for key in self._objects if key.startswith(query.get("prefix", ""))]
            return self._json({"items": [self._objects[key][0] for key in keys]})
        record, data = self._objects.get(match and match["key"], (None, None))
        if not record or query.get("generation", record["generation"]) != record["generation"]:
            return Reply(404)
        if request.method == "DELETE":
            del self._objects[match["key"]]
            return Reply(204)
        if not match["media"]:
            return self._json(record)
        headers = {"x-goog-generation": record["generation"]}
        if record.get("contentEncoding") == "gzip":
            if "gzip" in request.headers.get("Accept-Encoding", ""):
                return Reply(200, headers | {"Content-Encoding": "gzip"}, data)
            return Reply(200, headers, gzip.decompress(data), framing="chunked")
        if not request.range:
            return Reply(200, headers, data)
        start, end = request.range[0], min(request.range[1], len(data))
        headers["Content-Range"] = f"bytes {start}-{end - 1}/{len(data)}"
        return Reply(206, headers, data[start:end])

    def _json(self, document):
        return Reply(200, {"Content-Type": "application/json"}, json.dumps(document).encode())
