"""vault://, a stand-in for an in-house store: files kept in a SQLite database.

    pip install ./examples/filesystem-plugin
    export VAULT_DATABASE=/tmp/vault.db
    ckptlens fs cp model.safetensors vault://prod/model.safetensors
    ckptlens ls vault://prod

Reading takes `info` and `cat_file`, and listing takes `ls`. The rest is for writing.
"""

import io
import os
import sqlite3
import uuid
from contextlib import closing

from fsspec import AbstractFileSystem

_TABLE = "CREATE TABLE IF NOT EXISTS files (path PRIMARY KEY, parent, version, data)"
_DETAILS = "SELECT path, version, length(data) FROM files"  # A folder's data is NULL.


class VaultFileSystem(AbstractFileSystem):
    protocol = "vault"

    def __init__(self, database=None, **options):
        super().__init__(**options)
        self.database = database or os.environ["VAULT_DATABASE"]
        self._run(_TABLE)

    def info(self, path, **kwargs):
        path = self._strip_protocol(path)
        rows = self._run(f"{_DETAILS} WHERE path = ?", path) if path else [("", None, None)]
        if not rows:
            raise FileNotFoundError(path)
        return _details(*rows[0])

    def cat_file(self, path, start=None, end=None, **kwargs):
        first, last, _ = slice(start, end).indices(self.size(path))
        query = "SELECT substr(data, ?, ?) FROM files WHERE path = ?"
        rows = self._run(query, first + 1, max(last - first, 0), self._strip_protocol(path))
        return rows[0][0] or b""

    def ls(self, path, detail=True, **kwargs):
        entries = [self.info(path)]
        if entries[0]["type"] == "directory":
            rows = self._run(f"{_DETAILS} WHERE parent = ?", entries[0]["name"])
            entries = [_details(*row) for row in rows]
        return entries if detail else [entry["name"] for entry in entries]

    def pipe_file(self, path, value, **kwargs):
        self.makedirs(self._parent(path))
        row = (self._strip_protocol(path), self._parent(path), uuid.uuid4().hex, value)
        self._run("REPLACE INTO files VALUES (?, ?, ?, ?)", *row)

    def makedirs(self, path, exist_ok=True):
        path = self._strip_protocol(path)
        while path:
            parent = self._parent(path)
            self._run("INSERT OR IGNORE INTO files VALUES (?, ?, NULL, NULL)", path, parent)
            path = parent

    def mkdir(self, path, **kwargs):
        self.makedirs(path)

    def rm_file(self, path):
        self._run("DELETE FROM files WHERE path = ?", self._strip_protocol(path))

    def rmdir(self, path):
        self.rm_file(path)

    def mv(self, path1, path2, **kwargs):
        """One statement, so that an upload appears whole."""
        names = (self._strip_protocol(path2), self._parent(path2), self._strip_protocol(path1))
        self._run("UPDATE OR REPLACE files SET path = ?, parent = ? WHERE path = ?", *names)

    def _open(self, path, mode="rb", **kwargs):
        return io.BytesIO(self.cat_file(path)) if mode == "rb" else _Upload(self, path)

    def _run(self, statement, *values):
        with closing(sqlite3.connect(self.database)) as connection, connection:
            return connection.execute(statement, values).fetchall()


def _details(path, version, size):
    # `version` changes with every write, which is what lets ckptlens cache the file's blocks.
    kind = "directory" if size is None else "file"
    return {"name": path, "type": kind, "size": size or 0, "version": version}


class _Upload(io.BytesIO):
    def __init__(self, vault, path):
        self.vault, self.path = vault, path

    def close(self):
        if not self.closed:
            self.vault.pipe_file(self.path, self.getvalue())
        super().close()

    def discard(self):
        super().close()
