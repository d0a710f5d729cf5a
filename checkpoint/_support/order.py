"""Natural order, in which the numbers in names count as numbers: `layer2` before `layer10`."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise, repeat, starmap
from operator import lt

_BATCH = 1024
_LEADING_ZEROS = re.compile(rb"0(?<![0-9]0)0*(?=[0-9])")
_SEPARATOR = b"\xff"  # UTF-8 never has this byte.
# The rank of each byte: 0 if it comes before the digits, 1 for a digit, and 254 after them.
_RANKS = bytes(ord("0")) + b"\1" * 10 + b"\xfe" * (254 - ord("9")) + _SEPARATOR
_MAX_DIGITS = 200


def natural_sorted(names: Iterable[str]) -> list[str]:
    """Sort names. Those that differ only in leading zeros stay in the order in which they came."""
    unsorted = list(names)
    return list(map(unsorted.__getitem__, natural_order(unsorted)))


def natural_order(names: Sequence[str]) -> Sequence[int]:
    """Return the position of the first name, of the second, and so on.

    It is a `range` if the names are in order and all differ.
    """
    positions = range(len(names))
    if all(starmap(lt, pairwise(_keys(names)))):  # Which holds no more than a batch of keys.
        return positions
    return sorted(positions, key=list(_keys(names)).__getitem__)


def _keys(names: Sequence[str]) -> Iterator[bytes]:
    starts = range(0, len(names), _BATCH)
    return chain.from_iterable(_batch_keys(names[start : start + _BATCH]) for start in starts)


def _batch_keys(names: Sequence[str]) -> list[bytes]:
    """Make sort keys by putting a rank before each byte. A digit's is the length of its number.

    It works on all the names at once, which is three times as quick as finding each number.
    """
    encoded = map(str.encode, names, repeat("utf-8"), repeat("surrogatepass"))
    text = _LEADING_ZEROS.sub(b"", _SEPARATOR.join(encoded))
    ranks, longest = text.translate(_RANKS), 1
    while longest < _MAX_DIGITS and b"\1" * (longest + 1) in ranks:
        longest += 1
    for length in range(longest, 1, -1):
        ranks = ranks.replace(b"\1" * length, bytes([length]) * length)
    keys = bytearray(2 * len(text))
    keys[::2], keys[1::2] = ranks, text
    return bytes(keys).split(2 * _SEPARATOR)
