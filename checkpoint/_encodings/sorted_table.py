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
from ...fs._internal import ChecksummedBlob
from .._support.errors import CorruptCheckpoint, CutShort, UnsupportedFeature
from .._support.notes import unexplained_bytes
from .cursor import Cursor
from .protobuf import read_varints

MAGIC = bytes.fromhex("57fb808b247547db")

_FOOTER_BYTES = 48
_TRAILER_BYTES = 5
_LONGEST_ENTRY_HEADER = 15
_SNAPPY_BEST_RATIO = 22  # Three bytes can copy 64.


def unmasked(stored: int) -> int:
    """Return the CRC that a stored one stands for. They are masked so that they can nest."""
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
        """Read the whole block, check its CRC and decompress it."""
        limits.check("decoded_bytes", self.size, f"{self._what}: its size")
        data = self.stored.read()[:-1]
        if self.compression > 1:
            raise UnsupportedFeature(f"{self._what} has unknown compression {self.compression}.")
        return self._decompressed(data) if self.compression else data

    def _decompressed(self, data: bytes) -> bytes:
        import cramjam

        [claimed], _ = read_varints(data, 0, 1, self._what)
        if claimed > _SNAPPY_BEST_RATIO * len(data):
            raise CorruptCheckpoint(
                f"{self._what} claims {claimed:,} bytes, which snappy cannot fit in {len(data):,}."
            )
        limits.check("decoded_bytes", claimed, f"{self._what}: its size")
        try:
            return bytes(cramjam.snappy.decompress_raw(data))
        except cramjam.DecompressionError as error:
            raise CorruptCheckpoint(f"{self._what} is not valid snappy ({error}).") from None


class UnreadBlock:
    """An uncompressed block that is too large to hold, which fetches the slices taken of it."""

    def __init__(self, block: Block) -> None:
        self._size = block.size
        self._cursor = Cursor(block.stored)

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, span: slice) -> bytes:
        cursor, (start, stop, _) = self._cursor, span.indices(self._size)
        if span.stop is None:  # The block's end is read first, and must not move the cursor.
            return cursor.blob.read(start, stop - start)
        cursor.skip(start - cursor.position)
        cursor.fill(stop - start)
        return cursor.buffer[cursor.at : cursor.at + stop - start]


class SortedTable:
    """A table's list of blocks. Making one reads the footer and the index block."""

    def __init__(self, blob: Blob) -> None:
        self.blob = blob
        end = blob.size - _FOOTER_BYTES
        footer = blob.read(end) if end >= 0 else b""
        if not footer.endswith(MAGIC):
            raise CutShort(
                f"{blob.url}: the file's {blob.size:,} bytes do not end with the footer of a "
                f"TensorFlow table."
            )
        numbers, _ = read_varints(footer, 0, 4, f"{blob.url}: the table's footer")
        self.meta_block, index_block = Handle(*numbers[:2]), Handle(*numbers[2:])
        self._check_order([self.meta_block, index_block], end)
        excess = end - index_block.offset - index_block.size - _TRAILER_BYTES
        self.notes = unexplained_bytes(blob.url, excess, "lie outside its table")
        limits.check("header_bytes", index_block.size, f"{blob.url}: the size of the block index")
        index = Block(blob, index_block).read()
        self._last_keys: list[bytes] = []
        self.blocks: list[Handle] = []
        for key, start, _ in entries(index, blob.url):
            self._last_keys.append(key)
            numbers, _ = read_varints(index, start, 2, f"{blob.url}: the table's index")
            self.blocks.append(Handle(*numbers))
        if not self.blocks:
            raise CorruptCheckpoint(f"{blob.url}: the table has no entries, not even a header.")
        self._check_order(self.blocks, self.meta_block.offset)

    def block_for(self, key: bytes) -> Handle:
        """Return the only block that can hold `key`."""
        return self.blocks[min(bisect_left(self._last_keys, key), len(self.blocks) - 1)]

    def _check_order(self, handles: list[Handle], end: int) -> None:
        """Refuse blocks that overlap, by which a small file could cost any amount of work."""
        for handle in reversed(handles):
            if handle.offset + handle.size + _TRAILER_BYTES > end:
                raise CorruptCheckpoint(
                    f"{self.blob.url}: the table block of {handle.size:,} bytes at byte "
                    f"{handle.offset:,} runs past byte {end:,}, where the next part starts."
                )
            end = handle.offset


def entries(block: bytes | UnreadBlock, url: str) -> Iterator[tuple[bytes, int, int]]:
    """Yield each key of a block, and where in the block its value starts and stops."""
    end = len(block) - 4 * (int.from_bytes(block[-4:], "little") + 1)
    if end < 0:
        raise CorruptCheckpoint(f"{url}: a table block is smaller than its restart points.")
    key, stop, is_first = b"", 0, True
    # Keys borrow from the one before, so n short entries could spell out n * n bytes. The budget
    # is in proportion to the block; TensorFlow starts afresh every 16 keys, and stays far inside.
    budget = len(block) * limits.expansion_ratio // 16
    while stop < end:
        shared, own, length = block[stop : stop + 3]
        at = stop + 3
        if shared | own | length > 0x7F:
            header = block[stop : stop + _LONGEST_ENTRY_HEADER]
            (shared, own, length), used = read_varints(header, 0, 3, f"{url}: a table entry")
            at = stop + used
            budget -= shared
            if budget < 0:
                raise limits.exceeded("expansion_ratio", f"{url}: its keys repeat too much")
        start = at + own
        stop = start + length
        if stop > end or shared > len(key):
            raise CorruptCheckpoint(f"{url}: a table entry does not fit its block.")
        previous, key = key, key[:shared] + block[at:start]
        if key <= previous and not is_first:
            raise CorruptCheckpoint(f"{url}: the keys of a table are out of order.")
        is_first = False
        yield key, start, stop


def first_value(blob: Blob) -> bytes:
    """Read the value that an uncompressed table starts with, without checking its block's CRC."""
    header = blob.read(0, min(_LONGEST_ENTRY_HEADER, blob.size))
    (_, own, length), at = read_varints(header, 0, 3, f"{blob.url}: its first entry")
    limits.check("header_bytes", length, f"{blob.url}: the size of its first entry")
    return blob.read(at + own, length)
