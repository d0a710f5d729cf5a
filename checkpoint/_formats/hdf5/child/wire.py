"""What parent and child say to each other. Either end imports this.

| kind (1 byte) | a (8, LE) | b (8, LE) | body |

MESSAGE  a bytes of JSON, then b bytes of payload: a request, or the reply that ends it
READ     the child wants b bytes at offset a; no body
DATA     those b bytes
FAILED   the parent could not read them; no body

A request's payload is the pages whose numbers it lists, which the child would otherwise ask for.
"""

import json
import struct
from io import FileIO
from typing import Any

MESSAGE, READ, DATA, FAILED = range(4)
PAGE = 4096
"""Metadata is asked for in whole pages."""
MAX_READ = 4 << 20
MAX_PAGES = 2048
"""How many the child keeps, and so how many are worth sending with a request."""

_HEADER = struct.Struct("<BQQ")


class Hangup(Exception):
    """The other end has gone, or has stopped making sense."""


class Wire:
    def __init__(self, incoming: FileIO, outgoing: FileIO) -> None:
        self._incoming = incoming
        self._outgoing = outgoing

    def send(self, kind: int, a: int = 0, b: int = 0, body: bytes | bytearray = b"") -> None:
        self._write(_HEADER.pack(kind, a, b) + body)

    def send_message(self, message: object, payload: bytes = b"") -> None:
        text = json.dumps(message, separators=(",", ":")).encode()
        self.send(MESSAGE, len(text), len(payload), text)
        self._write(payload)

    def receive_header(self) -> tuple[int, int, int]:
        return _HEADER.unpack(self.receive(_HEADER.size))

    def receive_json(self, length: int) -> Any:
        return json.loads(self.receive(length))

    def receive(self, length: int) -> bytearray:
        data = bytearray(length)
        view = memoryview(data)
        while view:
            if not (count := self._incoming.readinto(view)):
                raise Hangup
            view = view[count:]
        return data

    def close(self) -> None:
        self._incoming.close()
        self._outgoing.close()

    def _write(self, data: bytes) -> None:
        view = memoryview(data)
        try:
            while view:
                view = view[self._outgoing.write(view) :]
        except OSError:
            raise Hangup from None
