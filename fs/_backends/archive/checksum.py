"""Computes CRCs, and checks a blob against one without reading anything twice."""

from collections.abc import Callable
from functools import cache, lru_cache
from typing import Literal, TypeVar

from ..._scheduler.job import add_progress
from ..._scheduler.parallel import parallel_map
from ..._support.errors import check_checksum
from ..._support.fork import ForkSafeLock
from ..blob import Blob, WrappingBlob

Algorithm = Literal["CRC-32", "CRC-32C"]
_Value = TypeVar("_Value")

_POLYNOMIALS = {"CRC-32": 0xEDB88320, "CRC-32C": 0x82F63B78}  # Bit 31 is x**0.
_MAX_REMEMBERED = 256
_VERIFY_STEP = 2 << 20
_VERIFY_WIDTH = 4


def crc(algorithm: Algorithm, data: bytes | bytearray | memoryview, initial: int = 0) -> int:
    """Return the CRC of `data`, continuing from `initial`, the CRC of what came before."""
    return _crc_function(algorithm)(data, initial)


@cache
def _crc_function(algorithm: Algorithm) -> Callable[..., int]:
    import fastcrc

    return fastcrc.crc32.iso_hdlc if algorithm == "CRC-32" else fastcrc.crc32.iscsi


def _multiply(left: int, right: int, polynomial: int) -> int:
    result = 0
    for bit in range(31, -1, -1):
        if left >> bit & 1:
            result ^= right
        right = right >> 1 ^ polynomial * (right & 1)
    return result


@lru_cache(maxsize=1024)
def _byte_shift(length: int, polynomial: int) -> int:
    """Return x ** (8 * length), modulo the polynomial."""
    if length <= 1:
        return 1 << 31 - 8 * length
    half = _byte_shift(length // 2, polynomial)
    square = _multiply(half, half, polynomial)
    return _multiply(square, _byte_shift(1, polynomial), polynomial) if length % 2 else square


def _combined(algorithm: Algorithm, first: int, second: int, second_length: int) -> int:
    """Return the CRC of two runs of bytes end to end, from the CRC of each."""
    if not first:
        return second
    polynomial = _POLYNOMIALS[algorithm]
    return _multiply(first, _byte_shift(second_length, polynomial), polynomial) ^ second


class ChecksummedBlob(WrappingBlob):
    """A blob with a stored CRC, checked as soon as reads have covered all of it end to end.

    The reads may come in any order and from any thread, so a variable that is streamed or read in
    parallel is checked like one that is read at once. After a mismatch every read raises.
    `what` names the file and the thing that the CRC is of.
    """

    def __init__(self, blob: Blob, algorithm: Algorithm, expected: int, what: str) -> None:
        super().__init__(blob, blob.size)
        self._blob = blob
        self._algorithm: Algorithm = algorithm
        self._expected = expected
        self._what = what
        self._lock = ForkSafeLock()  # Guards the rest. Never held while reading.
        self._prefixes: dict[int, int] = {}  # End -> CRC of the bytes before it.
        self._waiting: dict[int, tuple[int, int]] = {}  # Start -> end and CRC, not yet joined.
        self._computed: int | None = None

    def _verify(self) -> bool:
        if self._computed is None:
            offsets, total = range(0, self.size, _VERIFY_STEP), 0
            for part in parallel_map(self._sum_step, offsets, min(self._width, _VERIFY_WIDTH)):
                total = _combined(self._algorithm, total, *part)
            self._computed = total
        self._refuse_mismatch()
        return True

    def _sum_step(self, offset: int) -> tuple[int, int]:
        view = memoryview(bytearray(min(_VERIFY_STEP, self.size - offset)))
        self._blob.read_into(offset, view)
        add_progress(len(view))
        return crc(self._algorithm, view), len(view)

    def _read(self, offset: int, length: int) -> bytes:
        data = self._blob.read(offset, length)
        self._account(offset, offset + length, crc(self._algorithm, data))
        return data

    def _read_into(self, offset: int, view: memoryview) -> None:
        extend, part = _crc_function(self._algorithm), 0
        for piece in self._blob._fill_by_pieces(offset, view):
            part = extend(piece, part)
        self._account(offset, offset + len(view), part)

    def _in_file(self, offset: int) -> tuple[Blob, int]:
        return self._blob._in_file(offset)

    def _account(self, start: int, end: int, part: int) -> None:
        """Record the CRC of a run that was read, and check the whole once runs cover it."""
        with self._lock:
            _remember(self._waiting, start, (end, part))
            total = self._prefixes.get(start) if start else 0
            while total is not None and start in self._waiting:
                end, part = self._waiting.pop(start)
                total = _combined(self._algorithm, total, part, end - start)
                if end < self.size:
                    _remember(self._prefixes, end, total)
                elif self._computed in (None, self._expected):
                    self._computed = total
                    self._prefixes.clear()
                start = end
        self._refuse_mismatch()

    def _refuse_mismatch(self) -> None:
        if self._computed is not None:
            check_checksum(self._expected, self._computed, self._algorithm, self._what, self.url)


def _remember(entries: dict[int, _Value], key: int, value: _Value) -> None:
    entries.pop(key, None)
    entries[key] = value
    if len(entries) > _MAX_REMEMBERED:  # Scattered slices never add up to the whole.
        del entries[next(iter(entries))]
