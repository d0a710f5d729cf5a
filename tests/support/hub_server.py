"""A loopback stand-in for the Hugging Face Hub, with its CDN on another origin.

    with serve_hub(tmp_path) as hub:
        hub.commit("org/model", {"model.safetensors": data})     # Moves `main`.
        registry.mount("models", "hf://org/model", endpoint=hub.url)

Both `hub` and `hub.cdn` are `FolderServer`s, with their logs and faults.
"""

import hashlib
import json
import os
import re
from contextlib import contextmanager
from urllib.parse import parse_qsl, quote, unquote, urlencode

from support.http_server import FolderServer, Reply, file_reply

_REPO = r"(?P<repo>(?:(?:datasets|kernels)/)?[^/]+(?:/[^/]+)?)"
_DOWNLOAD = re.compile(rf"/{_REPO}/(?P<route>resolve)/(?P<revision>[^/]+)/(?P<file>[^?]+)")
_API = re.compile(
    rf"/api/(?:models/)?{_REPO}/(?P<route>tree|revision)/(?P<revision>[^/?]+)"
    r"/?(?P<file>[^?]*)(?:\?cursor=(?P<cursor>\d+))?"
)
_BUCKET = re.compile(
    r"(?:/api)?/(?P<repo>buckets/[^/]+/[^/]+)/(?P<route>tree|resolve)/?(?P<file>[^?]*)"
    r"(?:\?recursive=false)?"
)
_LARGE = 1000


def _error(status, code, headers=None):
    return Reply(status, {"X-Error-Code": code, **(headers or {})})


class Cdn(FolderServer):
    epoch = 0
    """Addresses that were signed in an earlier one have expired."""
    binds_range = False
    """Whether an address is good only for the Range that it was asked for with, as on Xet."""

    def sign(self, path, request):
        bound = request.headers["Range"] if self.binds_range else None
        query = {"Signature": "a/b", "Epoch": self.epoch, "Range": bound or ""}
        return f"{self.url}/{quote(path)}?{urlencode(query)}"

    def route(self, request):
        query = dict(parse_qsl(request.target.partition("?")[2]))
        asked = request.headers["Range"]
        if query and (query["Epoch"], query.get("Range", asked)) != (str(self.epoch), asked):
            return Reply(403, body=b"Auth failed: invalid range")
        return super().route(request)


class HubServer(FolderServer):
    def __init__(self, root, cdn):
        super().__init__(root)
        self.cdn = cdn
        self.revisions = {}
        self.gates = {}
        """The token that opens each gated repository."""
        self.page_size = 1000
        self.can_list = True
        self._digests = {}

    def commit(self, repo, files, branch="main", hashed_by=hashlib.sha1):
        """Add a commit. A repository named `buckets/owner/name` shows only its latest."""
        commit = hashed_by(repr((repo, files)).encode()).hexdigest()
        for name, data in files.items():
            path = self.root / commit / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
            if len(data) >= _LARGE:
                self._digests[path] = hashlib.sha256(data).hexdigest()
        self.revisions.setdefault(repo, {}).update({branch: commit, commit: commit})
        return commit

    def download(self, repo, cache, names, branch="main"):
        """Put these files into `cache` as `huggingface_hub` does, and return their snapshot."""
        commit = self.revisions[repo][branch]
        top = cache / f"models/{repo}".replace("/", "--")
        for name in names:
            data = (self.root / commit / name).read_bytes()
            blob = (
                top
                / "blobs"
                / (hashlib.sha256 if data[_LARGE:] else hashlib.sha1)(data).hexdigest()
            )
            link = top / "snapshots" / commit / name
            for path in blob, link, top / "refs" / branch:
                path.parent.mkdir(parents=True, exist_ok=True)
            blob.write_bytes(data)
            link.symlink_to(os.path.relpath(blob, link.parent))
        (top / "refs" / branch).write_text(commit)
        return top / "snapshots" / commit

    def route(self, request):
        target = request.target.removesuffix("?download=true")
        match = _BUCKET.fullmatch(target) or _API.fullmatch(target) or _DOWNLOAD.fullmatch(target)
        if not match or (match["route"] == "tree" and not self.can_list):
            return Reply(404)
        repo, file = match["repo"], unquote(match["file"])
        authorization = request.headers["Authorization"]
        if repo not in self.revisions:
            return _error(404, "RepoNotFound") if authorization else Reply(401)
        found = match.groupdict()
        commit = self.revisions[repo].get(unquote(found.get("revision", "main")))
        if commit is None:
            return _error(404, "RevisionNotFound")
        if match["route"] == "revision":
            return Reply(200, body=json.dumps({"sha": commit}).encode())
        if match["route"] == "tree":
            return self._tree(request, commit, file, int(found.get("cursor") or 0))
        if repo in self.gates and authorization != f"Bearer {self.gates[repo]}":
            return _error(403 if authorization else 401, "GatedRepo")
        path = self.root / commit / file
        pin = {"X-Repo-Commit": commit} if "revision" in found else {}
        if not path.is_file():
            return _error(404, "EntryNotFound", pin)
        if path.stat().st_size >= _LARGE:
            signed = self.cdn.sign(f"{commit}/{file}", request)
            return Reply(
                302, {"Location": signed, "X-Linked-Etag": f'"{self._digests.get(path)}"', **pin}
            )
        reply = file_reply(path, request)
        reply.headers.update(pin)
        return reply

    def _tree(self, request, commit, folder, cursor):
        top = self.root / commit
        if not (top / folder).is_dir():
            return _error(404, "EntryNotFound")
        entries = [
            {
                "type": "directory" if path.is_dir() else "file",
                "path": path.relative_to(top).as_posix(),
                "size": path.stat().st_size,
                **({"lfs": {"oid": self._digests[path]}} if path in self._digests else {}),
            }
            for path in sorted((top / folder).iterdir())
        ]
        end = cursor + self.page_size
        reply = Reply(200, body=json.dumps(entries[cursor:end]).encode())
        if end < len(entries):
            following = f"{self.url}{request.target.partition('?')[0]}?cursor={end}"
            reply.headers["Link"] = f'<{following}>; rel="next"'
        return reply


@contextmanager
def serve_hub(root):
    with Cdn(root) as cdn, HubServer(root, cdn) as hub:
        yield hub
