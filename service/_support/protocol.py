"""uvicorn's HTTP protocol, changed to join small writes, and to tell a request its client left."""

import asyncio
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

_MOST_HELD = 64 << 10


class _JoiningTransport:
    """Holds small writes back until the event loop's next turn.

    Each write wakes a client, which is slow. This way there is one for a reply, and those of all
    the replies of a turn follow one another.
    """

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._call_soon = asyncio.get_running_loop().call_soon
        self._held: list[bytes] = []
        self._held_bytes = 0
        self.is_closing = transport.is_closing

    def write(self, data: bytes) -> None:
        if not self._held:
            self._call_soon(self._flush)
        self._held.append(bytes(data))
        self._held_bytes += len(data)
        if self._held_bytes > _MOST_HELD:  # Or the transport could not tell a sender to pause.
            self._flush()

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def _flush(self) -> None:
        if self._held_bytes and not self.is_closing():
            self._transport.write(b"".join(self._held))
        self._held, self._held_bytes = [], 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


class HttpProtocol(HttpToolsProtocol):
    _answering: RequestResponseCycle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(cast("asyncio.Transport", _JoiningTransport(transport)))

    def connection_lost(self, exc: Exception | None) -> None:
        # uvicorn tells only the last request that has arrived, which may be waiting behind this.
        if (cycle := self._answering) and not cycle.response_complete:
            cycle.disconnected = True
            cycle.message_event.set()
        self._answering = None
        super().connection_lost(exc)

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._answering = cycle
        super()._start_asgi_task(cycle, app)
