"""Parses and formats sizes as people write them."""

import re

from .errors import InvalidArgument

_PREFIXES = "KMGTP"


def parse_size(text: str | int) -> int:
    """Return the bytes in `4096`, `512MiB` or `1.5 GB`. KB is 1,000 bytes and KiB is 1,024."""
    if type(text) is int and text >= 0:  # As the defaults are, which then compile no pattern.
        return text
    match = re.fullmatch(
        r"([0-9][0-9_]{0,24})(?:\.([0-9]{1,9}))?\s*(?:([KMGTP])(I?))?B?", str(text).strip().upper()
    )
    if not match:
        raise InvalidArgument(f"{text!r} is not a size. Write it like 4096, 500MB or 2GiB.")
    whole, fraction, prefix, binary = match.groups("")
    unit: int = (1024 if binary else 1000) ** (_PREFIXES.index(prefix) + 1) if prefix else 1
    scale: int = 10 ** len(fraction)
    return int(whole.replace("_", "") + fraction) * unit // scale


def format_size(size: float) -> str:
    """Format a byte count in decimal units, such as `668.0 MB`."""
    if size < 1000:
        return f"{size:.0f} B"
    for prefix in "kMGTP":
        size /= 1000
        if size < 999.95:
            return f"{size:.1f} {prefix}B"
    return f"{size / 1000:,.1f} EB"
