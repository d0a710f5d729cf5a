"""The frames that parent and child exchange over their pipes. Both ends import this.

| kind (1 byte) | a (8, LE) | b (8, LE) | body |

MESSAGE  a bytes of JSON, then b bytes of payload: a request, or the reply that ends it
READ     the child wants b bytes at offset a; no body
DATA     those b bytes
FAILED   the parent could not read them; no body

A request's payload is the pages whose numbers it lists, which the child would otherwise ask for.
Messages are JSON because a file may take over the child, and pickle and marshal trust their input.
"""

import json
import struct
from typing import IO, Any

MESSAGE, READ, DATA, FAILED = range(4)
MAX_READ = 4 << 20
BUFFER_BYTES = 128 << 10
"""The size of a pipe's buffer, in which a frame of metadata goes out as one write."""

_HEADER = struct.Struct("<BQQ")


class Hangup(Exception):
    """The other end has gone, or has broken the protocol."""


class Wire:
    """One end of a pair of buffered pipes."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming = incoming
        self._outgoing = outgoing

    def send(self, kind: int, a: int = 0, b: int = 0, *body: bytes | bytearray) -> None:
        try:
            self._outgoing.writelines((_HEADER.pack(kind, a, b), *body))
            self._outgoing.flush()
        except OSError:
            raise Hangup from None

    def send_message(self, message: object, payload: bytes = b"") -> None:
        text = json.dumps(message, separators=(",", ":")).encode()
        self.send(MESSAGE, len(text), len(payload), text, payload)

    def receive_header(self) -> tuple[int, int, int]:
        return _HEADER.unpack(self.receive(_HEADER.size))

    def receive_message(self, text_bytes: int, payload_bytes: int) -> tuple[Any, bytes]:
        return json.loads(self.receive(text_bytes)), self.receive(payload_bytes)

    def receive(self, length: int) -> bytes:
        if len(data := self._incoming.read(length)) < length:
            raise Hangup
        return data
