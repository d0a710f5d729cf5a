"""Splits URLs for sending. The path and query are never requoted, as they may be signed."""

import string
from typing import NamedTuple
from urllib.parse import quote, unquote, urljoin, urlsplit

from .options import basic_credentials

_DEFAULT_PORTS = {"http": 80, "https": 443}


def _ascii_host(host: str) -> str:
    if host.isascii():
        return host.encode("idna").decode()  # This checks the lengths of its labels.
    import idna  # Python's codec is IDNA 2003, by which `straße` is another's name, `strasse`.

    return idna.encode(host, uts46=True).decode()


class Origin(NamedTuple):
    scheme: str
    host: str
    port: int

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == _DEFAULT_PORTS[self.scheme] else f"{host}:{self.port}"

    def trusts(self, other: "Origin") -> bool:
        """Return whether credentials that are meant for this origin may go to `other`."""
        upgraded = Origin("https", self.host, 443)
        return other == self or (self.scheme, self.port, other) == ("http", 80, upgraded)


class Address(NamedTuple):
    origin: Origin
    target: str
    """The path and query."""
    authorization: str | None
    """The header that `user:password@` stands for."""

    @classmethod
    def parse(cls, text: str, encoding: str = "utf-8") -> "Address | None":
        """Split an HTTP URL, or return None. Only what cannot be sent at all is quoted."""
        try:
            parts = urlsplit(text)
            host = _ascii_host(parts.hostname or "")
            origin = Origin(parts.scheme, host, parts.port or _DEFAULT_PORTS[parts.scheme])
            target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
            target = quote(target, string.punctuation, encoding)
        except (KeyError, ValueError):
            return None
        if not host or not host.isprintable() or " " in host:
            return None
        if parts.username is None:
            return cls(origin, target, None)
        user, password = unquote(parts.username), unquote(parts.password or "")
        return cls(origin, target, basic_credentials(user, password))

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]

    @property
    def absolute(self) -> str:
        return f"{self.origin.scheme}://{self.origin.authority}{self.target}"

    def follow(self, reference: str) -> "Address | None":
        """Return the address that a Location or Link header of this address's reply names."""
        try:
            if not urlsplit(reference).scheme:
                reference = urljoin(self.absolute, reference)
        except ValueError:
            return None
        return Address.parse(reference, "latin-1")  # Gives back the header's own bytes.

    def __repr__(self) -> str:
        return "<Address>"  # Debuggers and crash reporters print local variables.
