"""Remembers where a file's redirects lead, since going straight there saves a round trip."""

from ..._support.fork import ForkSafeLock
from ..._support.retry import TransientError
from .address import Address
from .client import HttpClient, Reply

_REFUSED = {400, 401, 403, 404, 410}
"""The statuses that stores answer to a signed URL that has expired, or is for another range."""


class Shortcut:
    """The way to one file. `address` is where `home` last led, if that is known."""

    def __init__(
        self, client: HttpClient, home: Address, url: str, address: Address | None
    ) -> None:
        self._client = client
        self._home = home
        self._url = url
        self._address = address
        self._works: bool | None = None
        # Held while asking for a new address, so that threads that were all refused ask once.
        self._renewing = ForkSafeLock()

    def get(self, headers: dict[str, str]) -> Reply:
        known = self._address
        if self._works is not False and known != self._home:
            reply = known and self._try(known, headers)
            if reply := reply or self._try(self._renewed(known), headers):
                return reply
            self._address = self._home
            if known:  # One that has never worked may be signed for a single use or range.
                self._works = bool(self._works)
        return self._client.request("GET", self._home, self._url, headers)

    def led_to(self, reply: Reply) -> None:
        """Note that `reply` brought the right bytes."""
        if self._address == self._home:
            self._address = reply.address

    def _try(self, address: Address, headers: dict[str, str]) -> Reply | None:
        if address == self._home:
            return None
        try:
            reply = self._client.request("GET", self._home, self._url, headers, start=address)
        except TransientError:
            self._address = None  # Home may know of a mirror that is up.
            raise
        if reply.status in _REFUSED:
            with reply:
                return None
        if reply.status == 206:
            self._works = True
        return reply

    def _renewed(self, refused: Address | None) -> Address:
        with self._renewing:
            address = self._address
            if address is None or address is refused:
                address = self._address = self._client.address_for_any_range(self._home, self._url)
            return address
