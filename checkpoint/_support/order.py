"""Natural order, in which the numbers in names count as numbers: `layer2` before `layer10`."""

import re
from collections.abc import Iterable, Sequence

_DIGITS = re.compile(r"([0-9]+)")
_LEADING_ZEROS = re.compile(rb"0(?<![0-9]0)0*(?=[0-9])")
_BATCH = 1024
_MAX_DIGITS = 12
_TEN_IF_DIGIT = bytes(10 * (code in b"0123456789") for code in range(256))
_ROOM_AFTER_NINE = bytes(code + 10 * _MAX_DIGITS * (ord("9") < code < 128) for code in range(256))


def natural_sorted(names: Iterable[str]) -> list[str]:
    """Names that differ only in leading zeros stay in the order in which they came."""
    unsorted = list(names)
    return list(map(unsorted.__getitem__, natural_order(unsorted)))


def natural_order(names: Sequence[str]) -> list[int]:
    """The position of the first name, of the second, and so on."""
    keys: list[bytes] = []
    for start in range(0, len(names), _BATCH):
        if (batch := _bulk_keys(names[start : start + _BATCH])) is None:
            return sorted(range(len(names)), key=lambda position: natural_key(names[position]))
        keys += batch
    return sorted(range(len(keys)), key=keys.__getitem__)


def natural_key(name: str) -> str:
    parts = _DIGITS.split(name)
    parts[1::2] = map(_length_first, parts[1::2])
    return "".join(parts)


def _length_first(number: str) -> str:
    digits = number.lstrip("0")
    return f"0{chr(min(len(digits), 200) + 1)}{digits}"


def _bulk_keys(names: Sequence[str]) -> list[bytes] | None:
    """Keys in the order of `natural_key`'s, unless a name is not ASCII or has a very long number.

    Each digit's code is raised by ten for every digit that follows it in its number, so a longer
    number starts with a higher code. Taking the whole text as one integer does that for all the
    numbers at once, several times quicker than finding each.
    """
    joined = "\0".join(names)
    if not joined.isascii():
        return None
    text = _LEADING_ZEROS.sub(b"", joined.encode())
    codes = int.from_bytes(text.translate(_ROOM_AFTER_NINE))
    followed = int.from_bytes(text.translate(_TEN_IF_DIGIT))
    for _ in range(_MAX_DIGITS):
        followed &= followed << 8
        if not followed:
            keys = codes.to_bytes(len(text)).split(b"\0")
            return keys if len(keys) == len(names) else None  # A name may hold the separator.
        codes += followed
    return None
