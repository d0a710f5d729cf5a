"""LevelDB's sorted table, in which TensorFlow keeps V2 indexes and whole V1 checkpoints.

    +-------+-----+-------+------------+-------------+--------------------------+
    | block | ... | block | meta block | index block | footer (48 bytes)        |
    +-------+-----+-------+------------+-------------+--------------------------+
    footer   the meta block's handle, the index block's handle, padding, 8 bytes of magic
    handle   varint offset, varint size
    block    `size` bytes, then a compression byte (0 none, 1 snappy) and a masked CRC-32C of both
    bytes    entries, a 4-byte offset for each restart point, a 4-byte count of those
    entry    varints for shared key bytes, own key bytes and value bytes; own key bytes; value

The index block has an entry for each block: a key that is at least the block's last, and its
handle. A block ends after the entry that fills it, so one large value makes a large block.
"""

from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple

from ...fs import Blob, limits
from .._support.errors import CUT_SHORT, CorruptCheckpoint, UnsupportedFeature
from .checksum import ChecksummedBlob
from .cursor import Cursor
from .protobuf import read_varint

MAGIC = bytes.fromhex("57fb808b247547db")

_FOOTER_BYTES = 48
_TRAILER_BYTES = 5
_LONGEST_ENTRY_HEADER = 15
_SNAPPY_BEST_RATIO = 22  # Three bytes can copy 64.


def unmasked(stored: int) -> int:
    """The CRC that a stored one stands for. They are rotated and offset so that they can nest."""
    rotated = (stored - 0xA282EAD8) & 0xFFFF_FFFF
    return (rotated >> 17 | rotated << 15) & 0xFFFF_FFFF


class Handle(NamedTuple):
    offset: int
    size: int


class Block:
    """One block as it is stored. Making one reads only its trailer."""

    def __init__(self, blob: Blob, handle: Handle) -> None:
        self.size = handle.size
        self._what = f"{blob.url}: the table block at byte {handle.offset:,}"
        trailer = blob.read(handle.offset + handle.size, _TRAILER_BYTES)
        self.compression = trailer[0]
        self.stored = ChecksummedBlob(
            blob.window(handle.offset, handle.size + 1),
            "CRC-32C",
            unmasked(int.from_bytes(trailer[1:], "little")),
            self._what,
        )
        """The block's bytes and its compression byte."""

    def read(self) -> bytes:
        """All of it, checked and decompressed."""
        limits.check("decoded_bytes", self.size, f"{self._what}: its size")
        data = self.stored.read()[:-1]
        if self.compression > 1:
            raise UnsupportedFeature(f"{self._what} has unknown compression {self.compression}.")
        return self._decompressed(data) if self.compression else data

    def locate_values(self) -> Iterator[tuple[bytes, int, int]]:
        """As `entries`, for an uncompressed block that is too large to hold. Nothing is checked."""
        cursor = Cursor(self.stored)
        end = _end_of_entries(self.stored.read(self.size - 4, 4), self.size)
        key, key_bytes = b"", 0
        while cursor.position < end:
            cursor.fill(min(_LONGEST_ENTRY_HEADER, cursor.remaining))
            shared, own, length, cursor.at = _entry_header(cursor.buffer, cursor.at)
            if shared > len(key) or cursor.position + own + length > end:
                raise ValueError("a table entry does not fit its block")
            key_bytes += shared + own
            limits.check_expansion(key_bytes, cursor.position, f"{self._what}: its keys")
            key = key[:shared] + cursor.read(own)
            yield key, cursor.position, cursor.position + length
            cursor.skip(length)

    def _decompressed(self, data: bytes) -> bytes:
        import cramjam

        claimed, _ = read_varint(data, 0)
        if claimed > _SNAPPY_BEST_RATIO * len(data):
            raise CorruptCheckpoint(
                f"{self._what} claims {claimed:,} bytes, which snappy cannot fit in {len(data):,}."
            )
        limits.check("decoded_bytes", claimed, f"{self._what}: its size")
        try:
            return bytes(cramjam.snappy.decompress_raw(data))
        except cramjam.DecompressionError as error:
            raise CorruptCheckpoint(f"{self._what} is not valid snappy ({error}).") from None


class SortedTable:
    """Making one reads the footer and the index block."""

    def __init__(self, blob: Blob) -> None:
        self.blob = blob
        end = blob.size - _FOOTER_BYTES
        footer = blob.read(end) if end >= 0 else b""
        if not footer.endswith(MAGIC):
            raise CorruptCheckpoint(
                f"{blob.url}: the file's {blob.size:,} bytes do not end with the footer of a "
                f"TensorFlow table. {CUT_SHORT}"
            )
        self.meta_block, at = _handle(footer, 0)
        index_block, _ = _handle(footer, at)
        self._check_order([self.meta_block, index_block], end)
        limits.check("header_bytes", index_block.size, f"{blob.url}: the size of the block index")
        index = Block(blob, index_block).read()
        self._last_keys: list[bytes] = []
        self.blocks: list[Handle] = []
        for key, start, _ in entries(index, blob.url):
            self._last_keys.append(key)
            self.blocks.append(_handle(index, start)[0])
        if not self.blocks:
            raise CorruptCheckpoint(f"{blob.url}: the table has no entries, not even a header.")
        self._check_order(self.blocks, self.meta_block.offset)

    def block_for(self, key: bytes) -> Handle:
        """The only block that can hold `key`."""
        return self.blocks[min(bisect_left(self._last_keys, key), len(self.blocks) - 1)]

    def _check_order(self, handles: list[Handle], end: int) -> None:
        """Blocks that overlapped would let a small file cost any amount of work."""
        for handle in reversed(handles):
            if handle.offset + handle.size + _TRAILER_BYTES > end:
                raise CorruptCheckpoint(
                    f"{self.blob.url}: the table block of {handle.size:,} bytes at byte "
                    f"{handle.offset:,} runs past byte {end:,}, where the next part starts."
                )
            end = handle.offset


def entries(block: bytes, url: str) -> Iterator[tuple[bytes, int, int]]:
    """Each key of a block, and where in the block its value starts and stops."""
    end = _end_of_entries(block[-4:], len(block))
    key, stop, is_first = b"", 0, True
    # Keys borrow from the one before, so n short entries could spell out n * n bytes. The budget
    # is in proportion to the block; TensorFlow starts afresh every 16 keys, and stays far inside.
    budget = len(block) * limits.expansion_ratio // 16
    while stop < end:
        shared, own, length = block[stop : stop + 3]
        at = stop + 3
        if shared | own | length > 0x7F:
            shared, own, length, at = _entry_header(block, stop)
            budget -= shared
            if budget < 0:
                raise limits.exceeded("expansion_ratio", f"{url}: its keys repeat too much")
        start = at + own
        stop = start + length
        if stop > end or shared > len(key):
            raise ValueError("a table entry does not fit its block")
        previous, key = key, key[:shared] + block[at:start]
        if key <= previous and not is_first:
            raise ValueError("the keys of a table are out of order")
        is_first = False
        yield key, start, stop


def first_value(blob: Blob) -> bytes:
    """The value that an uncompressed table starts with, from those bytes alone, so unchecked."""
    _, own, length, at = _entry_header(blob.read(0, min(_LONGEST_ENTRY_HEADER, blob.size)), 0)
    limits.check("header_bytes", length, f"{blob.url}: the size of its first entry")
    return blob.read(at + own, length)


def _entry_header(data: bytes, at: int) -> tuple[int, int, int, int]:
    shared, at = read_varint(data, at)
    own, at = read_varint(data, at)
    length, at = read_varint(data, at)
    return shared, own, length, at


def _end_of_entries(restart_count: bytes, block_size: int) -> int:
    end = block_size - 4 * (int.from_bytes(restart_count, "little") + 1)
    if end < 0:
        raise ValueError("a table block is smaller than its restart points")
    return end


def _handle(data: bytes, at: int) -> tuple[Handle, int]:
    offset, at = read_varint(data, at)
    size, at = read_varint(data, at)
    return Handle(offset, size), at
